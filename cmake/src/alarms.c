#include "alarms.h"

#include <math.h>

#include "run_locator.h"
#include "shared_constants.h"

/* The name at index i is that of the event bit 1 << i. */
static const char *const EVENT_NAMES[] = {
    "warning_raised",        "warning_cleared",        "alarm_raised",   "alarm_cleared",
    "sensor_trouble_raised", "sensor_trouble_cleared", "unheard_raised", "unheard_cleared",
    "unjudged_raised",       "unjudged_cleared"};

const char *asd_edge_event_name(unsigned event) {
    for (size_t i = 0; i < ARRAY_LENGTH(EVENT_NAMES); i++) {
        if (event == 1U << i) return EVENT_NAMES[i];
    }
    return NULL;
}

static double clamp(double value, double min_value, double max_value) {
    return fmax(min_value, fmin(value, max_value));
}

void asd_alarms_clear(asd_alarms *alarms) {
    asd_alarm_state *state = &alarms->state;
    state->alarm = state->is_recurring = false;
    state->evidence = state->calm = 0;
    state->recurrence_seconds = state->recurrence_recovery_seconds = 0;
    alarms->deferred_window.seconds = 0;
}

/* Returns the seconds that one second of `window` adds to `evidence`. */
static double compute_weight(asd_scored_window window) {
    double suspect_score =
        fmax(window.threshold - SUSPECT_MARGIN, fmin(MIN_SUSPECT_SCORE, window.threshold));
    return clamp((window.score - suspect_score) * WEIGHT_PER_SCORE, -DECAY_RATE, 1);
}

static void accumulate_recurrence(asd_alarms *alarms, bool is_anomalous, double weight,
                                  double seconds) {
    asd_alarm_state *state = &alarms->state;
    if (is_anomalous && !state->alarm) { /* So a fault that never pauses is not recurring. */
        double warning_seconds = WARNING_FRACTION * alarms->raise_seconds;
        double min_pause_seconds = alarms->clear_seconds / RECURRENCE_PAUSE_DIVISOR;
        if (state->recurrence_recovery_seconds >= min_pause_seconds) {
            state->is_recurring |= state->warning || state->recurrence_seconds >= warning_seconds;
        }
        /* An isolated false positive does not count. */
        if (state->evidence > 0 && state->calm <= 0) state->recurrence_seconds += seconds;
    }
    double recovery_weight = is_anomalous ? -1 / DECAY_RATE : 1 - fmax(weight, 0);
    double recovery_seconds =
        fmax(0, state->recurrence_recovery_seconds + recovery_weight * seconds);
    if (recovery_seconds >= RECURRENCE_CLEAR_FACTOR * alarms->clear_seconds) {
        state->is_recurring = false;
        state->recurrence_seconds = 0;
    }
    state->recurrence_recovery_seconds = state->recurrence_seconds > 0 ? recovery_seconds : 0;
}

static void accumulate_score(asd_alarms *alarms, asd_scored_window window) {
    asd_alarm_state *state = &alarms->state;
    state->unjudged = false;
    alarms->unjudged_seconds = 0;
    alarms->has_verdict_since_event = true;
    double weight = compute_weight(window), seconds = window.seconds;
    bool is_anomalous = window.score > window.threshold;
    accumulate_recurrence(alarms, is_anomalous, weight, seconds);
    state->evidence = clamp(state->evidence + weight * seconds, 0, alarms->raise_seconds);
    double recovery_weight = is_anomalous ? -CLEAR_PENALTY : 1 - 2 * fmax(weight, 0);
    state->calm = clamp(state->calm + recovery_weight * seconds, 0, alarms->clear_seconds);

    if (state->recurrence_seconds >= RECURRENCE_RAISE_FACTOR * alarms->raise_seconds) {
        state->warning = state->alarm = state->is_recurring = true;
    }
    bool has_recovered =
        state->calm >= alarms->clear_seconds || !(state->evidence > 0 || state->alarm);
    if (has_recovered && !(state->alarm && state->is_recurring)) {
        state->warning = state->alarm = false;
        state->evidence = state->calm = 0;
    }
    if (state->evidence >= WARNING_FRACTION * alarms->raise_seconds) state->warning = true;
    if (state->evidence >= alarms->raise_seconds) state->alarm = true;
}

/* A window that may hold a start or a stop is dropped after a stop. Otherwise it is deferred, and
 * is dropped if the next window has no score. */
static void apply_score(asd_alarms *alarms, asd_scored_window window, const float *samples,
                        size_t sample_count) {
    if (alarms->deferred_window.seconds > 0) accumulate_score(alarms, alarms->deferred_window);
    alarms->deferred_window.seconds = 0;
    if (compute_weight(window) <= 0 || !samples || asd_has_steady_level(samples, sample_count)) {
        accumulate_score(alarms, window);
    } else if (!alarms->may_be_stopped) {
        alarms->deferred_window = window;
    }
}

