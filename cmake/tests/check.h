/* Checks that, unlike assert, also run in a release build. */
#pragma once

#include <asd_edge/asd_edge.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                   \
    do {                                                                                   \
        if (!(condition)) {                                                                \
            fprintf(stderr, "%s:%d: %s\nlast error: %s\n", __FILE__, __LINE__, #condition, \
                    asd_edge_last_error());                                                \
            abort();                                                                       \
        }                                                                                  \
    } while (0)

#define CHECK_FAILS(call, code, text) CHECK((call) == (code) && strstr(asd_edge_last_error(), text))

#ifdef __cplusplus
#include <asd_edge/scorer.hpp>

// Returns the code of the asd_edge::Error that `call` throws, or ASD_EDGE_OK.
template <class Call>
asd_edge_code catch_error_code(Call call) {
    try {
        call();
    } catch (const asd_edge::Error &error) {
        CHECK(!strcmp(error.what(), asd_edge_last_error()));
        return error.code();
    }
    return ASD_EDGE_OK;
}
#endif
