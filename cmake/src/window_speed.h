/* A machine's speed during a window, as in asd_edge/speeds.py. */
#pragma once

#include "bytes.h"

/* In the user's unit. A zeroed one is unknown. */
typedef struct {
    bool is_known;
    double value;  /* The middle of the speeds during the window. */
    double change; /* The highest of them minus the lowest. */
} asd_window_speed;

/* The columns of a reference from the metadata's `speed_column` on. The host writes the first
 * SPEED_INPUT_COUNT for each window. A stored SPEED_CHANGE below 0 marks a machine with speeds. */
enum { SPEED_VALUE, SPEED_CHANGE, SPEED_MIN, SPEED_MAX, SPEED_COLUMN_COUNT, SPEED_INPUT_COUNT = 2 };

/* Converts a constant `speed` from the caller, for which NaN is unknown. */
asd_edge_code asd_to_window_speed(double speed, asd_window_speed *window_speed);

void asd_write_speed_inputs(asd_window_speed speed, float inputs[SPEED_INPUT_COUNT]);
