#include "model.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "onnx_container.h"
#include "window_speed.h"

#define KEY_PREFIX "asd_edge."
#define MODEL_ERROR(...) asd_fail(ASD_EDGE_ERROR_MODEL, __VA_ARGS__)

/* Returns the value of the metadata entry `name`, or an empty view. If the key is duplicated, the
 * last entry wins, as in Python. */
static asd_bytes find_entry(asd_bytes file, const char *name) {
    asd_bytes key, value, last_value = {0};
    while (asd_onnx_read_next_entry(&file, &key, &value)) {
        if (asd_bytes_strip_prefix(&key, KEY_PREFIX) && asd_bytes_equal(key, name)) {
            last_value = value;
        }
    }
    return last_value;
}

static asd_edge_code read_number(asd_bytes file, const char *name, double min_value,
                                 double max_value, double *number) {
    asd_bytes value = find_entry(file, name);
    char text[32] = "", *end;
    if (value.size && value.size < sizeof text) memcpy(text, value.data, value.size);
    /* The application may have set a locale with a decimal comma. */
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!c_locale) return asd_fail_out_of_memory();
    *number = strtod_l(text, &end, c_locale);
    freelocale(c_locale);
    if (end != text && !*end && *number >= min_value && *number <= max_value) return ASD_EDGE_OK;
    return MODEL_ERROR("%s must be a number from %.0f to %.0f, not '%s'", name, min_value,
                       max_value, text);
}

static asd_edge_code read_integer(asd_bytes file, const char *name, int min_value, int max_value,
                                  int *integer) {
    double number = 0;
    TRY(read_number(file, name, min_value, max_value, &number));
    *integer = (int)number;
    return *integer == number ? ASD_EDGE_OK
                              : MODEL_ERROR("%s must be an integer, not %.10g", name, number);
}

static asd_edge_code copy_name(asd_bytes text, char **name) {
    size_t character_count = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < ' ' || text.data[i] == 0x7F) {
            return MODEL_ERROR("a name contains the byte 0x%02X, which is not printable",
                               text.data[i]);
        }
        character_count += (text.data[i] & 0xC0) != 0x80; /* Not a continuation byte of UTF-8. */
    }
    if (!character_count || character_count > MAX_NAME_LENGTH) {
        return MODEL_ERROR("a name must have 1 to %d characters, not %zu", MAX_NAME_LENGTH,
                           character_count);
    }
    *name = strndup((const char *)text.data, text.size);
    return *name ? ASD_EDGE_OK : asd_fail_out_of_memory();
}

static asd_edge_code add_machine(asd_model *model, asd_bytes id, asd_bytes base64) {
    size_t index = 0;
    while (index < model->machine_count && !asd_bytes_equal(id, model->machine_ids[index])) index++;
    if (index < model->machine_count) {
        return MODEL_ERROR("reference.%s occurs twice", model->machine_ids[index]);
    }
    if (index == MAX_MACHINES) {
        return MODEL_ERROR("a model holds at most %d machines", MAX_MACHINES);
    }
    model->machine_count++;
    asd_floats *reference = &model->references[index];
    TRY(copy_name(id, &model->machine_ids[index]));
    TRY(asd_unpack_floats(base64, reference));
    if (reference->count == model->references[0].count) return ASD_EDGE_OK;
    return MODEL_ERROR("reference.%s has %zu values; expected %zu", model->machine_ids[index],
                       reference->count, model->references[0].count);
}

static bool has_integer_entry(asd_bytes file, const char *name, uint32_t expected) {
    char text[16];
    snprintf(text, sizeof text, "%lu", (unsigned long)expected);
    return asd_bytes_equal(find_entry(file, name), text);
}

static uint32_t compute_metadata_checksum(asd_bytes file) {
    uint32_t sum = 0;
    asd_bytes key, value;
    while (asd_onnx_read_next_entry(&file, &key, &value)) {
        if (asd_bytes_strip_prefix(&key, KEY_PREFIX) && !asd_bytes_equal(key, "metadata_crc32")) {
            sum += asd_compute_crc32(key) + asd_compute_crc32(value);
        }
    }
    return sum;
}

