#include "path_check.h"

#include <math.h>
#include <time.h>

enum { VARIANT_COUNT = PATH_CHECK_STEPS + 1 };

typedef struct {
    asd_output expected[2];
    bool differs;
    double difference; /* The first that exceeds the tolerance. */
} comparison;

static void compare_outputs(void *context, const asd_window_job *job, asd_floats score,
                            asd_floats details) {
    comparison *state = context;
    const asd_floats actual[] = {score, details};
    for (size_t output = 0; output < ARRAY_LENGTH(actual); output++) {
        size_t width = actual[output].count;
        const float *expected = state->expected[output].floats.values + job->clip_index * width;
        for (size_t i = 0; i < width && !state->differs; i++) {
            if (actual[output].values[i] == expected[i]) continue; /* Equal infinities too. */
            state->difference = fabs((double)actual[output].values[i] - expected[i]);
            state->differs = !isfinite(state->difference) ||
                             state->difference > PATH_TOLERANCE * (1 + fabsf(expected[i]));
        }
    }
}

/* Derives a window and a reference from the probe and machine 0. Returns the reference's index. */
static size_t write_variant(const asd_model *model, size_t variant, float *window,
                            float *reference) {
    const asd_floats loop = model->probe.loop;
    uint32_t random_state = 1;
    for (size_t i = 0; i < (size_t)model->window_samples; i++) {
        random_state = random_state * 1664525 + 1013904223;
        float noise = (float)(random_state >> 8) / (1 << 23) - 1;
        window[i] =
            loop.values[i % loop.count] / (float)(variant + 1) + 0.02F * (float)variant * noise;
    }
    for (size_t i = 0; i < model->references[0].count; i++) {
        reference[i] = model->references[0].values[i] + (float)(variant % 2);
    }
    return variant % 2 ? model->machine_count : 0;
}

/* Inputs differ between neighbouring rows and between steps, since a faulty binding or replay
 * returns a stale or misplaced output with no error. */
static asd_edge_code check_step(const asd_launcher *launcher, const asd_session *session,
                                size_t step, float *audio, float *references, comparison *state) {
    asd_staging *staging = launcher->staging;
    size_t row_count = launcher->batch_size;
    for (size_t row = 0; row < row_count; row++) {
        float *window = audio + row * staging->window_samples;
        float *reference = references + row * staging->reference_width;
        size_t machine_index =
            write_variant(session->model, (step + row) % VARIANT_COUNT, window, reference);
        asd_window_job job = {.reference.machine_index = machine_index, .clip_index = row};
        size_t speed_column = machine_index ? 0 : asd_get_speed_column(session->model, 0);
        if (speed_column) {
            float *columns = reference + speed_column;
            asd_to_window_speed((columns[SPEED_MIN] + columns[SPEED_MAX]) / 2,
                                &job.reference.speed);
            asd_write_speed_inputs(job.reference.speed, columns);
        }
        TRY(asd_staging_add_row(staging, window, reference, speed_column, &job));
    }
    /* At the same batch size, since the size selects kernels that round differently. */
    TRY(asd_session_run(session, audio, references, row_count, state->expected));
    if (state->expected[0].floats.count != row_count ||
        state->expected[1].floats.count != row_count * staging->detail_count) {
        return asd_fail(ASD_EDGE_ERROR_MODEL, "the graph's outputs do not have %zu rows",
                        row_count);
    }
    TRY(asd_launch(launcher));
    return asd_staging_end_batch(staging);
}

static asd_edge_code check_launcher(const asd_launcher *launcher, const asd_session *session) {
    asd_staging *staging = launcher->staging;
    float *audio = calloc(launcher->batch_size, staging->window_samples * sizeof *audio);
    float *references = calloc(launcher->batch_size, staging->reference_width * sizeof *references);
    asd_edge_code code = audio && references ? ASD_EDGE_OK : asd_fail_out_of_memory();
    for (size_t step = 0; !code && step < PATH_CHECK_STEPS; step++) {
        comparison state = {.expected = {{.name = "score"}, {.name = "details"}}};
        staging->handler = (asd_output_handler){compare_outputs, &state};
        code = check_step(launcher, session, step, audio, references, &state);
        code = asd_staging_end_run(staging, code);
        asd_outputs_release(session, state.expected);
        if (!code && state.differs) {
            code = asd_fail(ASD_EDGE_ERROR_ENGINE, "its results differ from a plain run's by %.3g",
                            state.difference);
        }
    }
    free(audio);
    free(references);
    return code;
}

static double get_monotonic_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

asd_edge_code asd_check_and_time(const asd_launcher *launcher, const asd_session *session,
                                 double *seconds) {
    TRY(check_launcher(launcher, session));
    *seconds = INFINITY;
    for (int run = 0; run < PATH_TIMED_RUNS; run++) {
        double start = get_monotonic_seconds();
        TRY(asd_launch(launcher));
        TRY(asd_cuda_synchronize(launcher->staging->stream));
        *seconds = fmin(*seconds, get_monotonic_seconds() - start);
    }
    return ASD_EDGE_OK;
}
