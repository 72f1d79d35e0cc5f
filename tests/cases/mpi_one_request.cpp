// SPDX-License-Identifier: BSD-3-Clause
// Two ranks exchange messages of up to 8 KiB. Each must take one work request, and to a busy peer
// hardly a completion. Both also send before they receive, which rendezvous would hang.
#include "sim/mlx4sim.h"
#include "tests/jobs/mpi_job.h"

namespace {

constexpr int rounds = 128;

long requests() {
    return mlx4sim_counter("rc_wqes", MLX4SIM_ALL) + mlx4sim_counter("xrc_wqes", MLX4SIM_ALL);
}

void exchange(int size, bool blocks) {
    const bytes out = pattern(size, rank);
    bytes in(size);
    if (blocks) {
        MPI_Send(out.data(), size, MPI_BYTE, next, 0, MPI_COMM_WORLD);
    } else {
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Isend(out.data(), size, MPI_BYTE, next, 0, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Recv(in.data(), size, MPI_BYTE, next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    verify(in, next);
}

} // namespace

int main() {
    return run_mpi_job([] {
        for (const int size : {8, 100, 486, 600, 1500, 2048, 4100, 8000, 8192}) {
            for (const bool blocks : {false, true}) {
                for (int i = 0; i < rounds; ++i) { // to earn an eager ring, or to settle
                    exchange(size, blocks);
                }
                const long requests_before = requests();
                const long cqes_before = mlx4sim_counter("cqes", MLX4SIM_ALL);
                for (int i = 0; i < rounds; ++i) {
                    exchange(size, blocks);
                }
                const double messages = 2 * rounds;
                const double each = double(requests() - requests_before) / messages;
                const double cqes =
                    double(mlx4sim_counter("cqes", MLX4SIM_ALL) - cqes_before) / messages;
                std::printf("%d bytes: %.2f requests, %.2f CQEs\n", size, each, cqes);
            }
        }
    });
}
