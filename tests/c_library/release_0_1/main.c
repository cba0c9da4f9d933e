/* From the manual of release 0.1.0. It must keep working as it is. */
#include <asd_edge/asd_edge.h>
#include <stdio.h>

int main(void) {
    static int16_t window[60 * 16000];
    asd_edge_scorer *scorer;
    asd_edge_code code = asd_edge_create("pump.onnx", NULL, &scorer);
    while (code == ASD_EDGE_OK) {
        size_t frames = asd_edge_get_info(scorer)->window_frames;
        if (frames > 60 * 16000 || fread(window, sizeof *window, frames, stdin) < frames) break;
        asd_edge_result result;
        code = asd_edge_score_int16(scorer, "id_00", window, frames, 1, 16000, &result);
        printf("%s %.2f\n", asd_edge_status_name(result.status), result.score);
    }
    if (code != ASD_EDGE_OK) fprintf(stderr, "%s\n", asd_edge_last_error());
    asd_edge_destroy(scorer);
    return code != ASD_EDGE_OK;
}
