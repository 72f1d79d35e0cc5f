// SPDX-License-Identifier: BSD-3-Clause
// Prints how many commands node 0's adapter has had when the ranks have started and met.
#include "sim/mlx4sim.h"
#include "tests/jobs/mpi_job.h"

int main() {
    return run_mpi_job([] {
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) {
            std::printf("%jd commands\n", intmax_t{mlx4sim_counter("commands", 0)});
        }
    });
}
