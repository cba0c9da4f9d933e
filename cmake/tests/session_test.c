/* Starts GPU sessions without the driver check, as on a machine that has a driver but lacks a CUDA
 * library. */
#include "session.h"

#include "check.h"
#include "nvidia.h"

enum { SKIPPED = 77 };

int main(int argc, char **argv) {
    if (!asd_find_gpu(0, &(asd_gpu){0})) return SKIPPED;
    static asd_model model;
    asd_runtime runtime = {0};
    asd_session session = {.runtime = &runtime, .model = &model};
    CHECK(!asd_model_read(argv[argc - 1], &model) && !asd_runtime_open(NULL, &runtime));

    const asd_session_config gpu_configs[] = {{.cuda = true, .tensorrt_cache = "."},
                                              {.cuda = true}};
    for (size_t i = 0; i < ARRAY_LENGTH(gpu_configs); i++) {
        CHECK(asd_session_start(&session, &gpu_configs[i]) == ASD_EDGE_ERROR_ENGINE &&
              !session.handle);
        puts(asd_edge_last_error());
    }
    CHECK(!asd_session_start(&session, &(asd_session_config){.threads = 1}));

    asd_session_stop(&session);
    asd_runtime_close(&runtime);
    asd_model_release(&model);
}
