// usage: batch_script MODEL s16|f32 [MACHINE_ID SPEED|None RAW_FILE]...
//
// Scores the files in one batch call, and prints each status, score, start and message.
#include <asd_edge/scorer.hpp>
#include <cstdio>
#include <filesystem>
#include <fstream>

template <class Sample>
void print_results(const asd_edge::Scorer &scorer, char **fields) {
    std::vector<std::vector<Sample>> buffers;
    std::vector<asd_edge::Clip<Sample>> clips;
    for (; fields[0]; fields += 3) {
        const auto byte_count = std::filesystem::file_size(fields[2]);
        auto &samples = buffers.emplace_back(byte_count / sizeof(Sample));
        std::ifstream(fields[2], std::ios::binary)
            .read(reinterpret_cast<char *>(samples.data()),
                  static_cast<std::streamsize>(byte_count));
        clips.push_back({samples.data(), samples.size(), 1, scorer.sample_rate(), fields[0]});
        if (std::string(fields[1]) != "None") clips.back().speed = std::stod(fields[1]);
    }
    for (const auto &result : scorer.score_batch(clips)) {
        std::printf("%s\t%.9g\t%.9g\t%s\n", to_string(result.status), result.score, result.start,
                    result.message.c_str());
    }
}

int main(int, char **argv) {
    const bool is_int16 = std::string(argv[2]) == "s16";
    (is_int16 ? print_results<std::int16_t> : print_results<float>)(asd_edge::Scorer(argv[1]),
                                                                    argv + 3);
}
