// Executes the commands on stdin on a C++ Stream, and prints each reading as tab-separated values.
#include <asd_edge/stream.hpp>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <optional>

namespace {

template <class Value>
Value read_value() {
    Value value{};
    std::cin >> value;
    return value;
}

template <class Item>
std::vector<Item> read_file(const std::filesystem::path &path) {
    std::vector<Item> items(std::filesystem::file_size(path) / sizeof(Item));
    std::ifstream(path, std::ios::binary)
        .read(reinterpret_cast<char *>(items.data()),
              static_cast<std::streamsize>(items.size() * sizeof(Item)));
    return items;
}

asd_edge::Scorer load_next_model() {
    const auto content = read_file<char>(read_value<std::filesystem::path>());
    asd_edge::Options options;
    options.engine = "cpu";
    return asd_edge::Scorer::from_memory(content.data(), content.size(), options);
}

void print_reading(const asd_edge::Reading &reading) {
    std::cout << std::setprecision(9) << reading.start << '\t' << reading.score << '\t'
              << reading.threshold << '\t' << reading.level_db << '\t' << reading.speed << '\t'
              << reading.machine_id << '\t' << to_string(reading.status) << '\t' << reading.message
              << '\t' << reading.warning << '\t' << reading.alarm;
    for (unsigned event = 1; event <= reading.events; event <<= 1) {
        if (reading.events & event) std::cout << '\t' << asd_edge_event_name(event);
    }
    std::cout << '\n';
}

struct Interpreter {
    std::optional<asd_edge::Scorer> scorer;
    std::optional<asd_edge::Stream> stream;
    asd_edge::StreamOptions options;
    asd_edge::AlarmState saved_state{};
    std::string machine_id;
    std::optional<double> speed;

    template <class Sample, class OnReading>
    void feed(const std::vector<Sample> &samples, std::size_t chunk_frames, OnReading on_reading) {
        const auto channels = static_cast<std::size_t>(options.channels);
        for (std::size_t offset = 0, frames = samples.size() / channels; offset < frames;
             offset += chunk_frames) {
            stream->feed(&samples[offset * channels], std::min(chunk_frames, frames - offset),
                         on_reading);
        }
    }

    // Prints the CPU milliseconds of one pass over a file. A chunk size of 0 scores it as a clip.
    void print_cpu_time() {
        const auto samples = read_file<std::int16_t>(read_value<std::filesystem::path>());
        const auto chunk_frames = read_value<std::size_t>();
        const int pass_count = read_value<int>();
        const std::clock_t start = std::clock();
        for (int pass = 0; pass < pass_count; pass++) {
            if (chunk_frames) {
                feed(samples, chunk_frames, [](const asd_edge::Reading &) {});
            } else {
                scorer->score(samples, scorer->sample_rate(), machine_id, speed);
            }
        }
        const auto ticks = static_cast<double>(std::clock() - start);
        std::cout << 1000 * ticks / CLOCKS_PER_SEC / pass_count << std::endl;
    }

    void execute_command(const std::string &command) {
        if (command == "open") {
            scorer = load_next_model();
            machine_id = read_value<std::string>();
            const int rate = read_value<int>();
            std::cin >> options.channels >> options.channel >> options.raise_seconds >>
                options.clear_seconds >> options.grace_seconds;
            stream.emplace(*scorer, machine_id, rate, options);
        } else if (command == "feed") {
            const auto path = read_value<std::filesystem::path>();
            const auto chunk_frames = read_value<std::size_t>();
            path.extension() == ".s16"
                ? feed(read_file<std::int16_t>(path), chunk_frames, print_reading)
                : feed(read_file<float>(path), chunk_frames, print_reading);
        } else if (command == "finish") {
            stream->finish(print_reading);
        } else if (command == "stalled") {
            stream->stalled(print_reading);
        } else if (command == "running") {
            stream->set_running(read_value<bool>());
        } else if (command == "speed") {
            const auto text = read_value<std::string>();
            stream->set_speed(speed = text == "None" ? std::optional<double>() : std::stod(text));
        } else if (command == "muted") {
            stream->set_muted(read_value<bool>());
        } else if (command == "clear") {
            stream->clear_alarm();
        } else if (command == "use") {
            stream->use(load_next_model());
        } else if (command == "save") {
            saved_state = stream->save();
        } else if (command == "restore") {
            stream->restore(saved_state);
        } else if (command == "time") {
            print_cpu_time();
        } else {
            throw std::invalid_argument(command);
        }
    }
};

}  // namespace

int main() {
    Interpreter interpreter;
    for (std::string command; std::cin >> command;) {
        try {
            interpreter.execute_command(command);
        } catch (const asd_edge::Error &error) {
            std::cout << "rejected\t" << error.what() << std::endl;
        }
    }
}
