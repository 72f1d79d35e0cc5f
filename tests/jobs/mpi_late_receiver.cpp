// SPDX-License-Identifier: BSD-3-Clause
// Every rank floods rank 0 with more messages than it has buffers, while it makes no MPI call.
#include "tests/jobs/mpi_job.h"

#include <unistd.h>

namespace {

constexpr int messages = 5000;
constexpr useconds_t lateness = 500'000;

int size_of(int message) {
    return message % 50 == 0 ? 3000 : message % 100;
}

void flood() {
    std::vector<bytes> out;
    std::vector<MPI_Request> requests(messages);
    for (int i = 0; i < messages; ++i) {
        out.push_back(pattern(size_of(i), rank * messages + i));
        MPI_Isend(out[i].data(), size_of(i), MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(messages, requests.data(), MPI_STATUSES_IGNORE);
}

void receive_late() {
    usleep(lateness);
    std::vector<int> received(ranks);
    bytes in(size_of(0));
    for (int i = 0; i < (ranks - 1) * messages; ++i) {
        MPI_Status status;
        int count = -1;
        MPI_Recv(in.data(), in.size(), MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
        MPI_Get_count(&status, MPI_BYTE, &count);
        const int message = received[status.MPI_SOURCE]++;
        CHECK_EQ(count, size_of(message));
        verify(std::span(in).first(count), status.MPI_SOURCE * messages + message);
    }
}

} // namespace

int main() {
    return run_mpi_job([] {
        // Connects some senders beforehand; the others find the receiver asleep during wire-up.
        MPI_Barrier(MPI_COMM_WORLD);
        rank == 0 ? receive_late() : flood();
    });
}
