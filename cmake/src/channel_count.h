/* Detects PCM that is read with the wrong channel count, as asd_edge/audio/channel_count.py does
 * and explains. */
#pragma once

#include "clip.h"

typedef enum {
    ASD_LAYOUT_ONE_CHANNEL,
    ASD_LAYOUT_INTERLEAVED,
    ASD_LAYOUT_MIRRORED,
    ASD_LAYOUT_UNKNOWN
} asd_layout;

/* Classifies `channel` of `excerpt`, which has EXCERPT_FRAMES frames or twice as many. */
asd_layout asd_classify_layout(const asd_clip *excerpt, int channel);

/* Whether the second channel of `excerpt`, which has two, leads the first by half a sample. */
bool asd_has_half_sample_delay(const asd_clip *excerpt);
