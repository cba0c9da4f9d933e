#include "errors.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[MESSAGE_SIZE];

const char *asd_edge_last_error(void) { return last_error; }

asd_edge_code asd_fail(asd_edge_code code, const char *format, ...) {
    char message[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    strcpy(last_error, message);
    return code;
}

asd_edge_code asd_fail_out_of_memory(void) {
    return asd_fail(ASD_EDGE_ERROR_MEMORY, "out of memory");
}

asd_edge_code asd_check_range(const char *name, double value, double min_value, double max_value) {
    if (value >= min_value && value <= max_value) return ASD_EDGE_OK;
    return BAD_ARGUMENT("%s must be %.10g to %.10g, not %.10g", name, min_value, max_value, value);
}

void asd_append_text(char *text, const char *format, ...) {
    size_t length = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + length, MESSAGE_SIZE - length, format, arguments);
    va_end(arguments);
}
