/* Outputs that only a faulty engine or an unrelated graph produces. */
#include "results.h"

#include <math.h>

#include "check.h"

static asd_edge_result result;

static asd_edge_code read_outputs(float score, float status, size_t column_count) {
    float details[] = {status, 1, -30, 0.1F, 0, -20, -5, -40, 0};
    return asd_read_result((asd_floats){&score, 1}, (asd_floats){details, column_count}, &result);
}

int main(void) {
    CHECK(!read_outputs(0, 0, 8));
    CHECK(!read_outputs(NAN, 5, 8)); /* A silent window needs no finite score. */
    CHECK_FAILS(read_outputs(NAN, 0, 8), ASD_EDGE_ERROR_ENGINE, "not finite");
    CHECK_FAILS(read_outputs(-INFINITY, 0, 8), ASD_EDGE_ERROR_ENGINE, "not finite");
    CHECK(!read_outputs(0, 6, 8) && result.status == ASD_EDGE_STATUS_STUCK && isinf(result.score));
    CHECK(!read_outputs(0, 7, 9) && result.status == ASD_EDGE_STATUS_UNHEARD && result.message);
    CHECK_FAILS(read_outputs(0, 11, 8), ASD_EDGE_ERROR_ENGINE, "unknown status");
    CHECK_FAILS(read_outputs(0, 0.5F, 8), ASD_EDGE_ERROR_ENGINE, "unknown status");
    CHECK_FAILS(read_outputs(0, -1, 8), ASD_EDGE_ERROR_ENGINE, "unknown status");
    CHECK_FAILS(read_outputs(0, NAN, 8), ASD_EDGE_ERROR_ENGINE, "unknown status");
    CHECK_FAILS(read_outputs(0, 0, 3), ASD_EDGE_ERROR_MODEL, "shape");
}
