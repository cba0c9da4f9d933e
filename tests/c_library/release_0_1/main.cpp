// From the manual of release 0.1.0. It must keep working as it is.
#include <asd_edge/scorer.hpp>
#include <cstdio>

int main() try {
    const asd_edge::Scorer scorer("pump.onnx");
    std::vector<std::int16_t> window(scorer.window_frames());
    while (std::fread(window.data(), sizeof window[0], window.size(), stdin) == window.size()) {
        const asd_edge::Result result = scorer.score(window, 16000, "id_00");
        std::printf("%s %.2f %s\n", to_string(result.status), result.score, result.message.c_str());
    }
} catch (const asd_edge::Error &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
