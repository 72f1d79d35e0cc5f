// SPDX-License-Identifier: BSD-3-Clause
// Rank 0's port goes down for good under a message. Some versions of UCX then wait for ever, so
// each rank gives up after a while.
#include "sim/mlx4sim.h"
#include "tests/jobs/mpi_job.h"

#include <unistd.h>

int main() {
    return run_mpi_job([] {
        constexpr unsigned patience_seconds = 6;
        for (int round = 0; round < 10; ++round) {
            MPI_Barrier(MPI_COMM_WORLD);
        }
        alarm(patience_seconds);
        if (rank == 0) {
            CHECK_EQ(mlx4sim_inject("port-down"), 0);
        }
        MPI_Ssend(nullptr, 0, MPI_BYTE, next, 0, MPI_COMM_WORLD);
    });
}
