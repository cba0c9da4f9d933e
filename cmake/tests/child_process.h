// Runs checks in a forked child.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

template <class Work>
void run_in_child(Work work) {
    if (!fork()) {
        alarm(60);  // Ends a child that hangs.
        work();
#ifdef __SANITIZE_ADDRESS__
        _exit(0);  // The inherited sessions are leaked on purpose.
#else
        exit(0);
#endif
    }
    int status;
    CHECK(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 0);
}
