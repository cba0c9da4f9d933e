#include "speed_tracker.h"

#include <math.h>

#include "shared_constants.h"

static const asd_speed_interval EMPTY = {INFINITY, -INFINITY}, UNKNOWN = {-INFINITY, INFINITY};

static asd_speed_interval join_intervals(asd_speed_interval first, asd_speed_interval second) {
    return (asd_speed_interval){fmin(first.low, second.low), fmax(first.high, second.high)};
}

asd_speed_tracker asd_speed_tracker_create(void) {
    asd_speed_tracker tracker = {.speed = UNKNOWN, .previous_speed = UNKNOWN};
    asd_speed_tracker_reset_time(&tracker);
    return tracker;
}

void asd_speed_tracker_reset_time(asd_speed_tracker *tracker) {
    tracker->changed_at = -INFINITY;
    tracker->window_start = 0;
    tracker->earlier_speeds = tracker->last_window_speeds = EMPTY;
}

void asd_speed_tracker_set_speed(asd_speed_tracker *tracker, asd_window_speed speed, double time) {
    asd_speed_interval new_speed =
        speed.is_known ? (asd_speed_interval){speed.value, speed.value} : UNKNOWN;
    if (new_speed.low == tracker->speed.low) return;
    if (time > fmax(tracker->changed_at, tracker->window_start) + RUN_TIME_TOLERANCE_SECONDS) {
        tracker->earlier_speeds = join_intervals(tracker->earlier_speeds, tracker->speed);
        tracker->previous_speed = tracker->speed;
        tracker->changed_at = time;
    }
    tracker->speed = new_speed;
}

asd_window_speed asd_speed_tracker_end_window(asd_speed_tracker *tracker, double end,
                                              bool is_overlapping) {
    asd_speed_interval speeds = tracker->earlier_speeds;
    if (tracker->changed_at < end - RUN_TIME_TOLERANCE_SECONDS) {
        speeds = join_intervals(speeds, tracker->speed);
    }
    if (is_overlapping) speeds = join_intervals(speeds, tracker->last_window_speeds);
    bool is_change_later = tracker->changed_at > end + RUN_TIME_TOLERANCE_SECONDS;
    tracker->earlier_speeds = is_change_later ? tracker->previous_speed : EMPTY;
    tracker->last_window_speeds = speeds;
    tracker->window_start = end;
    if (!isfinite(speeds.high - speeds.low)) return (asd_window_speed){0};
    return (asd_window_speed){true, (speeds.low + speeds.high) / 2, speeds.high - speeds.low};
}
