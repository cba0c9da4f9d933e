// asd-edge for C++17, over asd_edge.h. Firmware built without exceptions uses that header instead.
#ifndef ASD_EDGE_SCORER_HPP
#define ASD_EDGE_SCORER_HPP

// The CMake target cannot require C++17: under CMake 3.16, that breaks C-only projects.
#if __cplusplus < 201703L
#error "asd_edge/scorer.hpp needs C++17"
#endif

#include <asd_edge/asd_edge.h>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace asd_edge {

class Error : public std::runtime_error {
public:
    Error(asd_edge_code code, const char *message) : std::runtime_error(message), code_(code) {}
    asd_edge_code code() const noexcept { return code_; }

private:
    asd_edge_code code_;
};

enum class Status {
    error = ASD_EDGE_STATUS_ERROR,
    normal = ASD_EDGE_STATUS_NORMAL,
    anomalous = ASD_EDGE_STATUS_ANOMALOUS,
    narrowband = ASD_EDGE_STATUS_NARROWBAND,
    clipped = ASD_EDGE_STATUS_CLIPPED,
    constant = ASD_EDGE_STATUS_CONSTANT,
    silent = ASD_EDGE_STATUS_SILENT,
    stuck = ASD_EDGE_STATUS_STUCK,
    unheard = ASD_EDGE_STATUS_UNHEARD,
    off = ASD_EDGE_STATUS_OFF,
    starting = ASD_EDGE_STATUS_STARTING,
    stalled = ASD_EDGE_STATUS_STALLED,
    dropout = ASD_EDGE_STATUS_DROPOUT,
    lossy = ASD_EDGE_STATUS_LOSSY,
    bad_format = ASD_EDGE_STATUS_BAD_FORMAT,
    speed_unknown = ASD_EDGE_STATUS_SPEED_UNKNOWN,
    speed_out_of_range = ASD_EDGE_STATUS_SPEED_OUT_OF_RANGE,
    speed_changing = ASD_EDGE_STATUS_SPEED_CHANGING,
};

inline const char *to_string(Status status) {
    return asd_edge_status_name(static_cast<asd_edge_status>(status));
}

// As asd_edge_result, but it may outlive its scorer.
struct Result {
    Status status = Status::error;
    float score = std::numeric_limits<float>::infinity();
    float threshold = 0;
    float distance = 0;
    float level_db = 0;
    double start = 0;
    std::string machine_id;
    std::string message;

    // Whether `status` is normal or anomalous. If not, `message` has the reason.
    bool is_verdict() const { return status == Status::normal || status == Status::anomalous; }
};

// As asd_edge_options and asd_edge_gpu_options, with an empty string for NULL.
struct Options {
    std::string engine = "auto";
    int threads = 0;
    int channel = -1;
    int device = 0;
    std::string cache_dir;
    std::string onnxruntime;
    int max_batch = 16;
    bool cuda_graph = true;
};

// One clip of a batch, of int16_t or float. It does not own its samples.
template <class Sample>
struct Clip {
    const Sample *samples = nullptr;
    std::size_t frames = 0;
    int channels = 1;
    int sample_rate = 0;
    std::string machine_id = {};
    std::optional<double> speed = {};
};

// As asd_edge_execution_path, with an empty string for NULL.
struct ExecutionPath {
    std::string name;
    std::string fallback_reason;
};

namespace detail {

inline const char *or_null(const std::string &text) {
    return text.empty() ? nullptr : text.c_str();
}

inline double or_nan(std::optional<double> number) {
    return number.value_or(std::numeric_limits<double>::quiet_NaN());
}

inline void check(asd_edge_code code) {
    if (code != ASD_EDGE_OK) throw Error(code, asd_edge_last_error());
}

inline const char *or_empty(const char *text) { return text ? text : ""; }

inline Result to_result(const asd_edge_result &c_struct) {
    return {static_cast<Status>(c_struct.status),
            c_struct.score,
            c_struct.threshold,
            c_struct.distance,
            c_struct.level_db,
            c_struct.start,
            or_empty(c_struct.machine_id),
            or_empty(c_struct.message)};
}

}  // namespace detail

// Throws Error. One instance may be shared between threads; it can be moved but not copied.
class Scorer {
public:
    explicit Scorer(const std::string &model_path, const Options &options = {}) {
        create(asd_edge_create_with_gpu_options, options, model_path.c_str());
    }

    // From the bytes of a model file, which may be freed afterwards.
    static Scorer from_memory(const void *model, std::size_t size, const Options &options = {}) {
        Scorer scorer;
        scorer.create(asd_edge_create_from_memory_with_gpu_options, options, model, size);
        return scorer;
    }

    Scorer(Scorer &&) = default;
    Scorer &operator=(Scorer &&) = default;

