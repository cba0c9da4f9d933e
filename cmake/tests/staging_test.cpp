// The staging buffers and the choice of a path, on the simulation of simulated_gpu.h.
#include <filesystem>
#include <future>
#include <optional>

#include "child_process.h"
#include "simulated_gpu.h"
#include "test_clips.h"

namespace {

using asd_edge::Scorer;
using Clips = std::vector<asd_edge::Clip<float>>;

const char *model_path;
std::optional<Scorer> cpu_scorer;
std::optional<TestClips<float>> clips;
SimulatedFaults &faults = simulated_gpu.faults;

Scorer create_scorer(int max_batch, const char *engine = "cuda", bool cuda_graph = true) {
    asd_edge::Options options;
    options.engine = engine;
    options.max_batch = max_batch;
    options.cuda_graph = cuda_graph;
    options.onnxruntime = "libcuda.so.1";
    options.cache_dir = "simulated-engines";
    return Scorer(model_path, options);
}

std::vector<asd_edge::Result> check_batch(const Scorer &scorer, const Clips &batch) {
    const auto actual = scorer.score_batch(batch), expected = score_each(*cpu_scorer, batch);
    for (std::size_t i = 0; i < batch.size(); i++) {
        CHECK(is_same_result(actual[i], expected[i], 1e-3F));
    }
    CHECK(get_context_depth() == 0);
    return actual;
}

void check_path(const Scorer &scorer, std::size_t count, const char *name, const char *reason) {
    const auto path = scorer.get_execution_path(count);
    std::printf("%s: %s\n", path.name.c_str(), path.fallback_reason.c_str());
    CHECK(path.name == name && path.fallback_reason.empty() == !*reason);
    CHECK(path.fallback_reason.find(reason) == 0);
}

void test_every_batch_size_gives_the_plain_results() {
    for (const int max_batch : {1, 3}) {
        for (const bool cuda_graph : {true, false}) {
            const Scorer scorer = create_scorer(max_batch, "cuda", cuda_graph);
            for (const std::size_t count : {1U, 2U, 3U, 4U, 11U}) {
                check_path(scorer, count, cuda_graph ? "CUDA graph" : "IO binding",
                           cuda_graph ? "" : "cuda_graph is off");
                const std::size_t launches_before = simulated_gpu.graph_launch_count;
                check_batch(scorer, clips->select(count, count));
                CHECK(simulated_gpu.graph_launch_count - launches_before ==
                      (cuda_graph ? (count - 1) / static_cast<std::size_t>(max_batch) + 1 : 0));
            }
        }
    }
}

void test_long_and_bad_clips_span_batches() {
    const auto long_clip = clips->concatenate({0, 1, 2, 3, 4});
    auto nan_clip = clips->concatenate({0, 1});
    nan_clip.back() = NAN;
    auto batch = clips->select(6);
    batch[1].samples = long_clip.data();
    batch[1].frames = long_clip.size() - 100;
    batch[2].machine_id = "unknown";
    batch[3].samples = nan_clip.data();
    batch[3].frames = nan_clip.size();
    batch[4].frames -= 10;
    for (const int max_batch : {1, 4}) {
        const Scorer scorer = create_scorer(max_batch);
        CHECK(check_batch(scorer, batch)[3].status == asd_edge::Status::error);
        check_batch(scorer, clips->select(3));  // Its padding row holds the NaN.
    }
}

void test_only_audio_is_uploaded_once_references_are_resident() {
    const Scorer scorer = create_scorer(4);
    check_batch(scorer, clips->select(4));
    simulated_gpu.uploaded_bytes = simulated_gpu.device_copy_count = 0;
    check_batch(scorer, clips->select(4));
    CHECK(simulated_gpu.device_copy_count == 0);
    check_batch(scorer, clips->select(4, 1));
    CHECK(simulated_gpu.device_copy_count == 4);
    CHECK(simulated_gpu.uploaded_bytes == 8 * scorer.window_frames() * sizeof(float));
}

void check_fallback(const char *name, const char *reason) {
    const Scorer scorer = create_scorer(2);
    check_path(scorer, 1, name, reason);
    check_batch(scorer, clips->select(3));
    faults = {};
}

void test_a_faulty_path_falls_back_with_its_reason() {
    faults.drops_graph_launches = true;
    check_fallback("IO binding", "the CUDA graph failed: its results differ from a plain run's");
    faults.drops_bound_runs = true;
    check_fallback("plain run", "the IO binding failed: its results differ from a plain run's");
    faults.version = "1.17.3";
    check_fallback("IO binding", "the CUDA graph failed: it needs ONNX Runtime 1.18");
    faults.has_long_runs = true;
    check_fallback("IO binding", "a run is too long");
    faults.failing_capture_count = 1;
    check_fallback("CUDA graph", "");
    CHECK(simulated_gpu.has_graph_option);
    faults.failing_capture_count = 100;
    check_fallback("IO binding", "the CUDA graph failed: ONNX Runtime: an allocation");
    faults.has_slow_graphs = true;
    check_fallback("IO binding", "the CUDA graph is no faster");
    const auto fail_each = [](std::initializer_list<std::string> functions, const char *name,
                              const std::string &stage) {
        for (const auto &function : functions) {
            faults.failing_function = function;
            check_fallback(name, (stage + function.substr(0, function.find('_'))).c_str());
        }
    };
    fail_each({"cuStreamCreate", "cuMemAlloc_v2", "cuMemHostAlloc", "cuEventCreate"}, "plain run",
              "the staging buffers failed: ");
    fail_each({"cuMemcpyAsync", "cuEventSynchronize"}, "plain run", "the IO binding failed: ");
    fail_each({"cuStreamBeginCapture_v2", "cuGraphInstantiateWithFlags", "cuGraphLaunch"},
              "IO binding", "the CUDA graph failed: ");
}

void test_a_run_that_fails_midway_affects_no_later_one() {
    const Scorer scorer = create_scorer(2);
    check_batch(scorer, clips->select(2));
    for (const char *function : {"cuMemcpyAsync", "cuGraphLaunch", "cuEventSynchronize"}) {
        faults.failing_function = function;
        faults.successes_before_failure = 1;
        CHECK_FAILS(catch_error_code([&] { scorer.score_batch(clips->select(6, 1)); }),
                    ASD_EDGE_ERROR_ENGINE, function);
        faults = {};
        check_batch(scorer, clips->select(5));
    }
}

void test_an_engine_build_on_another_thread_does_not_block_scoring() {
    const Scorer scorer = create_scorer(2);
    std::promise<void> started, resumed;
    faults.on_session_start = [&] { started.set_value(), resumed.get_future().wait(); };
    auto build = std::async(std::launch::async, [] { create_scorer(1, "cuda", false); });
    started.get_future().wait();
    check_batch(scorer, clips->select(2));
    resumed.set_value();
    build.get();
    faults = {};
    check_path(scorer, 2, "CUDA graph", "");
}

void test_each_tensorrt_profile_has_its_own_engine() {
    std::filesystem::remove_all("simulated-engines");
    for (const int max_batch : {1, 2, 1}) {
        check_batch(create_scorer(max_batch, "trt"), clips->select(2));
        const std::string shape = "audio:" + std::to_string(max_batch) + "x";
        CHECK(simulated_gpu.tensorrt_max_shapes.find(shape) == 0);
    }
    const Scorer scorer = create_scorer(2, "trt");
    std::filesystem::remove_all("simulated-engines");
    check_path(scorer, 2, "IO binding", "the CUDA graph failed: the engine is no longer in");
    CHECK(simulated_gpu.engine_build_count == 2);
}

void test_a_forked_child_gets_an_error_and_makes_no_cuda_call() {
    std::optional<Scorer> scorer = create_scorer(2);
    run_in_child([&] {
        const int resource_count = simulated_gpu.live_resource_count;
        CHECK_FAILS(catch_error_code([&] { scorer->score_batch(clips->select(1)); }),
                    ASD_EDGE_ERROR_ENGINE, "forked child");
        CHECK_FAILS(catch_error_code([&] { scorer->get_execution_path(); }), ASD_EDGE_ERROR_ENGINE,
                    "forked child");
        CHECK_FAILS(catch_error_code([] { create_scorer(2); }), ASD_EDGE_ERROR_ENGINE,
                    "forked child");
        scorer.reset();
        CHECK(simulated_gpu.live_resource_count == resource_count);
    });
    check_batch(*scorer, clips->select(3));
}

}  // namespace

int main(int, char **argv) {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    model_path = argv[1];
    cpu_scorer = create_scorer(1, "cpu");
    clips.emplace(*cpu_scorer, 12);
    for (const auto &result : cpu_scorer->score_batch(clips->select(12))) {
        CHECK(result.is_verdict());
    }
    test_every_batch_size_gives_the_plain_results();
    test_long_and_bad_clips_span_batches();
    test_only_audio_is_uploaded_once_references_are_resident();
    test_a_faulty_path_falls_back_with_its_reason();
    test_a_run_that_fails_midway_affects_no_later_one();
    test_an_engine_build_on_another_thread_does_not_block_scoring();
    test_each_tensorrt_profile_has_its_own_engine();
    test_a_forked_child_gets_an_error_and_makes_no_cuda_call();
    cpu_scorer.reset();
    CHECK(simulated_gpu.live_resource_count == 0);
}
