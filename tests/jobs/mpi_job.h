// SPDX-License-Identifier: BSD-3-Clause
// Starts and ends an MPI test program.
#pragma once

#include "tests/jobs/check.h"

#include <mpi.h>

inline int rank, ranks;
inline int next, previous; // in a ring

inline int run_mpi_job(void (*body)(), int threading = MPI_THREAD_SINGLE) {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, threading, &provided);
    CHECK_EQ(provided, threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;

    body();

    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        std::puts("all checks passed");
    }
    return MPI_Finalize();
}
