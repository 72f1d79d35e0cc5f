// SPDX-License-Identifier: BSD-3-Clause
// Rank 0 sends rank 1 as many separate buffers of 1 MiB as the argument says, each of them once.
// A registration cache with no limit keeps them all pinned.
#include "tests/jobs/mpi_job.h"

#include <string>

namespace {

constexpr int size = 1 << 20;
int count;

void pass_each_buffer_once() {
    // The gaps keep the cache from merging neighbours into one registration.
    bytes memory(size_t{2} * size * count);
    for (int i = 0; i < count; ++i) {
        const std::span buffer(&memory[size_t{2} * size * i], size);
        if (rank == 0) {
            fill(buffer, i);
            MPI_Send(buffer.data(), size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        } else if (rank == 1) {
            MPI_Recv(buffer.data(), size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            verify(buffer, i);
        }
    }
}

} // namespace

int main(int argc, char** argv) {
    CHECK_EQ(argc, 2);
    count = std::stoi(argv[1]);
    return run_mpi_job(pass_each_buffer_once);
}
