// Controls a simulation, in host memory, of the CUDA driver and of ONNX Runtime's GPU providers.
//
// It shows nothing about a GPU. Work is executed only when the host waits for it, which is the
// latest that CUDA allows, so reusing a buffer too early gives wrong results.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <string>

struct SimulatedFaults {
    std::string failing_function;  // Its name in the driver.
    int successes_before_failure = 0;
    bool drops_bound_runs = false, drops_graph_launches = false, has_slow_graphs = false;
    bool has_long_runs = false;
    int failing_capture_count = 0;
    const char *version = "1.18.0";
    std::function<void()> on_session_start;
};

struct SimulatedGpu {
    SimulatedFaults faults;
    std::atomic<std::size_t> uploaded_bytes{0}, device_copy_count{0}, graph_launch_count{0};
    std::atomic<int> live_resource_count{0}, engine_build_count{0};
    std::atomic<bool> has_graph_option{false};  // For the latest session.
    std::string tensorrt_max_shapes;
};

extern SimulatedGpu simulated_gpu;

// The number of contexts that the calling thread has pushed and not popped.
int get_context_depth();