    // `machine_id` may be omitted if the model has one machine. A machine that was learnt with
    // speeds gets no verdict without `speed`.
    Result score(const std::int16_t *samples, std::size_t frames, int channels, int sample_rate,
                 const std::string &machine_id = {}, std::optional<double> speed = {}) const {
        return run(asd_edge_score_int16_with_speed, samples, frames, channels, sample_rate,
                   machine_id, speed);
    }

    Result score(const float *samples, std::size_t frames, int channels, int sample_rate,
                 const std::string &machine_id = {}, std::optional<double> speed = {}) const {
        return run(asd_edge_score_float_with_speed, samples, frames, channels, sample_rate,
                   machine_id, speed);
    }

    // One channel, in any contiguous container of int16_t or float.
    template <class Samples>
    Result score(const Samples &mono, int sample_rate, const std::string &machine_id = {},
                 std::optional<double> speed = {}) const {
        return score(std::data(mono), std::size(mono), 1, sample_rate, machine_id, speed);
    }

    // One result for each clip. A bad clip does not throw: it gets Status::error and a message.
    std::vector<Result> score_batch(const std::vector<Clip<std::int16_t>> &clips) const {
        return run_batch<asd_edge_clip_int16>(asd_edge_score_batch_int16, clips);
    }

    std::vector<Result> score_batch(const std::vector<Clip<float>> &clips) const {
        return run_batch<asd_edge_clip_float>(asd_edge_score_batch_float, clips);
    }

    // The lowest and highest speed that gets a verdict. Empty for a machine without speeds.
    std::optional<std::pair<double, double>> get_speed_range(
        const std::string &machine_id = {}) const {
        asd_edge_speed_range range;
        detail::check(asd_edge_get_speed_range(handle_.get(), detail::or_null(machine_id), &range));
        if (!range.has_speeds) return std::nullopt;
        return std::pair(range.min_speed, range.max_speed);
    }

    ExecutionPath get_execution_path(std::size_t window_count = 1) const {
        asd_edge_execution_path c_struct;
        detail::check(asd_edge_get_execution_path(handle_.get(), window_count, &c_struct));
        return {c_struct.name, detail::or_empty(c_struct.fallback_reason)};
    }

    std::string engine() const { return info().engine; }
    std::string engine_notes() const { return info().engine_notes; }
    std::string onnxruntime_version() const { return info().onnxruntime_version; }
    std::string machine_type() const { return info().machine_type; }
    int sample_rate() const { return info().sample_rate; }
    std::size_t window_frames() const { return info().window_frames; }

    std::vector<std::string> machine_ids() const {
        return {info().machine_ids, info().machine_ids + info().machine_count};
    }

private:
    friend class Stream;

    Scorer() = default;

    template <class Function, class... Model>
    void create(Function function, const Options &options, Model... model) {
        const asd_edge_options c_struct{options.engine.c_str(),
                                        options.threads,
                                        options.channel,
                                        options.device,
                                        detail::or_null(options.cache_dir),
                                        detail::or_null(options.onnxruntime)};
        const asd_edge_gpu_options gpu_options{options.max_batch, options.cuda_graph};
        asd_edge_scorer *created = nullptr;
        detail::check(function(model..., &c_struct, &gpu_options, &created));
        handle_.reset(created, asd_edge_destroy);
    }

    const asd_edge_info &info() const {
        if (!handle_) throw Error(ASD_EDGE_ERROR_ARGUMENT, "this Scorer was moved from");
        return *asd_edge_get_info(handle_.get());
    }

    template <class Function, class Sample>
    Result run(Function function, const Sample *samples, std::size_t frames, int channels,
               int sample_rate, const std::string &machine_id, std::optional<double> speed) const {
        asd_edge_result c_struct;
        detail::check(function(handle_.get(), detail::or_null(machine_id), samples, frames,
                               channels, sample_rate, detail::or_nan(speed), &c_struct));
        return detail::to_result(c_struct);
    }

    template <class CClip, class Function, class Sample>
    std::vector<Result> run_batch(Function function, const std::vector<Clip<Sample>> &clips) const {
        std::vector<CClip> c_clips;
        c_clips.reserve(clips.size());
        for (const auto &clip : clips) {
            c_clips.push_back({detail::or_null(clip.machine_id), clip.samples, clip.frames,
                               clip.channels, clip.sample_rate, clip.speed.has_value(),
                               clip.speed.value_or(0)});
        }
        std::vector<asd_edge_batch_result> entries(clips.size());
        detail::check(function(handle_.get(), c_clips.data(), clips.size(), entries.data()));
        std::vector<Result> results;
        results.reserve(entries.size());
        for (const auto &entry : entries) {
            results.push_back(detail::to_result(entry.result));
            if (entry.code != ASD_EDGE_OK) results.back().message = entry.error;
        }
        return results;
    }

    std::shared_ptr<asd_edge_scorer> handle_;  // Shared with its streams.
};

}  // namespace asd_edge

#endif
