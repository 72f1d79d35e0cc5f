// SPDX-License-Identifier: BSD-3-Clause
// Open MPI's progress engine: unlike its public callers, it waits for nothing.
#pragma once

#include "bench/adapter.h"

#include <dlfcn.h>

namespace bench {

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
