/* Finds and conceals short dropouts, as asd_edge/audio/dropouts.py does and explains. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Copies the finite `window` to `concealed`, and returns whether it concealed dropouts there.
 * With `requires_gap`, splices alone do not count. */
bool asd_conceal_dropouts(const float *window, size_t size, int sample_rate, bool requires_gap,
                          float *concealed);

typedef enum {
    ASD_SPLICES_SPARSE,  /* At most MAX_SPLICES_PER_SECOND. */
    ASD_SPLICES_DENSE,   /* More, but not on the boundaries of equal packets. */
    ASD_SPLICES_RESTORED /* More, and `restored` has the time of each lost packet filled in. */
} asd_splice_density;

/* Classifies the splices of the finite `window`. It always overwrites `restored`. */
asd_splice_density asd_reinsert_packets(const float *window, size_t size, int sample_rate,
                                        float *restored);

/* Replaces `window` with its size / 2 samples from index size / 2, concealed and continued. */
void asd_extend_half_window(float *window, size_t size, int sample_rate);
