// The calls that take a speed. The model has a machine with speeds, and one without.
#include <asd_edge/stream.hpp>

#include "child_process.h"
#include "test_clips.h"

namespace {

using asd_edge::Status;

void test_the_range_is_that_of_the_verdicts(const asd_edge::Scorer &scorer,
                                            const std::vector<float> &samples) {
    for (const auto &machine_id : scorer.machine_ids()) {
        const auto get_status = [&](std::optional<double> speed) {
            return scorer.score(samples, scorer.sample_rate(), machine_id, speed).status;
        };
        const auto range = scorer.get_speed_range(machine_id);
        if (!range) {
            CHECK(get_status(-1e6) == get_status(std::nullopt));
            CHECK(get_status(std::nullopt) != Status::speed_unknown);
            continue;
        }
        CHECK(get_status(std::nullopt) == Status::speed_unknown);
        CHECK(get_status(NAN) == Status::speed_unknown);
        CHECK(get_status(range->first) != Status::speed_out_of_range);
        CHECK(get_status(range->second) != Status::speed_out_of_range);
        CHECK(get_status(range->first - 0.01) == Status::speed_out_of_range);
        CHECK(get_status(range->second + 0.01) == Status::speed_out_of_range);
    }
    CHECK_FAILS(catch_error_code([&] { scorer.get_speed_range("absent"); }),
                ASD_EDGE_ERROR_ARGUMENT, "unknown machine ID");
    CHECK_FAILS(asd_edge_get_speed_range(nullptr, nullptr, nullptr), ASD_EDGE_ERROR_ARGUMENT,
                "NULL");
}

void test_an_invalid_speed_fails_only_its_clip(const asd_edge::Scorer &scorer,
                                               std::vector<asd_edge::Clip<float>> clips) {
    clips[0].speed = INFINITY;
    const auto results = scorer.score_batch(clips);
    CHECK(results[0].message == "speed must be -1000000 to 1000000, not inf");
    CHECK(results[0].status == Status::error && results[1].status != Status::error);
}

void test_an_invalid_speed_leaves_a_stream_unchanged(const asd_edge::Scorer &scorer,
                                                     const std::vector<float> &samples) {
    asd_edge::Stream stream(scorer, scorer.machine_ids()[0], scorer.sample_rate());
    stream.set_speed(50);
    CHECK_FAILS(catch_error_code([&] { stream.set_speed(-2e6); }), ASD_EDGE_ERROR_ARGUMENT,
                "speed must be");
    double speed = 0;
    stream.feed(samples, [&](const asd_edge::Reading &reading) { speed = reading.speed; });
    CHECK(speed == 50);
    CHECK_FAILS(asd_edge_stream_set_speed(nullptr, 50), ASD_EDGE_ERROR_ARGUMENT, "NULL");
}

}  // namespace

int main(int, char **argv) {
    asd_edge::Options options;
    options.engine = "cpu";
    const asd_edge::Scorer scorer(argv[1], options);
    const TestClips<float> clips(scorer, 2);
    test_the_range_is_that_of_the_verdicts(scorer, clips.concatenate({0}));
    test_an_invalid_speed_fails_only_its_clip(scorer, clips.select(2));
    test_an_invalid_speed_leaves_a_stream_unchanged(scorer, clips.concatenate({0}));
}
