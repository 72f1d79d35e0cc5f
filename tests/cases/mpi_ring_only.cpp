// SPDX-License-Identifier: BSD-3-Clause
// Each rank talks to its two neighbours alone. With no collective, it needs no other connection.
#include "tests/jobs/mpi_job.h"

int main() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    previous = (rank + ranks - 1) % ranks;
    int value = rank;
    MPI_Sendrecv_replace(&value, 1, MPI_INT, (rank + 1) % ranks, 0, previous, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    CHECK_EQ(value, previous);
    if (rank == 0) {
        std::puts("all checks passed");
    }
    return MPI_Finalize();
}
