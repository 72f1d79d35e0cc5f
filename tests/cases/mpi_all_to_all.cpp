// SPDX-License-Identifier: BSD-3-Clause
// Each rank sends a message to each, so that every connection is made.
#include "tests/jobs/mpi_job.h"

int main() {
    return run_mpi_job([] {
        for (int distance = 1; distance < ranks; ++distance) {
            const int from = (rank + ranks - distance) % ranks;
            int value = rank;
            MPI_Sendrecv_replace(&value, 1, MPI_INT, (rank + distance) % ranks, 0, from, 0,
                                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK_EQ(value, from);
        }
    });
}
