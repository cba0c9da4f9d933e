/* asd-edge for firmware: scores audio with a model from `asd-edge learn` or `export`. For live
 * audio and alarms, see stream.h.
 *
 * Ownership  asd_edge_create and asd_edge_destroy come in pairs. No pointer passed in is kept.
 *            A string returned by a scorer is valid until that scorer is destroyed.
 * Errors     A call that can fail returns a code, and asd_edge_last_error has the message.
 *            Nothing prints, exits or throws.
 * Threads    Any thread may make any call at any time, and several may score with one scorer at
 *            once. Only asd_edge_destroy needs all other use of its scorer to have ended.
 *            On a GPU, the calls of one scorer are serialised.
 * Forks      A forked child may score with and destroy an inherited CPU scorer. CUDA does not work
 *            in a child of a process that used it, so there a GPU scorer can only be destroyed.
 * Variables  Where they are unset, asd_edge_create sets ORT_DISABLE_TELEMETRY=1, and
 *            NVIDIA_TF32_OVERRIDE=0 for a GPU that needs it. setenv is not thread-safe, so create
 *            the first scorer before other threads use the environment, or set both beforehand.
 */
#ifndef ASD_EDGE_H
#define ASD_EDGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct asd_edge_scorer asd_edge_scorer;

typedef enum asd_edge_code {
    ASD_EDGE_OK = 0,
    ASD_EDGE_ERROR_ARGUMENT, /* A null pointer, an option out of range, an unknown machine. */
    ASD_EDGE_ERROR_MODEL,    /* A file that is not a usable model. */
    ASD_EDGE_ERROR_ENGINE,   /* An engine that is missing, fails or gives wrong results. */
    ASD_EDGE_ERROR_AUDIO,    /* Samples that cannot be scored. */
    ASD_EDGE_ERROR_MEMORY
} asd_edge_code;

typedef enum asd_edge_status {
    ASD_EDGE_STATUS_ERROR = 0, /* So that a zeroed result does not read as normal. */
    ASD_EDGE_STATUS_NORMAL,
    ASD_EDGE_STATUS_ANOMALOUS,
    /* Sensor faults. The window has no score. */
    ASD_EDGE_STATUS_NARROWBAND,
    ASD_EDGE_STATUS_CLIPPED,
    ASD_EDGE_STATUS_CONSTANT,
    ASD_EDGE_STATUS_SILENT,
    ASD_EDGE_STATUS_STUCK,
    /* The sensor works, but the machine is not detected. The window has no score. */
    ASD_EDGE_STATUS_UNHEARD,
    /* Only a stream returns these. The window has no score. */
    ASD_EDGE_STATUS_OFF,
    ASD_EDGE_STATUS_STARTING,
    ASD_EDGE_STATUS_STALLED,
    /* More sensor faults: defects in transmission that explain a high score. */
    ASD_EDGE_STATUS_DROPOUT,
    ASD_EDGE_STATUS_LOSSY,
    ASD_EDGE_STATUS_BAD_FORMAT,
    /* The machine was learnt with speeds, and its speed allows no score. The sensor works. */
    ASD_EDGE_STATUS_SPEED_UNKNOWN,
    ASD_EDGE_STATUS_SPEED_OUT_OF_RANGE,
    ASD_EDGE_STATUS_SPEED_CHANGING
} asd_edge_status;

/* Start from asd_edge_default_options(). */
typedef struct asd_edge_options {
    const char *engine;      /* "trt", "cuda" or "cpu", with no fallback, or "auto". */
    int threads;             /* CPU threads per call. 0 chooses by the model's GMAC. */
    int channel;             /* The index of the channel to score. -1 is the model's. */
    int device;              /* The index of the GPU. */
    const char *cache_dir;   /* For TensorRT engines. NULL is the user's cache directory. */
    const char *onnxruntime; /* The path of libonnxruntime.so. NULL searches for it. */
} asd_edge_options;

/* For the trt and cuda engines. Start from asd_edge_default_gpu_options(). */
typedef struct asd_edge_gpu_options {
    int max_batch;  /* Windows per launch: 1 to 256, and 16 by default. */
    int cuda_graph; /* 0 disables CUDA graphs, which are on by default. */
} asd_edge_gpu_options;

typedef struct asd_edge_info {
    const char *machine_type;
    const char *const *machine_ids;
    size_t machine_count;
    int sample_rate;
    size_t window_frames;     /* A clip may be up to 5% shorter. */
    const char *engine;       /* The engine in use: "trt", "cuda" or "cpu". */
    const char *engine_notes; /* With a GPU, why "auto" skipped each faster engine. */
    const char *onnxruntime_version;
} asd_edge_info;

/* A verdict is the status ASD_EDGE_STATUS_NORMAL or ASD_EDGE_STATUS_ANOMALOUS. */
typedef struct asd_edge_result {
    asd_edge_status status;
    float score; /* Higher is more anomalous, and 0 is typical. Infinite without a verdict. */
    float threshold;
    float distance;         /* The detector's raw distance. NaN without a verdict. */
    float level_db;         /* RMS level relative to full scale. */
    double start;           /* Seconds into the clip at which its worst window begins. */
    const char *machine_id; /* As stored in the model. NULL after an error. */
    const char *message;    /* Why there is no verdict, a defect of an anomalous window, or NULL. */
} asd_edge_result;

/* One clip of a batch. The members are the arguments of asd_edge_score_int16_with_speed. */
typedef struct asd_edge_clip_int16 {
    const char *machine_id;
    const int16_t *samples;
    size_t frames;
    int channels;
    int sample_rate;
    bool has_speed; /* If false, `speed` is not read. */
    double speed;
} asd_edge_clip_int16;

