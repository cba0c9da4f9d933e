#include "window_speed.h"

#include <math.h>

#include "shared_constants.h"

asd_edge_code asd_to_window_speed(double speed, asd_window_speed *window_speed) {
    *window_speed = (asd_window_speed){0};
    if (isnan(speed)) return ASD_EDGE_OK;
    TRY(asd_check_range("speed", speed, -MAX_SPEED, MAX_SPEED));
    *window_speed = (asd_window_speed){.is_known = true, .value = speed};
    return ASD_EDGE_OK;
}

void asd_write_speed_inputs(asd_window_speed speed, float inputs[SPEED_INPUT_COUNT]) {
    inputs[SPEED_VALUE] = (float)speed.value;
    inputs[SPEED_CHANGE] = speed.is_known ? (float)speed.change : -1;
}
