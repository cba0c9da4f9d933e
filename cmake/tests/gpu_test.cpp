// usage: gpu_test MODEL ENGINE LIBONNXRUNTIME
//
// Compares a GPU engine with the cpu engine on synthetic clips, and prints its paths and timings.
#include <algorithm>
#include <asd_edge/stream.hpp>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <functional>
#include <thread>

#include "test_clips.h"

namespace {

using asd_edge::Result;
using asd_edge::Scorer;
using Clock = std::chrono::steady_clock;

constexpr int SKIPPED = 77;
constexpr std::size_t CLIP_COUNT = 23, BATCH_SIZES[] = {1, 3, 16, 21};
constexpr float TOLERANCE = 0.03F;  // Wide enough for fp16 and int8 kernels.

std::atomic<int> failure_count;

void report_failure(const std::string &message) {
    if (failure_count++ < 20) std::printf("FAILED: %s\n", message.c_str());
}

struct Fixture {
    explicit Fixture(const Scorer &cpu)
        : int16_clips(cpu, CLIP_COUNT),
          float_clips(cpu, CLIP_COUNT),
          expected(score_each(cpu, int16_clips.select(CLIP_COUNT))) {}

    TestClips<std::int16_t> int16_clips;
    TestClips<float> float_clips;  // The same audio.
    std::vector<Result> expected;

    // Returns the largest difference in score.
    float check_batch(const Scorer &scorer, std::size_t count, std::size_t first_index) const {
        float max_difference = 0;
        for (const auto &results : {scorer.score_batch(int16_clips.select(count, first_index)),
                                    scorer.score_batch(float_clips.select(count, first_index))}) {
            for (std::size_t i = 0; i < count; i++) {
                const Result &actual = results[i],
                             &reference = expected[(first_index + i) % CLIP_COUNT];
                max_difference =
                    std::fmax(max_difference, std::abs(actual.score - reference.score));
                if (is_same_result(actual, reference, TOLERANCE)) continue;
                report_failure("clip " + std::to_string(i) + " of " + std::to_string(count) +
                               " is " + describe_result(actual) + "; expected " +
                               describe_result(reference));
            }
        }
        return max_difference;
    }

