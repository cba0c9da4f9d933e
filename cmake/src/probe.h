/* The probe check: runs a fixed clip and compares the outputs with those stored in the model, to
 * detect an engine that computes wrong results. */
#pragma once

#include "session.h"

#define TF32_ADVICE "Set NVIDIA_TF32_OVERRIDE=0 in the environment before the process starts"

asd_edge_code asd_check_probe(const asd_session *session);
