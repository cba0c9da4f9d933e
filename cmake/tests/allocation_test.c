/* A running stream starts no thread. Neither it nor a repeated scoring call allocates anything. */
#include <asd_edge/stream.h>
#include <dirent.h>

#include "check.h"

enum { CHANNELS = 2, MAX_FRAMES = 480 };

/* The linker redirects the calls of libasd_edge here, but not those of ONNX Runtime or libsoxr. */
static size_t allocation_count;
#define COUNT_ALLOCATIONS(type, name, parameters, arguments) \
    type __real_##name parameters;                           \
    type __wrap_##name parameters {                          \
        allocation_count++;                                  \
        return __real_##name arguments;                      \
    }
COUNT_ALLOCATIONS(void *, malloc, (size_t size), (size))
COUNT_ALLOCATIONS(void *, calloc, (size_t count, size_t size), (count, size))
COUNT_ALLOCATIONS(void *, realloc, (void *old, size_t size), (old, size))
COUNT_ALLOCATIONS(char *, strndup, (const char *text, size_t size), (text, size))

static size_t count_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    CHECK(tasks);
    size_t count = 0;
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

static size_t thread_count, reading_count;

static void on_reading(const asd_edge_reading *reading, void *context) {
    (void)reading, (void)context;
    CHECK(count_threads() == thread_count);
    reading_count++;
}

static void feed_until(asd_edge_stream *stream, size_t target_count) {
    while (reading_count < target_count) {
        int16_t int16_samples[CHANNELS * MAX_FRAMES];
        float float_samples[CHANNELS * MAX_FRAMES];
        for (size_t i = 0; i < CHANNELS * MAX_FRAMES; i++) {
            int16_samples[i] = (int16_t)(rand() % 4000 - 2000);
            float_samples[i] = (float)int16_samples[i] / 32768;
        }
        size_t frames = (size_t)rand() % MAX_FRAMES;
        CHECK(!asd_edge_stream_feed_int16(stream, int16_samples, frames, on_reading, NULL));
        CHECK(!asd_edge_stream_feed_float(stream, float_samples, frames, on_reading, NULL));
    }
}

static void test_stream_allocates_only_on_creation(const asd_edge_scorer *scorer, int sample_rate) {
    asd_edge_stream_options options = asd_edge_default_stream_options();
    options.channels = CHANNELS;
    asd_edge_stream *stream;
    allocation_count = reading_count = 0;
    const char *id = asd_edge_get_info(scorer)->machine_ids[0];
    CHECK(!asd_edge_stream_create(scorer, id, sample_rate, &options, &stream));
    CHECK(allocation_count > 0); /* Shows that allocations are counted. */

    allocation_count = 0;
    asd_edge_alarm_state state;
    CHECK(!asd_edge_stream_set_speed(stream, 1000));
    feed_until(stream, 1);
    CHECK(!asd_edge_stream_set_running(stream, false) &&
          !asd_edge_stream_set_running(stream, true));
    CHECK(!asd_edge_stream_save(stream, &state) && !asd_edge_stream_restore(stream, &state));
    CHECK(!asd_edge_stream_use(stream, scorer) && !asd_edge_stream_clear_alarm(stream));
    CHECK(!asd_edge_stream_finish(stream, on_reading, NULL));
    CHECK(!asd_edge_stream_stalled(stream, on_reading, NULL));
    feed_until(stream, reading_count + 1);
    CHECK(allocation_count == 0 && count_threads() == thread_count);
    asd_edge_stream_destroy(stream);
}

static void test_clips_reuse_their_buffer(const asd_edge_scorer *scorer) {
    const asd_edge_info *info = asd_edge_get_info(scorer);
    int16_t *samples = calloc(info->window_frames, sizeof *samples);
    asd_edge_clip_int16 clip = {
        info->machine_ids[0], samples, info->window_frames, 1, info->sample_rate, true, 1000};
    asd_edge_batch_result results[2];
    CHECK(!asd_edge_score_batch_int16(scorer, &clip, 1, results));
    allocation_count = 0;
    CHECK(!asd_edge_score_batch_int16(scorer, (asd_edge_clip_int16[]){clip, clip}, 2, results));
    CHECK(!asd_edge_score_int16(scorer, clip.machine_id, samples, clip.frames, 1, clip.sample_rate,
                                &results[0].result));
    CHECK(allocation_count == 0);
    free(samples);
}

int main(int argc, char **argv) {
    asd_edge_options options = asd_edge_default_options();
    options.engine = "cpu";
    asd_edge_scorer *scorer;
    CHECK(!asd_edge_create(argv[argc - 1], &options, &scorer));
    thread_count = count_threads();
    test_stream_allocates_only_on_creation(scorer, asd_edge_get_info(scorer)->sample_rate);
    test_stream_allocates_only_on_creation(scorer, 44100);
    test_clips_reuse_their_buffer(scorer);
    asd_edge_destroy(scorer);
}
