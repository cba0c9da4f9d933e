// Batch calls and forks on the CPU.
#include <optional>
#include <thread>

#include "child_process.h"
#include "test_clips.h"

namespace {

using asd_edge::Scorer;
using asd_edge::Status;

Scorer create_cpu_scorer(const char *model_path, int threads) {
    asd_edge::Options options;
    options.engine = "cpu";
    options.threads = threads;
    return Scorer(model_path, options);
}

template <class Sample>
void test_batch_equals_single_calls(const Scorer &scorer) {
    const TestClips<Sample> clips(scorer, 7);
    const auto three_windows = clips.concatenate({0, 5, 2});
    auto batch = clips.select(7);
    batch[0].machine_id = "unknown";
    batch[1].samples = batch[2].samples = three_windows.data();
    batch[1].frames = three_windows.size() - 100;
    batch[2].channels = 3;
    batch[3].frames /= 2;
    batch[4].frames -= 10;
    batch[5].samples = nullptr;
    const auto actual = scorer.score_batch(batch), expected = score_each(scorer, batch);
    for (std::size_t i = 0; i < batch.size(); i++) {
        CHECK(is_same_result(actual[i], expected[i], 0));
        CHECK((actual[i].status == Status::error) == (i == 0 || i == 3 || i == 5));
    }
    CHECK(scorer.score_batch(clips.select(0)).empty());
}

void test_each_clip_has_a_code_and_a_failed_call_sets_all(const char *model_path) {
    asd_edge_scorer *scorer;
    CHECK(!asd_edge_create(model_path, nullptr, &scorer));
    const asd_edge_info &info = *asd_edge_get_info(scorer);
    const std::vector<float> silence(info.window_frames), nans(info.window_frames, NAN);
    const std::string long_id(1000, 'x');
    const asd_edge_clip_float clips[] = {
        {info.machine_ids[0], nans.data(), nans.size(), 1, info.sample_rate, false, 0},
        {long_id.c_str(), silence.data(), silence.size(), 1, info.sample_rate, false, 0},
        {info.machine_ids[0], silence.data(), silence.size(), 1, info.sample_rate, false, 0}};
    asd_edge_batch_result results[3];
    CHECK(!asd_edge_score_batch_float(scorer, clips, 3, results));
    CHECK(results[0].code == ASD_EDGE_ERROR_AUDIO && strstr(results[0].error, "NaN"));
    CHECK(results[1].code == ASD_EDGE_ERROR_ARGUMENT && strlen(results[1].error) == 255);
    CHECK(!results[2].code && !*results[2].error && results[2].result.status);

    CHECK_FAILS(asd_edge_score_batch_float(scorer, nullptr, 3, results), ASD_EDGE_ERROR_ARGUMENT,
                "NULL");
    for (const auto &entry : results) CHECK(entry.code && !entry.result.status);
    CHECK(asd_edge_score_batch_float(nullptr, clips, 3, results) == ASD_EDGE_ERROR_ARGUMENT);
    CHECK(asd_edge_score_batch_float(scorer, clips, 3, nullptr) == ASD_EDGE_ERROR_ARGUMENT);
    asd_edge_destroy(scorer);
}

void test_cpu_path_is_a_plain_run(const Scorer &scorer) {
    const auto path = scorer.get_execution_path(64);
    CHECK(path.name == "plain run" && path.fallback_reason.empty());
    CHECK_FAILS(catch_error_code([&] { scorer.get_execution_path(0); }), ASD_EDGE_ERROR_ARGUMENT,
                "window_count");
}

void test_forked_child_scores_and_destroys(const char *model_path) {
    std::optional<Scorer> scorer = create_cpu_scorer(model_path, 3);
    const TestClips<float> clips(*scorer, 1);
    const auto expected = scorer->score_batch(clips.select(1))[0];
    const auto check_score = [&] {
        CHECK(is_same_result(scorer->score_batch(clips.select(1))[0], expected, 0));
    };
    run_in_child([&] { scorer.reset(); });
    run_in_child([&] {
        std::thread other(check_score);
        check_score();
        other.join();
        run_in_child([&] { check_score(), scorer.reset(); });
        scorer.reset();
        scorer = create_cpu_scorer(model_path, 3);
        check_score();
        scorer.reset();
    });
    check_score();
}

}  // namespace

int main(int, char **argv) {
    const Scorer scorer = create_cpu_scorer(argv[1], 1);
    test_batch_equals_single_calls<std::int16_t>(scorer);
    test_batch_equals_single_calls<float>(scorer);
    test_each_clip_has_a_code_and_a_failed_call_sets_all(argv[1]);
    test_cpu_path_is_a_plain_run(scorer);
    // qemu aborts when the child of a multithreaded process starts a thread.
    if (!IS_EMULATED) test_forked_child_scores_and_destroys(argv[1]);
}
