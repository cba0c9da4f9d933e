/* Gives each window of a stream the speeds that were set while it was recorded, as in
 * asd_edge/gateway/speed_tracker.py. Times are seconds of audio. */
#pragma once

#include "window_speed.h"

typedef struct {
    double low, high;
} asd_speed_interval;

/* A resampler delays a window, so the last change may already belong to the next one. */
typedef struct {
    asd_speed_interval speed, previous_speed, earlier_speeds, last_window_speeds;
    double changed_at, window_start;
} asd_speed_tracker;

/* Returns the tracker of an unknown speed. */
asd_speed_tracker asd_speed_tracker_create(void);

/* Begins the next window at 0 s, at the current speed. */
void asd_speed_tracker_reset_time(asd_speed_tracker *tracker);

/* Records that the speed is `speed` from `time` on. */
void asd_speed_tracker_set_speed(asd_speed_tracker *tracker, asd_window_speed speed, double time);

/* Returns the speed of the window that ends at `end`. It is unknown if that of any part is. */
asd_window_speed asd_speed_tracker_end_window(asd_speed_tracker *tracker, double end,
                                              bool is_overlapping);
