/* Error handling: functions return a code, and store the message in a thread-local buffer. */
#pragma once

#include <asd_edge/asd_edge.h>

#define MESSAGE_SIZE 2048
#define ARRAY_LENGTH(array) (sizeof(array) / sizeof *(array))

#define TRY(call)                        \
    do {                                 \
        asd_edge_code try_code = (call); \
        if (try_code) return try_code;   \
    } while (0)

#define BAD_ARGUMENT(...) asd_fail(ASD_EDGE_ERROR_ARGUMENT, __VA_ARGS__)

/* Sets the error message and returns `code`. An argument may be asd_edge_last_error(), to wrap the
 * previous message. */
__attribute__((format(printf, 2, 3))) asd_edge_code asd_fail(asd_edge_code code, const char *format,
                                                             ...);
asd_edge_code asd_fail_out_of_memory(void);
asd_edge_code asd_check_range(const char *name, double value, double min_value, double max_value);

/* Appends formatted text to `text`, a buffer of MESSAGE_SIZE bytes, truncating what does not
 * fit. */
__attribute__((format(printf, 2, 3))) void asd_append_text(char *text, const char *format, ...);
