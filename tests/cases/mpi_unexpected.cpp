// SPDX-License-Identifier: BSD-3-Clause
// mpi_unexpected COUNT SIZE [FAULT]: COUNT messages reach rank 0 before the one that it waits for.
// FAULT is injected once the two ranks are connected.
#include "sim/mlx4sim.h"
#include "tests/jobs/mpi_job.h"

#include <string>

namespace {

enum tag { early, awaited };

int count, size;
const char* fault;

void send() {
    std::vector<bytes> out;
    std::vector<MPI_Request> requests(count);
    for (int i = 0; i < count; ++i) {
        MPI_Isend(out.emplace_back(pattern(size, i)).data(), size, MPI_BYTE, 0, early,
                  MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Send(nullptr, 0, MPI_BYTE, 0, awaited, MPI_COMM_WORLD);
    MPI_Waitall(count, requests.data(), MPI_STATUSES_IGNORE);
}

void receive() {
    MPI_Recv(nullptr, 0, MPI_BYTE, 1, awaited, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    bytes in(size);
    for (int i = 0; i < count; ++i) {
        MPI_Recv(in.data(), size, MPI_BYTE, 1, early, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify(in, i);
    }
}

} // namespace

int main(int, char** argv) {
    count = std::stoi(argv[1]);
    size = std::stoi(argv[2]);
    fault = argv[3];
    return run_mpi_job([] {
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0 && fault != nullptr) {
            CHECK_EQ(mlx4sim_inject(fault), 0);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        rank == 0 ? receive() : send();
    });
}
