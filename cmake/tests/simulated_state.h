// The state that the simulated CUDA driver and the simulated ONNX Runtime share.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <list>
#include <mutex>
#include <utility>

#include "simulated_gpu.h"

// Not check.h's, which needs libasd_edge.
#define CHECK(condition) \
    if (!(condition)) std::fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()

namespace simulation {

enum { SUCCESS = 0, INVALID_CONTEXT = 201, CAPTURE_UNSUPPORTED = 900, UNKNOWN_ERROR = 999 };

struct Node {
    std::function<void()> work;
    const void *event = nullptr;
};

using Graph = std::list<Node>;

struct Stream {
    std::deque<Node> queue;
    Graph *capture = nullptr;

    void enqueue(const Node &node) { capture ? capture->push_back(node) : queue.push_back(node); }

    void execute_next() {
        const Node node = queue.front();
        queue.pop_front();
        if (node.work) node.work();
    }
};

inline std::recursive_mutex mutex;
inline std::size_t executed_copy_count = 1;
inline SimulatedFaults &faults = simulated_gpu.faults;

template <class Resource>
int create_resource(Resource **resource, Resource value = {}) {
    *resource = new Resource(std::move(value));
    simulated_gpu.live_resource_count++;
    return SUCCESS;
}

template <class Resource>
int destroy_resource(Resource *resource) {
    delete resource;
    simulated_gpu.live_resource_count--;
    return SUCCESS;
}

}  // namespace simulation
