// Scores clips of raw samples with the C++ Scorer, and prints a JSON line for each.
#include <algorithm>
#include <asd_edge/scorer.hpp>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <map>
#include <sstream>

namespace {

constexpr const char *usage = R"(usage: asd-edge-score [OPTION VALUE]... MODEL [CLIP]...

A clip holds raw samples: NAME.s16 is 16-bit, and NAME.f32 is float. `sox in.wav -r 16000 out.s16`
writes one. With no clip, this only starts the engine, which builds and caches TensorRT's.

  --id ID        the machine, unless the model has only one
  --speed N      of the machine in the clips, if it was learnt with speeds
  --engine NAME  auto, trt, cuda or cpu
  --threads N    CPU threads
  --max-batch N  maximum windows per GPU launch; 16 by default
  --cuda-graph N 0 disables CUDA graphs
  --rate HZ      of the clips; the model's by default
  --channels N   interleaved in the clips; 1 by default
  --channel N    the index of the channel to score, from 0
  --time N       score each clip N more times, and add the latency in milliseconds

Exits with 0 if every clip got a verdict, 1 if not, and 2 for wrong usage.
)";

constexpr std::uintmax_t max_clip_bytes = 1 << 28;

struct Arguments {
    asd_edge::Options options;
    std::string machine_id;
    std::optional<double> speed;
    int rate = 0, channels = 1, timed_runs = 0, cuda_graph = 1;
    std::vector<std::string> paths;  // The model, then the clips.
};

bool parse_arguments(int argc, char **argv, Arguments &parsed) {
    const std::map<std::string, std::string *> string_options = {
        {"--id", &parsed.machine_id}, {"--engine", &parsed.options.engine}};
    const std::map<std::string, int *> integer_options = {
        {"--threads", &parsed.options.threads}, {"--max-batch", &parsed.options.max_batch},
        {"--cuda-graph", &parsed.cuda_graph},   {"--rate", &parsed.rate},
        {"--channels", &parsed.channels},       {"--channel", &parsed.options.channel},
        {"--time", &parsed.timed_runs}};
    for (int i = 1; i < argc; i++) {
        const std::string argument = argv[i];
        if (argument[0] != '-') {
            parsed.paths.push_back(argument);
            continue;
        }
        if (++i == argc) return false;
        const std::string value = argv[i];
        const char *end = value.data() + value.size();
        if (string_options.count(argument)) {
            *string_options.at(argument) = value;
        } else if (integer_options.count(argument)) {
            const auto [parsed_end, error] =
                std::from_chars(value.data(), end, *integer_options.at(argument));
            if (parsed_end != end || error != std::errc()) return false;
        } else if (argument == "--speed") {
            char *parsed_end;  // GCC 9 has no from_chars for a double.
            parsed.speed = std::strtod(value.c_str(), &parsed_end);
            if (value.empty() || parsed_end != end || !std::isfinite(*parsed.speed)) return false;
        } else {
            return false;
        }
    }
    parsed.options.cuda_graph = parsed.cuda_graph != 0;
    return !parsed.paths.empty() && parsed.channels > 0;
}

class JsonLine {
public:
    JsonLine &add(const char *key, const std::string &text) {
        write_key(key) << '"';
        for (const char c : text) {
            const int code = static_cast<unsigned char>(c);
            if (code >= ' ' && c != '"' && c != '\\') {
                line_ << c;
            } else {
                line_ << "\\u" << std::hex << std::setfill('0') << std::setw(4) << code;
            }
        }
        line_ << '"';
        return *this;
    }

    JsonLine &add(const char *key, double number) {
        if (std::isfinite(number)) {
            write_key(key) << std::setprecision(9) << number;
        } else {
            write_key(key) << "null";
        }
        return *this;
    }

    void print() const { std::cout << line_.str() << '}' << std::endl; }

private:
    std::ostream &write_key(const char *key) {
        return line_ << (line_.tellp() > 0 ? ", \"" : "{\"") << key << "\": ";
    }

    std::ostringstream line_;
};

template <class Work>
void add_latency(int run_count, Work work, JsonLine &line) {
    using Clock = std::chrono::steady_clock;
    std::vector<double> durations_ms;
    for (int run = 0; run < run_count; run++) {
        const auto start = Clock::now();
        work();
        durations_ms.push_back(
            std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    }
    std::sort(durations_ms.begin(), durations_ms.end());
    line.add("p50_ms", durations_ms[durations_ms.size() / 2])
        .add("p99_ms", durations_ms[durations_ms.size() * 99 / 100]);
}

template <class Sample>
asd_edge::Result score_samples(const asd_edge::Scorer &scorer, const Arguments &arguments,
                               const std::string &path, JsonLine &line) {
    const auto bytes = std::filesystem::file_size(path);
    if (bytes > max_clip_bytes) {
        throw std::runtime_error("the file has " + std::to_string(bytes) +
                                 " bytes, which is too long for one clip");
    }
    std::vector<Sample> samples(bytes / sizeof(Sample));
    std::ifstream file(path, std::ios::binary);
    file.read(reinterpret_cast<char *>(samples.data()),
              static_cast<std::streamsize>(samples.size() * sizeof(Sample)));
    if (!file) throw std::runtime_error("the file cannot be read");

    const auto score = [&] {
        return scorer.score(
            samples.data(), samples.size() / static_cast<std::size_t>(arguments.channels),
            arguments.channels, arguments.rate, arguments.machine_id, arguments.speed);
    };
    asd_edge::Result result = score();
    if (arguments.timed_runs > 0) add_latency(arguments.timed_runs, score, line);
    return result;
}

bool report_clip(const asd_edge::Scorer &scorer, const Arguments &arguments,
                 const std::string &path) {
    JsonLine line;
    line.add("path", path);
    asd_edge::Result result;
    try {
        const auto extension = std::filesystem::path(path).extension();
        if (extension != ".s16" && extension != ".f32") {
            throw std::runtime_error("the extension is '" + extension.string() +
                                     "'; expected raw samples in a .s16 or .f32 file");
        }
        result = extension == ".s16" ? score_samples<std::int16_t>(scorer, arguments, path, line)
                                     : score_samples<float>(scorer, arguments, path, line);
        line.add("machine_id", result.machine_id).add("threshold", result.threshold);
        line.add("start", result.start).add("distance", result.distance);
        line.add("level_db", result.level_db);
        if (arguments.speed) line.add("speed", *arguments.speed);
    } catch (const std::exception &error) {
        result.message = error.what();
    }
    line.add("score", result.score).add("status", to_string(result.status));
    if (!result.message.empty()) line.add("message", result.message);
    line.print();
    return result.is_verdict();
}

}  // namespace

int main(int argc, char **argv) try {
    Arguments arguments;
    if (!parse_arguments(argc, argv, arguments)) {
        std::cerr << usage;
        return 2;
    }
    const asd_edge::Scorer scorer(arguments.paths[0], arguments.options);
    std::cerr << scorer.engine_notes() << "engine: " << scorer.engine() << " (ONNX Runtime "
              << scorer.onnxruntime_version() << ")\n";
    if (scorer.engine() != "cpu") {
        const auto [name, reason] = scorer.get_execution_path();
        std::cerr << "execution path: " << name << (reason.empty() ? "" : " (" + reason + ")")
                  << '\n';
    }
    if (!arguments.rate) arguments.rate = scorer.sample_rate();

    bool all_have_verdicts = true;
    for (std::size_t i = 1; i < arguments.paths.size(); i++) {
        all_have_verdicts &= report_clip(scorer, arguments, arguments.paths[i]);
    }
    return all_have_verdicts ? 0 : 1;
} catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