    static std::string describe_result(const Result &result) {
        return std::string(to_string(result.status)) + ", score " + std::to_string(result.score) +
               ", level_db " + std::to_string(result.level_db) + " " + result.message;
    }
};

template <class Work>
void run_on_threads(std::size_t thread_count, Work work) {
    std::vector<std::thread> threads;
    for (std::size_t index = 0; index < thread_count; index++) {
        threads.emplace_back([&work, index] {
            try {
                work(index);
            } catch (const std::exception &error) {
                report_failure(error.what());
            }
        });
    }
    for (auto &thread : threads) thread.join();
}

// The threads also race to select the paths, and end before the graphs are used again.
void check_batches(const Scorer &scorer, const Fixture &fixture) {
    run_on_threads(3, [&](std::size_t thread_index) {
        for (const auto count : BATCH_SIZES) fixture.check_batch(scorer, count, 7 * thread_index);
    });
    for (const auto count : BATCH_SIZES) {
        const float difference = fixture.check_batch(scorer, count, count);
        const auto path = scorer.get_execution_path(count);
        std::printf("  batch of %zu: %s%s%s; scores within %.2g of the cpu engine's\n", count,
                    path.name.c_str(), path.fallback_reason.empty() ? "" : ", since ",
                    path.fallback_reason.c_str(), difference);
        if (path.fallback_reason.find("failed") != std::string::npos) report_failure("a fallback");
    }
}

void check_stream(const Scorer &scorer, const Fixture &fixture) {
    const Result &expected = fixture.expected[0];
    asd_edge::Stream stream(scorer, expected.machine_id, scorer.sample_rate());
    stream.set_speed(fixture.int16_clips.select(1)[0].speed);
    std::vector<float> scores;
    stream.feed(fixture.int16_clips.concatenate({0}),
                [&](const asd_edge::Reading &reading) { scores.push_back(reading.score); });
    const float clip_score = score_each(scorer, fixture.int16_clips.select(1))[0].score;
    if (scores.size() != 1 ||
        !(scores[0] == clip_score || std::abs(scores[0] / clip_score - 1) < 1e-3)) {
        report_failure("a stream's window differs from the same clip");
    }
}

template <class Sample>
double measure_median_ms(const Scorer &scorer, const TestClips<Sample> &clips, std::size_t count,
                         Clock::duration duration) {
    const auto batch = clips.select(count);
    std::vector<double> durations_ms;
    for (const auto deadline = Clock::now() + duration;
         durations_ms.empty() || Clock::now() < deadline;) {
        const auto start = Clock::now();
        scorer.score_batch(batch);
        durations_ms.push_back(
            std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    }
    std::sort(durations_ms.begin(), durations_ms.end());
    return durations_ms[durations_ms.size() / 2];
}

void print_timings(const Scorer &scorer, const Fixture &fixture) {
    constexpr std::chrono::milliseconds duration(200);
    for (const std::size_t count : {1U, 64U}) {
        std::printf("  median for a batch of %zu: int16 %.3f ms, float %.3f ms\n", count,
                    measure_median_ms(scorer, fixture.int16_clips, count, duration),
                    measure_median_ms(scorer, fixture.float_clips, count, duration));
    }
}

bool is_missing_gpu(const std::string &message) {
    for (const char *cause : {"no NVIDIA driver", "offers no GPU", "was built without"}) {
        if (message.find(cause) != std::string::npos) return true;
    }
    return false;
}

}  // namespace

int main(int argc, char **argv) try {
    if (argc != 4) return std::puts("usage: gpu_test MODEL ENGINE LIBONNXRUNTIME"), 2;
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    const std::string model_path = argv[1];
    asd_edge::Options options, cpu_options;
    options.engine = argv[2];
    cpu_options.engine = "cpu";
    options.onnxruntime = cpu_options.onnxruntime = argv[3];
    const Scorer scorer(model_path, options);
    const Fixture fixture(Scorer(model_path, cpu_options));
    const auto verdict_count = std::count_if(fixture.expected.begin(), fixture.expected.end(),
                                             std::mem_fn(&Result::is_verdict));
    std::printf("%s on %s, ONNX Runtime %s; %td of %zu clips have a score\n", model_path.c_str(),
                scorer.engine().c_str(), scorer.onnxruntime_version().c_str(), verdict_count,
                CLIP_COUNT);
    if (!verdict_count) report_failure("no clip has a score to compare");

    const auto check_scorer = [&](const char *title, const Scorer &checked) {
        std::puts(title);
        check_batches(checked, fixture);
        check_stream(checked, fixture);
        print_timings(checked, fixture);
    };
    check_scorer("cuda_graph on", scorer);
    auto options_without_graphs = options;
    options_without_graphs.cuda_graph = false;
    check_scorer("cuda_graph off", Scorer(model_path, options_without_graphs));

    std::puts("creating and destroying scorers on two threads, while a third scores");
    std::atomic<int> remaining_cycles{4};
    run_on_threads(3, [&](std::size_t thread_index) {
        if (thread_index) {
            while (remaining_cycles-- > 0) fixture.check_batch(Scorer(model_path, options), 3, 0);
        } else {
            for (std::size_t first_index = 0; remaining_cycles > 0; first_index++) {
                fixture.check_batch(scorer, 3, first_index);
                std::this_thread::sleep_for(std::chrono::milliseconds(1));
            }
        }
    });
    fixture.check_batch(scorer, 21, 0);
    std::printf("%d failures\n", failure_count.load());
    return failure_count != 0;
} catch (const asd_edge::Error &error) {
    std::printf("%s\n", error.what());
    return is_missing_gpu(error.what()) ? SKIPPED : 1;
}
