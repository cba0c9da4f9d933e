/* The public calls that create and describe a scorer. Only its runner changes after creation. */
#include "scorer.h"

#include <math.h>
#include <strings.h>

#include "diagnosis.h"

const char *asd_edge_version(void) { return ASD_EDGE_VERSION; }

asd_edge_options asd_edge_default_options(void) {
    return (asd_edge_options){.engine = "auto", .channel = -1};
}

asd_edge_gpu_options asd_edge_default_gpu_options(void) {
    return (asd_edge_gpu_options){.max_batch = DEFAULT_MAX_BATCH, .cuda_graph = 1};
}

/* Reads the model from `path`, or from `content` if `path` is NULL. */
static asd_edge_code load_scorer(asd_edge_scorer *scorer, const char *path, asd_bytes content,
                                 asd_edge_options options, asd_edge_gpu_options gpu_options) {
    asd_model *model = &scorer->model;
    TRY(asd_check_range("threads", options.threads, 0, MAX_THREADS));
    TRY(asd_check_range("channel", options.channel, -1, MAX_CHANNELS - 1));
    TRY(asd_check_range("device", options.device, 0, INT32_MAX));
    TRY(asd_check_range("max_batch", gpu_options.max_batch, 1, MAX_ENGINE_BATCH));
    asd_edge_code code = path ? asd_model_read(path, model) : asd_model_decode(content, model);
    if (code && !path) {
        asd_fail(code, "cannot use these %zu bytes as a model: %s", content.size,
                 asd_edge_last_error());
    }
    TRY(code);
    TRY(asd_runtime_open(options.onnxruntime, &scorer->runtime));
    scorer->engine.session = (asd_session){.runtime = &scorer->runtime, .model = model};
    TRY(asd_engine_open(&scorer->engine, &options, gpu_options.max_batch));
    TRY(asd_create_runner(&scorer->engine.session, gpu_options, &scorer->runner));
    scorer->channel = options.channel < 0 ? model->channel : options.channel;
    scorer->info = (asd_edge_info){
        .machine_type = model->machine_type,
        .machine_ids = (const char *const *)model->machine_ids,
        .machine_count = model->machine_count,
        .sample_rate = model->sample_rate,
        .window_frames = (size_t)model->window_samples,
        .engine = scorer->engine.name,
        .engine_notes = scorer->engine.notes,
        .onnxruntime_version = scorer->runtime.version,
    };
    return asd_measure_noise_levels(scorer);
}

static asd_edge_code create_scorer(const char *path, asd_bytes content,
                                   const asd_edge_options *options,
                                   const asd_edge_gpu_options *gpu_options,
                                   asd_edge_scorer **scorer) {
    if (scorer) *scorer = NULL;
    if (!(path || content.data) || !scorer) return BAD_ARGUMENT("the model or scorer is NULL");
    asd_edge_scorer *created = calloc(1, sizeof *created);
    if (!created) return asd_fail_out_of_memory();
    asd_edge_code code =
        load_scorer(created, path, content, options ? *options : asd_edge_default_options(),
                    gpu_options ? *gpu_options : asd_edge_default_gpu_options());
    if (code) {
        asd_edge_destroy(created);
    } else {
        *scorer = created;
    }
    return code;
}

asd_edge_code asd_edge_create(const char *model_path, const asd_edge_options *options,
                              asd_edge_scorer **scorer) {
    return create_scorer(model_path, (asd_bytes){0}, options, NULL, scorer);
}

asd_edge_code asd_edge_create_from_memory(const void *model, size_t size,
                                          const asd_edge_options *options,
                                          asd_edge_scorer **scorer) {
    return create_scorer(NULL, (asd_bytes){model, size}, options, NULL, scorer);
}

asd_edge_code asd_edge_create_with_gpu_options(const char *model_path,
                                               const asd_edge_options *options,
                                               const asd_edge_gpu_options *gpu_options,
                                               asd_edge_scorer **scorer) {
    return create_scorer(model_path, (asd_bytes){0}, options, gpu_options, scorer);
}

asd_edge_code asd_edge_create_from_memory_with_gpu_options(const void *model, size_t size,
                                                           const asd_edge_options *options,
                                                           const asd_edge_gpu_options *gpu_options,
                                                           asd_edge_scorer **scorer) {
    return create_scorer(NULL, (asd_bytes){model, size}, options, gpu_options, scorer);
}

void asd_edge_destroy(asd_edge_scorer *scorer) {
    if (!scorer) return;
    bool is_inherited = asd_is_inherited(scorer->runner);
    asd_destroy_runner(scorer->runner);
    if (!is_inherited) {
        asd_session_stop(&scorer->engine.session);
        asd_runtime_close(&scorer->runtime);
    }
    asd_model_release(&scorer->model);
    free(scorer);
}

const asd_edge_info *asd_edge_get_info(const asd_edge_scorer *scorer) {
    return scorer ? &scorer->info : NULL;
}

asd_edge_code asd_edge_get_speed_range(const asd_edge_scorer *scorer, const char *machine_id,
                                       asd_edge_speed_range *range) {
    if (!scorer || !range) return BAD_ARGUMENT("scorer or range is NULL");
    *range = (asd_edge_speed_range){0};
    size_t machine_index = 0;
    TRY(asd_find_machine(&scorer->model, machine_id, &machine_index));
    size_t speed_column = asd_get_speed_column(&scorer->model, machine_index);
    const float *columns = scorer->model.references[machine_index].values + speed_column;
    if (speed_column) *range = (asd_edge_speed_range){true, columns[SPEED_MIN], columns[SPEED_MAX]};
    return ASD_EDGE_OK;
}

asd_edge_code asd_edge_get_execution_path(const asd_edge_scorer *scorer, size_t window_count,
                                          asd_edge_execution_path *path) {
    if (!scorer || !path) return BAD_ARGUMENT("scorer or path is NULL");
    if (!window_count) return BAD_ARGUMENT("window_count must be at least 1, not 0");
    return asd_get_execution_path(scorer->runner, window_count, path);
}

asd_edge_code asd_find_machine(const asd_model *model, const char *id, size_t *machine_index) {
    size_t match_count = 0;
    for (size_t i = 0; i < model->machine_count; i++) {
        if (id && strcasecmp(id, model->machine_ids[i])) continue;
        *machine_index = i;
        match_count++;
        if (id && !strcmp(id, model->machine_ids[i])) return ASD_EDGE_OK;
    }
    if (match_count == 1) return ASD_EDGE_OK;
    char known_ids[MESSAGE_SIZE] = "";
    for (size_t i = 0; i < model->machine_count; i++) {
        asd_append_text(known_ids, "%s%s", i ? ", " : "", model->machine_ids[i]);
    }
    return id ? BAD_ARGUMENT("unknown machine ID '%s'; known: %s", id, known_ids)
              : BAD_ARGUMENT("name the machine ID; the model has %s", known_ids);
}

asd_edge_result asd_init_result(const asd_model *model, size_t machine_index, double start) {
    return (asd_edge_result){.score = INFINITY,
                             .threshold = model->references[machine_index].values[THRESHOLD_INDEX],
                             .distance = NAN,
                             .level_db = NAN,
                             .start = start,
                             .machine_id = model->machine_ids[machine_index]};
}
