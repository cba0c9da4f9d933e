/* The probe check on the CPU, with correct and with incorrect stored outputs. */
#include "probe.h"

#include "check.h"

/* Rounds to a 10-bit mantissa, as TF32 does to the operands of a product. */
static void round_to_tf32(asd_floats floats) {
    for (size_t i = 0; i < floats.count; i++) {
        uint32_t bits;
        memcpy(&bits, &floats.values[i], sizeof bits);
        bits = (bits + (1U << 12)) >> 13 << 13;
        memcpy(&floats.values[i], &bits, sizeof bits);
    }
}

int main(int argc, char **argv) {
    static asd_model model;
    asd_runtime runtime = {0};
    asd_session session = {.runtime = &runtime, .model = &model};
    CHECK(!asd_model_read(argv[argc - 1], &model) && !asd_runtime_open(NULL, &runtime));
    CHECK(!asd_session_start(&session, &(asd_session_config){.threads = 1}));
    CHECK(!asd_check_probe(&session));

    /* A stale engine has the right spectrogram, and another network's features. */
    asd_floats features = model.probe.features;
    features.values[features.count - 1] += 2 * model.probe.feature_tolerance.values[0];
    CHECK_FAILS(asd_check_probe(&session), ASD_EDGE_ERROR_ENGINE, "features of a known clip");

    round_to_tf32(model.probe.loop);
    CHECK_FAILS(asd_check_probe(&session), ASD_EDGE_ERROR_ENGINE, "NVIDIA_TF32_OVERRIDE=0");

    asd_session_stop(&session);
    asd_runtime_close(&runtime);
    asd_model_release(&model);
}
