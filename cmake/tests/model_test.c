/* Corrupt model files. An out-of-bounds read or a leak fails this test only under the
 * sanitizers. */
#include "model.h"

#include "check.h"
#include "onnx_container.h"

enum { ROUNDS = 100 };

static asd_model model;

static asd_edge_code decode_copy(const uint8_t *content, size_t size) {
    /* A copy of the exact size, so that the sanitizer detects a read past the end. */
    uint8_t *copy = memcpy(malloc(size ? size : 1), content, size);
    memset(&model, 0, sizeof model);
    asd_edge_code code = asd_model_decode((asd_bytes){copy, size}, &model);
    asd_model_release(&model);
    free(copy);
    return code;
}

static size_t generate_random_below(size_t limit) { return (size_t)rand() % limit; }

static asd_edge_code decode_with_corrupt_byte(uint8_t *file, size_t size, asd_bytes region) {
    uint8_t *byte = file + (region.data - file) + generate_random_below(region.size), original = *byte;
    *byte ^= (uint8_t)(1 + generate_random_below(255));
    asd_edge_code code = decode_copy(file, size);
    *byte = original;
    return code;
}

int main(int argc, char **argv) {
    static uint8_t file[16 << 20], stripped[sizeof file];
    FILE *stream = fopen(argv[argc - 1], "rb");
    CHECK(stream);
    size_t size = fread(file, 1, sizeof file, stream), stripped_size;
    fclose(stream);
    asd_bytes remaining = {file, size}, graph, key, value;
    CHECK(!decode_copy(file, size) &&
          !asd_onnx_strip_metadata(remaining, stripped, &stripped_size, &graph));

    srand(0);
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(decode_copy(file, generate_random_below(stripped_size)) == ASD_EDGE_ERROR_MODEL);
        /* Nodes precede the weights, and exercise the parser. */
        asd_bytes nodes = {graph.data, graph.size < 8192 ? graph.size : 8192};
        CHECK(decode_with_corrupt_byte(file, size, round % 2 ? nodes : graph) ==
              ASD_EDGE_ERROR_MODEL);
    }

    /* Corrupts the tags and lengths of each metadata entry. Not every change is detected. */
    int rejected_count = 0;
    while (asd_onnx_read_next_entry(&remaining, &key, &value)) {
        asd_bytes entry_header = {key.data - 4, key.size + 6 + (value.size < 8 ? value.size : 8)};
        for (int round = 0; round < ROUNDS / 20; round++) {
            rejected_count +=
                decode_with_corrupt_byte(file, size, entry_header) == ASD_EDGE_ERROR_MODEL;
        }
    }
    CHECK(rejected_count > ROUNDS / 10);
}
