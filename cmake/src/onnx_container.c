#include "onnx_container.h"

#include <string.h>

/* Field numbers in onnx.proto, and protobuf's wire types. */
enum { MODEL_GRAPH = 7, MODEL_METADATA = 14, ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };

typedef struct {
    uint64_t number;
    uint64_t integer;  /* Of a varint. */
    asd_bytes content; /* Of a delimited field. */
} proto_field;

typedef enum { MODEL, GRAPH, NODE, ATTRIBUTE, TENSOR } message_kind;
typedef enum { DESCEND, OPERATOR, DOMAIN_NAME, NESTED, EXTERNAL, LOCATION } field_role;

/* Every path from a model to an operator or a tensor. There is no cycle, so recursion is
 * bounded. */
static const struct {
    message_kind parent;
    uint64_t number;
    field_role role;
    message_kind child;
} FIELD_RULES[] = {
    {MODEL, MODEL_GRAPH, DESCEND, GRAPH},
    {MODEL, 25, .role = NESTED},     /* functions */
    {GRAPH, 1, DESCEND, NODE},       /* node */
    {GRAPH, 5, DESCEND, TENSOR},     /* initializer */
    {GRAPH, 15, .role = NESTED},     /* sparse_initializer */
    {NODE, 4, .role = OPERATOR},     /* op_type */
    {NODE, 5, DESCEND, ATTRIBUTE},   /* attribute */
    {NODE, 7, .role = DOMAIN_NAME},  /* domain */
    {ATTRIBUTE, 5, DESCEND, TENSOR}, /* t */
    {ATTRIBUTE, 6, .role = NESTED},  /* g */
    {ATTRIBUTE, 10, .role = NESTED}, /* tensors */
    {ATTRIBUTE, 11, .role = NESTED}, /* graphs */
    {ATTRIBUTE, 22, .role = NESTED}, /* sparse_tensor */
    {ATTRIBUTE, 23, .role = NESTED}, /* sparse_tensors */
    {TENSOR, 13, .role = EXTERNAL},  /* external_data */
    {TENSOR, 14, .role = LOCATION},  /* data_location */
};

const char ASD_PORTABLE_OPERATORS[] =
    "Abs Add ArgMax ArgMin AveragePool BatchNormalization Cast Clip Concat Constant "
    "ConstantOfShape Conv DequantizeLinear Div Equal Erf Exp Expand Flatten Gather GatherElements "
    "Gemm GlobalAveragePool GlobalMaxPool Greater HardSigmoid Identity LeakyRelu Less Log "
    "LogSoftmax MatMul Max MaxPool Min Mul Neg Pad Pow PRelu QuantizeLinear Range Reciprocal "
    "ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare Relu "
    "Reshape Shape Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tanh TopK Transpose Unsqueeze "
    "Where ";

static bool read_bytes(asd_bytes *remaining, uint64_t size, asd_bytes *result) {
    if (size > remaining->size) return false;
    *result = (asd_bytes){remaining->data, (size_t)size};
    *remaining = (asd_bytes){remaining->data + size, remaining->size - (size_t)size};
    return true;
}

static bool read_varint(asd_bytes *remaining, uint64_t *value) {
    asd_bytes byte;
    *value = 0;
    for (int shift = 0; shift < 64 && read_bytes(remaining, 1, &byte); shift += 7) {
        *value |= (uint64_t)(*byte.data & 0x7F) << shift;
        if (*byte.data < 0x80) return true;
    }
    return false;
}

static bool read_field(asd_bytes *remaining, proto_field *result) {
    uint64_t tag, size;
    asd_bytes fixed;
    /* ONNX Runtime's parser truncates a tag to 32 bits, and would then read a different field. */
    if (!read_varint(remaining, &tag) || tag > UINT32_MAX) return false;
    *result = (proto_field){.number = tag >> 3};
    switch (tag & 7) {
        case VARINT:
            return read_varint(remaining, &result->integer);
        case DELIMITED:
            return read_varint(remaining, &size) && read_bytes(remaining, size, &result->content);
        case FIXED32:
            return read_bytes(remaining, 4, &fixed);
        case FIXED64:
            return read_bytes(remaining, 8, &fixed);
        default:
            return false;
    }
}

static asd_edge_code fail_invalid_model(const char *reason) {
    return asd_fail(ASD_EDGE_ERROR_MODEL, "%s", reason);
}

static asd_edge_code fail_not_onnx(void) {
    return fail_invalid_model("it is not an ONNX file, or it is cut short");
}

asd_edge_code asd_onnx_strip_metadata(asd_bytes file, uint8_t *stripped, size_t *stripped_size,
                                      asd_bytes *graph) {
    *stripped_size = 0;
    *graph = (asd_bytes){0};
    while (file.size) {
        const uint8_t *start = file.data;
        proto_field field;
        if (!read_field(&file, &field)) return fail_not_onnx();
        if (field.number == MODEL_GRAPH) {
            /* Protobuf would merge both graphs, but the checksum covers only one. */
            if (graph->data) return fail_invalid_model("it holds two graphs");
            *graph = field.content;
        }
        if (field.number != MODEL_METADATA) {
            size_t size = (size_t)(file.data - start);
            memcpy(stripped + *stripped_size, start, size);
            *stripped_size += size;
        }
    }
    return ASD_EDGE_OK;
}

bool asd_onnx_read_next_entry(asd_bytes *remaining, asd_bytes *key, asd_bytes *value) {
    proto_field entry, member;
    while (read_field(remaining, &entry)) {
        if (entry.number != MODEL_METADATA) continue;
        *key = *value = (asd_bytes){0};
        while (read_field(&entry.content, &member)) {
            if (member.number == ENTRY_KEY) *key = member.content;
            if (member.number == ENTRY_VALUE) *value = member.content;
        }
        return true;
    }
    return false;
}

static bool is_portable_operator(asd_bytes name) {
    for (const char *candidate = ASD_PORTABLE_OPERATORS; *candidate;) {
        size_t length = strcspn(candidate, " ");
        if (length == name.size && !memcmp(candidate, name.data, length)) return true;
        candidate += length + 1;
    }
    return false;
}

static asd_edge_code check_field(field_role role, proto_field field) {
    asd_bytes name = field.content;
    if ((role == OPERATOR && !is_portable_operator(name)) || (role == DOMAIN_NAME && name.size)) {
        return asd_fail(ASD_EDGE_ERROR_MODEL, "it uses operators off the allow-list: %.*s",
                        (int)name.size, name.size ? (const char *)name.data : "");
    }
    if (role == EXTERNAL || (role == LOCATION && field.integer)) {
        return fail_invalid_model("it refers to data in other files");
    }
    return role == NESTED ? fail_invalid_model("it holds subgraphs, functions or sparse tensors")
                          : ASD_EDGE_OK;
}

static asd_edge_code check_message(message_kind kind, asd_bytes remaining) {
    while (remaining.size) {
        proto_field field;
        if (!read_field(&remaining, &field)) return fail_not_onnx();
        for (size_t i = 0; i < ARRAY_LENGTH(FIELD_RULES); i++) {
            if (FIELD_RULES[i].parent != kind || FIELD_RULES[i].number != field.number) continue;
            TRY(FIELD_RULES[i].role == DESCEND ? check_message(FIELD_RULES[i].child, field.content)
                                               : check_field(FIELD_RULES[i].role, field));
        }
    }
    return ASD_EDGE_OK;
}

asd_edge_code asd_onnx_check_self_contained(asd_bytes file) { return check_message(MODEL, file); }