/* Adds `delta_seconds` to `seconds`. The condition becomes active when the sum reaches
 * DEBOUNCE_SECONDS, and inactive when it returns to 0. */
static void debounce_condition(double *seconds, bool *is_active, double delta_seconds) {
    double sum = *seconds + delta_seconds;
    *is_active = *is_active ? sum > 0 : sum >= DEBOUNCE_SECONDS;
    *seconds = clamp(sum, 0, DEBOUNCE_SECONDS);
}

static unsigned get_transition_event(bool was_active, bool is_active, unsigned raised_event,
                                     unsigned cleared_event) {
    if (was_active == is_active) return 0;
    return is_active ? raised_event : cleared_event;
}

/* An error and a stalled source count as sensor faults. */
static bool has_sensor_fault(asd_edge_status status) {
    switch (status) {
        case ASD_EDGE_STATUS_NORMAL:
        case ASD_EDGE_STATUS_ANOMALOUS:
        case ASD_EDGE_STATUS_UNHEARD:
        case ASD_EDGE_STATUS_OFF:
        case ASD_EDGE_STATUS_STARTING:
        case ASD_EDGE_STATUS_SPEED_UNKNOWN:
        case ASD_EDGE_STATUS_SPEED_OUT_OF_RANGE:
        case ASD_EDGE_STATUS_SPEED_CHANGING:
            return false;
        default:
            return true;
    }
}

static void debounce_status(asd_alarm_state *state, asd_edge_status status, double seconds) {
    bool is_unheard = status == ASD_EDGE_STATUS_UNHEARD, is_sensor_fault = has_sensor_fault(status);
    debounce_condition(&state->sensor_trouble_seconds, &state->sensor_trouble,
                       is_sensor_fault ? seconds : -seconds);
    if (!is_sensor_fault) {
        debounce_condition(&state->unheard_seconds, &state->unheard,
                           is_unheard ? seconds : -seconds);
    }
}

unsigned asd_alarms_update(asd_alarms *alarms, const asd_edge_result *result, double seconds,
                           const float *samples, size_t sample_count) {
    asd_alarm_state *state = &alarms->state, previous = *state;
    asd_edge_status status = result->status;
    if (status != ASD_EDGE_STATUS_OFF) alarms->unjudged_seconds += seconds;
    /* A machine fault can be loud enough to clip, so clipped windows count, with an infinite
     * score. A sensor fault has a finite score if its defect was concealed. */
    bool is_concealed = isfinite(result->score) && has_sensor_fault(status);
    if (is_concealed || status == ASD_EDGE_STATUS_NORMAL || status == ASD_EDGE_STATUS_ANOMALOUS ||
        status == ASD_EDGE_STATUS_CLIPPED) {
        asd_scored_window window = {result->score, result->threshold, seconds};
        apply_score(alarms, window, samples, sample_count);
        alarms->may_be_stopped = false;
    } else {
        alarms->deferred_window.seconds = 0;
        alarms->may_be_stopped = status != ASD_EDGE_STATUS_STARTING;
    }
    if (status != ASD_EDGE_STATUS_OFF && status != ASD_EDGE_STATUS_STARTING) {
        debounce_status(state, status, seconds);
    }
    /* The event of either condition gives the reason, but only until the next verdict. */
    if (!(state->sensor_trouble || state->unheard)) {
        alarms->has_verdict_since_event = false;
    } else if (!alarms->has_verdict_since_event) {
        alarms->unjudged_seconds = 0;
    }
    state->unjudged |= alarms->unjudged_seconds >= alarms->grace_seconds + UNJUDGED_SECONDS;
    return get_transition_event(previous.warning, state->warning, ASD_EDGE_WARNING_RAISED,
                                ASD_EDGE_WARNING_CLEARED) |
           get_transition_event(previous.alarm, state->alarm, ASD_EDGE_ALARM_RAISED,
                                ASD_EDGE_ALARM_CLEARED) |
           get_transition_event(previous.sensor_trouble, state->sensor_trouble,
                                ASD_EDGE_SENSOR_TROUBLE_RAISED, ASD_EDGE_SENSOR_TROUBLE_CLEARED) |
           get_transition_event(previous.unheard, state->unheard, ASD_EDGE_UNHEARD_RAISED,
                                ASD_EDGE_UNHEARD_CLEARED) |
           get_transition_event(previous.unjudged, state->unjudged, ASD_EDGE_UNJUDGED_RAISED,
                                ASD_EDGE_UNJUDGED_CLEARED);
}
