#include "bytes.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a model's arrays are little-endian");

bool asd_bytes_equal(asd_bytes bytes, const char *text) {
    return asd_bytes_strip_prefix(&bytes, text) && bytes.size == 0;
}

bool asd_bytes_strip_prefix(asd_bytes *bytes, const char *prefix) {
    size_t length = strlen(prefix);
    if (!bytes->data || bytes->size < length || memcmp(bytes->data, prefix, length)) return false;
    *bytes = (asd_bytes){bytes->data + length, bytes->size - length};
    return true;
}

/* Slicing-by-8: row i holds the CRC contribution of a byte that is followed by i more bytes. */
static uint32_t crc_table[8][256];

static void fill_crc_table(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t entry = byte;
        for (int row = 0; row < 8; row++) {
            for (int bit = 0; bit < 8; bit++) entry = (entry >> 1) ^ (entry & 1 ? 0xEDB88320 : 0);
            crc_table[row][byte] = entry;
        }
    }
}

uint32_t asd_compute_crc32(asd_bytes bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_crc_table);
    uint32_t crc = UINT32_MAX;
    size_t offset = 0;
    for (uint64_t word; bytes.size - offset >= sizeof word; offset += sizeof word) {
        memcpy(&word, bytes.data + offset, sizeof word);
        word ^= crc;
        crc = 0;
        for (int i = 0; i < 8; i++) crc ^= crc_table[7 - i][word >> 8 * i & 255];
    }
    for (; offset < bytes.size; offset++) {
        crc = crc >> 8 ^ crc_table[0][(crc ^ bytes.data[offset]) & 255];
    }
    return ~crc;
}

static bool decode_base64(asd_bytes text, uint8_t *decoded) {
    static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    enum { INVALID_DIGIT = 64 };
    uint8_t values[256];
    memset(values, INVALID_DIGIT, sizeof values);
    for (uint8_t value = 0; value < INVALID_DIGIT; value++) values[(uint8_t)DIGITS[value]] = value;
    uint32_t bits = 0;
    int bit_count = 0;
    for (size_t i = 0; i < text.size; i++) {
        uint8_t value = values[text.data[i]];
        if (value == INVALID_DIGIT) return false;
        bits = bits << 6 | value;
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            *decoded++ = (uint8_t)(bits >> bit_count);
        }
    }
    return true;
}

asd_edge_code asd_unpack_floats(asd_bytes base64, asd_floats *floats) {
    while (base64.size && base64.data[base64.size - 1] == '=') base64.size--;
    size_t size = base64.size * 6 / 8;
    bool is_valid = size && size % sizeof(float) == 0;
    if (is_valid) {
        *floats = (asd_floats){malloc(size), size / sizeof(float)};
        if (!floats->values) return asd_fail_out_of_memory();
        is_valid = decode_base64(base64, (uint8_t *)floats->values);
    }
    for (size_t i = 0; is_valid && i < floats->count; i++) is_valid = isfinite(floats->values[i]);
    if (is_valid) return ASD_EDGE_OK;
    return asd_fail(ASD_EDGE_ERROR_MODEL, "an array is missing, malformed or not finite");
}
