// SPDX-License-Identifier: BSD-3-Clause
// Starts and ends an OpenSHMEM test program.
#pragma once

#include "tests/jobs/check.h"

#include <shmem.h>

inline int me, pes;
inline int next, previous; // in a ring

// Zeroed symmetric memory, which lasts until the program ends.
template <class T>
T* symmetric(size_t count = 1) {
    auto* memory = static_cast<T*>(shmem_calloc(count, sizeof(T)));
    shmem_barrier_all();
    return memory;
}

inline int run_shmem_job(void (*body)()) {
    shmem_init();
    me = shmem_my_pe();
    pes = shmem_n_pes();
    next = (me + 1) % pes;
    previous = (me + pes - 1) % pes;

    body();

    shmem_barrier_all();
    if (me == 0) {
        std::puts("all checks passed");
    }
    shmem_finalize();
    return 0;
}
