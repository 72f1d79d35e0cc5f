// SPDX-License-Identifier: BSD-3-Clause
// mpi_blocking_sends COUNT BYTES [isend]: rank 0 sends that many messages to rank 1.
#include "tests/jobs/mpi_job.h"

#include <string>

namespace {

int count, length;
bool is_blocking;

void body() {
    bytes data = pattern(length, rank);
    for (int sent = 0; sent < count; ++sent) {
        if (rank == 1) {
            MPI_Recv(data.data(), length, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else if (is_blocking) {
            MPI_Send(data.data(), length, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        } else {
            MPI_Request request = MPI_REQUEST_NULL;
            MPI_Isend(data.data(), length, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
    }
    verify(data, 0);
}

} // namespace

int main(int argc, char** argv) {
    CHECK_EQ(argc >= 3, true);
    count = std::stoi(argv[1]);
    length = std::stoi(argv[2]);
    is_blocking = argc == 3;
    return run_mpi_job(body);
}
