// Live audio for C++17, over stream.h, which describes each call.
#ifndef ASD_EDGE_STREAM_HPP
#define ASD_EDGE_STREAM_HPP

#include <asd_edge/stream.h>

#include <asd_edge/scorer.hpp>
#include <exception>
#include <string_view>

namespace asd_edge {

using AlarmState = asd_edge_alarm_state;

struct StreamOptions : asd_edge_stream_options {
    StreamOptions() : asd_edge_stream_options(asd_edge_default_stream_options()) {}
};

// As asd_edge_reading. It owns no memory, so its strings and samples are valid only in the
// callback.
struct Reading {
    Status status;
    float score, threshold, level_db;
    double start;
    std::string_view machine_id, message;
    bool alarm, warning;
    unsigned events;
    const float *samples;
    double speed = std::numeric_limits<double>::quiet_NaN();

    bool has(asd_edge_event event) const { return (events & event) != 0; }
};

// Throws Error. It shares ownership of the model with the Scorer. It can be moved but not copied.
class Stream {
public:
    // `machine_id` may be empty if the model has one machine.
    Stream(const Scorer &scorer, const std::string &machine_id, int sample_rate,
           const StreamOptions &options = {})
        : scorer_(scorer.handle_), channels_(static_cast<std::size_t>(options.channels)) {
        asd_edge_stream *created = nullptr;
        detail::check(asd_edge_stream_create(scorer_.get(), detail::or_null(machine_id),
                                             sample_rate, &options, &created));
        handle_.reset(created);
    }

    // Calls on_reading(const Reading &) for each window that the frames complete. If that throws,
    // the remaining frames are still processed, and then the first exception is rethrown.
    template <class OnReading>
    void feed(const std::int16_t *samples, std::size_t frames, OnReading &&on_reading) {
        with_readings(on_reading, asd_edge_stream_feed_int16, samples, frames);
    }

    template <class OnReading>
    void feed(const float *samples, std::size_t frames, OnReading &&on_reading) {
        with_readings(on_reading, asd_edge_stream_feed_float, samples, frames);
    }

    // Whole frames, in any contiguous container of int16_t or float.
    template <class Samples, class OnReading>
    void feed(const Samples &samples, OnReading &&on_reading) {
        if (std::size(samples) % channels_) {
            throw Error(ASD_EDGE_ERROR_AUDIO, "the chunk ends in the middle of a frame");
        }
        feed(std::data(samples), std::size(samples) / channels_, on_reading);
    }

    template <class OnReading>
    void finish(OnReading &&on_reading) {
        with_readings(on_reading, asd_edge_stream_finish);
    }

    template <class OnReading>
    void stalled(OnReading &&on_reading) {
        with_readings(on_reading, asd_edge_stream_stalled);
    }

    // Pass std::nullopt once the signal is stale.
    void set_speed(std::optional<double> speed) {
        call(asd_edge_stream_set_speed, detail::or_nan(speed));
    }

    void set_running(bool running) { call(asd_edge_stream_set_running, running); }
    void set_muted(bool muted) { call(asd_edge_stream_set_muted, muted); }
    void clear_alarm() { call(asd_edge_stream_clear_alarm); }
    void restore(const AlarmState &state) { call(asd_edge_stream_restore, &state); }

    AlarmState save() const {
        AlarmState state;
        call(asd_edge_stream_save, &state);
        return state;
    }

    void use(const Scorer &scorer) {
        call(asd_edge_stream_use, scorer.handle_.get());
        scorer_ = scorer.handle_;
    }

private:
    struct Destroy {
        void operator()(asd_edge_stream *stream) const { asd_edge_stream_destroy(stream); }
    };

    template <class Function, class... Arguments>
    void call(Function function, Arguments... arguments) const {
        detail::check(function(handle_.get(), arguments...));
    }

    // Exceptions must not propagate through the C library.
    template <class OnReading, class Function, class... Arguments>
    void with_readings(OnReading &on_reading, Function function, Arguments... arguments) {
        struct Context {
            OnReading &callback;
            std::exception_ptr thrown;
        } context{on_reading, nullptr};
        const asd_edge_on_reading forward = [](const asd_edge_reading *c_reading, void *pointer) {
            auto &state = *static_cast<Context *>(pointer);
            const asd_edge_result &result = c_reading->result;
            try {
                state.callback(Reading{static_cast<Status>(result.status), result.score,
                                       result.threshold, result.level_db, result.start,
                                       result.machine_id, result.message ? result.message : "",
                                       c_reading->alarm, c_reading->warning, c_reading->events,
                                       c_reading->samples, c_reading->speed});
            } catch (...) {
                if (!state.thrown) state.thrown = std::current_exception();
            }
        };
        call(function, arguments..., forward, &context);
        if (context.thrown) std::rethrow_exception(context.thrown);
    }

    std::shared_ptr<asd_edge_scorer> scorer_;
    std::size_t channels_;
    std::unique_ptr<asd_edge_stream, Destroy> handle_;
};

}  // namespace asd_edge

#endif