/* Whether `json` has `"key": "value"`. A substring search suffices for the fields that are read. */
static bool has_json_field(asd_bytes json, const char *key, const char *value) {
    char field[32];
    snprintf(field, sizeof field, "\"%s\": \"%s\"", key, value);
    return json.size && memmem(json.data, json.size, field, strlen(field));
}

static asd_edge_code read_array(asd_bytes file, const char *name, asd_floats *floats) {
    asd_edge_code code = asd_unpack_floats(find_entry(file, name), floats);
    return code ? asd_fail(code, "%s: %s", name, asd_edge_last_error()) : code;
}

/* Reads `profile_mean` from the JSON of a machine's history. It is a base64 string in format
 * version 1, and after that an object with such a string in `values`. */
static asd_edge_code read_profile(asd_bytes history, asd_floats *profile) {
    static const char KEY[] = "\"profile_mean\": ";
    const uint8_t *end = history.data + history.size;
    const uint8_t *key = history.size ? memmem(history.data, history.size, KEY, strlen(KEY)) : NULL;
    if (!key) return MODEL_ERROR("a history has no profile_mean");
    asd_bytes text = {key + strlen(KEY), (size_t)(end - key) - strlen(KEY)};
    while (text.size && !asd_bytes_strip_prefix(&text, "\"values\": \"") &&
           !(text.data == key + strlen(KEY) && asd_bytes_strip_prefix(&text, "\""))) {
        text = (asd_bytes){text.data + 1, text.size - 1};
    }
    const uint8_t *quote = memchr(text.data, '"', text.size);
    text.size = quote ? (size_t)(quote - text.data) : 0;
    return asd_unpack_floats(text, profile);
}

static asd_edge_code read_profiles(asd_bytes file, asd_model *model) {
    asd_bytes key, value;
    while (asd_onnx_read_next_entry(&file, &key, &value)) {
        if (!asd_bytes_strip_prefix(&key, KEY_PREFIX "history.")) continue;
        for (size_t i = 0; i < model->machine_count; i++) {
            if (asd_bytes_equal(key, model->machine_ids[i]) && !model->profiles[i].values) {
                TRY(read_profile(value, &model->profiles[i]));
            }
        }
    }
    return ASD_EDGE_OK;
}

static asd_edge_code read_metadata(asd_bytes file, asd_model *model) {
    TRY(copy_name(find_entry(file, "machine_type"), &model->machine_type));
    TRY(read_integer(file, "sample_rate", 1, MAX_SAMPLE_RATE, &model->sample_rate));
    TRY(read_integer(file, "min_sample_rate", 1, MAX_SAMPLE_RATE, &model->min_sample_rate));
    TRY(read_integer(file, "window_samples", 1, MAX_CLIP_SECONDS * model->sample_rate,
                     &model->window_samples));
    TRY(read_integer(file, "channel", 0, MAX_CHANNELS - 1, &model->channel));
    TRY(read_number(file, "gmac", 0, 1e9, &model->gmac));
    model->full_scale = 1;
    if (find_entry(file, "full_scale").data) {
        TRY(read_number(file, "full_scale", 0, 1e30, &model->full_scale));
    }
    model->flags_infrasound = has_json_field(find_entry(file, "calibration"), "method", "views");
    asd_bytes provenance = find_entry(file, "provenance");
    bool is_int8 = has_json_field(provenance, "precision", "int8");
    model->is_fp16_or_int8 = is_int8 || has_json_field(provenance, "precision", "fp16");
    model->is_unsigned_int8 = is_int8 && has_json_field(provenance, "target", "cpu");
    TRY(read_array(file, "band_hz", &model->band_hz));
    TRY(read_array(file, "probe_loop", &model->probe.loop));
    TRY(read_array(file, "probe_spectrum", &model->probe.spectrum));
    TRY(read_array(file, "probe_features", &model->probe.features));
    TRY(read_array(file, "probe_feature_tolerance", &model->probe.feature_tolerance));
    asd_bytes entire_file = file, key, value;
    while (asd_onnx_read_next_entry(&file, &key, &value)) {
        if (asd_bytes_strip_prefix(&key, KEY_PREFIX "reference.")) {
            TRY(add_machine(model, key, value));
        }
    }
    if (!model->machine_count) return MODEL_ERROR("it holds no machine");
    if (find_entry(entire_file, "speed_column").data) {
        int max_column = (int)model->references[0].count - SPEED_COLUMN_COUNT;
        TRY(read_integer(entire_file, "speed_column", 1, max_column, &model->speed_column));
    }
    if (has_integer_entry(entire_file, "metadata_crc32", compute_metadata_checksum(entire_file))) {
        return read_profiles(entire_file, model);
    }
    return MODEL_ERROR("the checksum differs");
}

