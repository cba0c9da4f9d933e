/* Checks the outputs of an execution path against a plain run, and times the path. */
#pragma once

#include "launcher.h"

/* Fails if `launcher` differs from a plain run of `session`. Otherwise `seconds` is the duration
 * of its fastest launch. */
asd_edge_code asd_check_and_time(const asd_launcher *launcher, const asd_session *session,
                                 double *seconds);
