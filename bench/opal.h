// SPDX-License-Identifier: BSD-3-Clause
// Open MPI's progress engine: unlike its public callers, it waits for nothing.
#pragma once

#include "bench/adapter.h"

#include <dlfcn.h>

#include <climits>

namespace bench {

// Open MPI would poll its sockets whenever 10 ms have passed. openib needs that to connect.
inline void stop_polling_sockets() {
    reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "opal_progress_set_event_poll_rate"))(
        INT_MAX);
}

// Lets this rank and the adapter work until the adapter has nothing left to do.
inline void settle_open_mpi() {
    static const auto opal_progress =
        reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "opal_progress"));
    step_adapter();
    do {
        opal_progress();
    } while (step_adapter() != 0);
}

} // namespace bench