static asd_edge_code check_size(uint64_t size) {
    if (size <= MAX_MODEL_BYTES) return ASD_EDGE_OK;
    return MODEL_ERROR("it has %" PRIu64 " bytes, and a model may have at most %d MiB", size,
                       MAX_MODEL_BYTES >> 20);
}

static asd_edge_code check_format(asd_bytes file) {
    if (find_entry(file, "frozen_version").data) {
        return MODEL_ERROR(
            "it is a frozen model, which `asd-edge freeze` wrote for a bare ONNX runtime or Triton "
            "(see docs/serving.md); give the model that it was frozen from");
    }
    asd_bytes version = find_entry(file, "format_version");
    if (!version.size) return MODEL_ERROR("it was not written by `asd-edge export`");
    /* The versions differ only in entries that scoring does not read. */
    for (uint32_t supported = 1; supported <= FORMAT_VERSION; supported++) {
        if (has_integer_entry(file, "format_version", supported)) return ASD_EDGE_OK;
    }
    return MODEL_ERROR(
        "it has format version %.*s, and this release reads versions 1 to %d; upgrade to a newer "
        "asd-edge",
        version.size < 20 ? (int)version.size : 20, (const char *)version.data, FORMAT_VERSION);
}

asd_edge_code asd_model_decode(asd_bytes file, asd_model *model) {
    asd_bytes graph;
    TRY(check_size(file.size));
    model->graph = malloc(file.size + 1);
    if (!model->graph) return asd_fail_out_of_memory();
    TRY(asd_onnx_strip_metadata(file, model->graph, &model->graph_size, &graph));

    TRY(check_format(file));
    TRY(asd_onnx_check_self_contained(file));
    if (!has_integer_entry(file, "graph_crc32", asd_compute_crc32(graph))) {
        return MODEL_ERROR("its graph is damaged, or was changed after export");
    }
    asd_edge_code code = read_metadata(file, model);
    return code ? asd_fail(code, "its metadata is damaged (%s)", asd_edge_last_error()) : code;
}

static asd_edge_code read_open_file(int descriptor, asd_model *model) {
    struct stat status;
    if (fstat(descriptor, &status) || !S_ISREG(status.st_mode)) {
        return MODEL_ERROR("it is not a file");
    }
    TRY(check_size((uint64_t)status.st_size));
    size_t size = (size_t)status.st_size, total_read = 0;
    uint8_t *content = malloc(size + 1);
    if (!content) return asd_fail_out_of_memory();
    ssize_t read_count;
    do {
        read_count = read(descriptor, content + total_read, size - total_read);
        if (read_count > 0) total_read += (size_t)read_count;
    } while (read_count > 0 || (read_count < 0 && errno == EINTR));
    asd_edge_code code = read_count < 0 ? MODEL_ERROR("%s", strerror(errno))
                                        : asd_model_decode((asd_bytes){content, total_read}, model);
    free(content);
    return code;
}

asd_edge_code asd_model_read(const char *path, asd_model *model) {
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) return MODEL_ERROR("cannot read the model %s: %s", path, strerror(errno));
    asd_edge_code code = read_open_file(descriptor, model);
    close(descriptor);
    if (code) asd_fail(code, "cannot use %s as a model: %s", path, asd_edge_last_error());
    return code;
}

size_t asd_get_speed_column(const asd_model *model, size_t machine_index) {
    size_t column = (size_t)model->speed_column;
    const float *reference = model->references[machine_index].values;
    return column && reference[column + SPEED_CHANGE] < 0 ? column : 0;
}

void asd_model_release(asd_model *model) {
    for (size_t i = 0; i < model->machine_count; i++) {
        free(model->machine_ids[i]);
        free(model->references[i].values);
        free(model->profiles[i].values);
    }
    free(model->graph);
    free(model->machine_type);
    free(model->band_hz.values);
    free(model->probe.loop.values);
    free(model->probe.spectrum.values);
    free(model->probe.features.values);
    free(model->probe.feature_tolerance.values);
}
