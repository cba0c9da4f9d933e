// The public calls, as firmware makes them. Scores are compared with Python's in tests/.
#include <asd_edge/scorer.hpp>
#include <cmath>
#include <optional>
#include <random>
#include <thread>

#include "check.h"

namespace {

using asd_edge::Scorer;

std::string model_path;

Scorer create_cpu_scorer() {
    asd_edge::Options options;
    options.engine = "cpu";
    return Scorer(model_path, options);
}

std::vector<std::int16_t> generate_noise(const Scorer &scorer, unsigned seed) {
    std::mt19937 random(seed);
    std::uniform_int_distribution<std::int16_t> distribution(-2000, 2000);
    std::vector<std::int16_t> samples(scorer.window_frames());
    for (auto &sample : samples) sample = distribution(random);
    return samples;
}

void test_failed_create_sets_scorer_to_null() {
    int placeholder;
    auto *scorer = reinterpret_cast<asd_edge_scorer *>(&placeholder);
    CHECK_FAILS(asd_edge_create("absent.onnx", nullptr, &scorer), ASD_EDGE_ERROR_MODEL, "absent");
    CHECK(!scorer && !asd_edge_get_info(scorer));
    asd_edge_destroy(scorer);
    CHECK_FAILS(asd_edge_create(nullptr, nullptr, &scorer), ASD_EDGE_ERROR_ARGUMENT, "NULL");
    CHECK_FAILS(asd_edge_create("", nullptr, nullptr), ASD_EDGE_ERROR_ARGUMENT, "NULL");
}

void test_invalid_model_bytes_are_rejected() {
    const auto create = [](const char *content, std::size_t size) {
        return catch_error_code([&] { Scorer::from_memory(content, size); });
    };
    CHECK_FAILS(create("pump.onnx", 9), ASD_EDGE_ERROR_MODEL, "cannot use these 9 bytes");
    CHECK_FAILS(create("", 0), ASD_EDGE_ERROR_MODEL, "not written by");
    CHECK_FAILS(create("", SIZE_MAX), ASD_EDGE_ERROR_MODEL, "at most 256 MiB");
    CHECK_FAILS(create(nullptr, 9), ASD_EDGE_ERROR_ARGUMENT, "NULL");
}

void test_errors_name_invalid_options() {
    const auto create_with = [](auto member, auto value) {
        asd_edge::Options options;
        options.*member = value;
        return catch_error_code([&] { Scorer(model_path, options); });
    };
    using asd_edge::Options;
    CHECK_FAILS(create_with(&Options::engine, "gpu"), ASD_EDGE_ERROR_ARGUMENT, "auto, trt, cuda");
    CHECK_FAILS(create_with(&Options::threads, 257), ASD_EDGE_ERROR_ARGUMENT, "threads");
    CHECK_FAILS(create_with(&Options::channel, -2), ASD_EDGE_ERROR_ARGUMENT, "channel");
    CHECK_FAILS(create_with(&Options::device, -1), ASD_EDGE_ERROR_ARGUMENT, "device");
    CHECK_FAILS(create_with(&Options::max_batch, 0), ASD_EDGE_ERROR_ARGUMENT, "max_batch");
    CHECK_FAILS(create_with(&Options::max_batch, 257), ASD_EDGE_ERROR_ARGUMENT, "max_batch");
    CHECK(Options().max_batch == asd_edge_default_gpu_options().max_batch);
    CHECK_FAILS(create_with(&Options::onnxruntime, "/absent.so"), ASD_EDGE_ERROR_ENGINE, "absent");
    CHECK_FAILS(create_with(&Options::onnxruntime, "libm.so.6"), ASD_EDGE_ERROR_ENGINE, "OrtGet");
}

void test_failed_score_has_error_status() {
    asd_edge_scorer *scorer;
    CHECK(!asd_edge_create(model_path.c_str(), nullptr, &scorer));
    const asd_edge_info &info = *asd_edge_get_info(scorer);
    const std::vector<float> samples(info.window_frames);
    const auto score = [&](const float *data, std::size_t frames, int channels) {
        asd_edge_result result{};
        result.status = ASD_EDGE_STATUS_NORMAL;
        const auto code = asd_edge_score_float(scorer, info.machine_ids[0], data, frames, channels,
                                               info.sample_rate, &result);
        CHECK(result.status == ASD_EDGE_STATUS_ERROR && result.score == INFINITY);
        return code;
    };
    CHECK_FAILS(score(nullptr, samples.size(), 1), ASD_EDGE_ERROR_ARGUMENT, "NULL");
    CHECK_FAILS(score(nullptr, 0, 1), ASD_EDGE_ERROR_AUDIO, "too short");
    CHECK_FAILS(score(samples.data(), SIZE_MAX, 1), ASD_EDGE_ERROR_AUDIO, "at most 60 s");
    CHECK_FAILS(score(samples.data(), samples.size(), 0), ASD_EDGE_ERROR_AUDIO, "0 channels");
    CHECK_FAILS(score(samples.data(), samples.size(), 65), ASD_EDGE_ERROR_AUDIO, "65 channels");
    CHECK_FAILS(asd_edge_score_float(scorer, nullptr, samples.data(), 0, 1, 0, nullptr),
                ASD_EDGE_ERROR_ARGUMENT, "NULL");
    asd_edge_destroy(scorer);
}

void test_threads_share_a_scorer_with_thread_local_errors() {
    const Scorer scorer = create_cpu_scorer();
    const std::string id = scorer.machine_ids().front();
    std::vector<std::thread> threads;
    for (unsigned seed = 0; seed < 3; seed++) {
        const auto clip = generate_noise(scorer, seed);
        const auto expected = scorer.score(clip, scorer.sample_rate(), id);
        CHECK(expected.is_verdict());
        threads.emplace_back([&, clip, expected, seed] {
            const std::string unknown_id = "unknown_id " + std::to_string(seed);
            for (int round = 0; round < 4; round++) {
                CHECK(scorer.score(clip, scorer.sample_rate(), id).score == expected.score);
            }
            CHECK_FAILS(
                catch_error_code([&] { scorer.score(clip, scorer.sample_rate(), unknown_id); }),
                ASD_EDGE_ERROR_ARGUMENT, unknown_id.c_str());
        });
    }
    for (auto &thread : threads) thread.join();
    CHECK(!strstr(asd_edge_last_error(), "unknown_id"));
}

void test_scorers_and_results_have_independent_lifetimes() {
    std::optional<Scorer> first = create_cpu_scorer(), second = create_cpu_scorer();
    const auto clip = generate_noise(*first, 0);
    const std::string id = first->machine_ids().back();
    const int rate = first->sample_rate();
    const auto result = first->score(clip, rate, id);
    first.reset();
    const Scorer moved = std::move(*second);
    CHECK(moved.score(clip, rate, id).score == result.score && result.machine_id == id);
    CHECK(catch_error_code([&] { second->score(clip, rate, id); }) == ASD_EDGE_ERROR_ARGUMENT);
}

}  // namespace

int main(int, char **argv) {
    model_path = argv[1];
    test_failed_create_sets_scorer_to_null();
    test_invalid_model_bytes_are_rejected();
    test_errors_name_invalid_options();
    test_failed_score_has_error_status();
    test_threads_share_a_scorer_with_thread_local_errors();
    test_scorers_and_results_have_independent_lifetimes();
}