typedef struct asd_edge_clip_float {
    const char *machine_id;
    const float *samples;
    size_t frames;
    int channels;
    int sample_rate;
    bool has_speed;
    double speed;
} asd_edge_clip_float;

/* The outcome for one clip, equal to that of a call for that clip alone. */
typedef struct asd_edge_batch_result {
    asd_edge_result result;
    asd_edge_code code;
    char error[256]; /* The error message, truncated to fit. Empty if `code` is ASD_EDGE_OK. */
} asd_edge_batch_result;

/* The speeds at which a machine gets a verdict, in the unit that it was learnt with. */
typedef struct asd_edge_speed_range {
    bool has_speeds; /* False if the machine was learnt without speeds. Both limits are then 0. */
    double min_speed, max_speed;
} asd_edge_speed_range;

typedef struct asd_edge_execution_path {
    const char *name;            /* "CUDA graph", "IO binding" or "plain run". */
    const char *fallback_reason; /* Why the next faster path is not used, or NULL. */
} asd_edge_execution_path;

asd_edge_options asd_edge_default_options(void);
asd_edge_gpu_options asd_edge_default_gpu_options(void);

/* Loads a model and starts its engine. TensorRT's first start builds one, which can take minutes.
 * `options` may be NULL. On an error, *scorer is NULL. */
asd_edge_code asd_edge_create(const char *model_path, const asd_edge_options *options,
                              asd_edge_scorer **scorer);

/* As asd_edge_create, from the `size` bytes of a model file. They may be freed once this
 * returns. */
asd_edge_code asd_edge_create_from_memory(const void *model, size_t size,
                                          const asd_edge_options *options,
                                          asd_edge_scorer **scorer);

/* As the two calls above, with `gpu_options`. NULL selects the defaults. */
asd_edge_code asd_edge_create_with_gpu_options(const char *model_path,
                                               const asd_edge_options *options,
                                               const asd_edge_gpu_options *gpu_options,
                                               asd_edge_scorer **scorer);
asd_edge_code asd_edge_create_from_memory_with_gpu_options(const void *model, size_t size,
                                                           const asd_edge_options *options,
                                                           const asd_edge_gpu_options *gpu_options,
                                                           asd_edge_scorer **scorer);

/* Accepts NULL. */
void asd_edge_destroy(asd_edge_scorer *scorer);

/* Returns NULL if `scorer` is NULL. */
const asd_edge_info *asd_edge_get_info(const asd_edge_scorer *scorer);

/* `machine_id` may be NULL where the model has one machine. */
asd_edge_code asd_edge_get_speed_range(const asd_edge_scorer *scorer, const char *machine_id,
                                       asd_edge_speed_range *range);

/* Scores `frames` frames of `channels` interleaved samples, at the model's sample rate. A clip
 * lasts from one window to 60 s, and gets its worst window's result. Floats are in the unit of the
 * model's recordings, such as g. For PCM recordings, that is a full scale of 1.
 * `machine_id` may be NULL where the model has one machine.
 *
 * On an error, *result has the status ASD_EDGE_STATUS_ERROR and an infinite score. */
asd_edge_code asd_edge_score_int16(const asd_edge_scorer *scorer, const char *machine_id,
                                   const int16_t *samples, size_t frames, int channels,
                                   int sample_rate, asd_edge_result *result);
asd_edge_code asd_edge_score_float(const asd_edge_scorer *scorer, const char *machine_id,
                                   const float *samples, size_t frames, int channels,
                                   int sample_rate, asd_edge_result *result);

/* As the two calls above, for a clip at a constant `speed`, in the unit that the machine was learnt
 * with. NAN is an unknown speed, and a magnitude above 1,000,000 is an error. A machine that was
 * learnt with speeds gets no verdict without one, and any other machine ignores it. */
asd_edge_code asd_edge_score_int16_with_speed(const asd_edge_scorer *scorer, const char *machine_id,
                                              const int16_t *samples, size_t frames, int channels,
                                              int sample_rate, double speed,
                                              asd_edge_result *result);
asd_edge_code asd_edge_score_float_with_speed(const asd_edge_scorer *scorer, const char *machine_id,
                                              const float *samples, size_t frames, int channels,
                                              int sample_rate, double speed,
                                              asd_edge_result *result);

/* Scores any number of clips, which may differ in machine and length, into `clip_count` results.
 * A bad clip gets an error in its own result, the others are scored, and the call succeeds. If the
 * call fails, as when the engine does, every result holds that error. */
asd_edge_code asd_edge_score_batch_int16(const asd_edge_scorer *scorer,
                                         const asd_edge_clip_int16 *clips, size_t clip_count,
                                         asd_edge_batch_result *results);
asd_edge_code asd_edge_score_batch_float(const asd_edge_scorer *scorer,
                                         const asd_edge_clip_float *clips, size_t clip_count,
                                         asd_edge_batch_result *results);

/* Sets `path` to the execution path of a batch of min(`window_count`, `max_batch`) windows. On a
 * GPU, the first use of each power of two checks and times its paths, which can take seconds.
 * Calling this beforehand keeps that out of a scoring call. Creation does it for one window. */
asd_edge_code asd_edge_get_execution_path(const asd_edge_scorer *scorer, size_t window_count,
                                          asd_edge_execution_path *path);

/* Returns the calling thread's last error message, valid until its next call that can fail. */
const char *asd_edge_last_error(void);

/* Returns the name of `status` as in Python, such as "normal". */
const char *asd_edge_status_name(asd_edge_status status);

const char *asd_edge_version(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
