// SPDX-License-Identifier: BSD-3-Clause
// Several threads of each rank send and receive at once, under MPI_THREAD_MULTIPLE.
#include "tests/jobs/mpi_job.h"

#include <thread>

namespace {

constexpr int threads = 3;
constexpr int rounds = 10;

void converse(int tag) {
    constexpr int sizes[] = {8, 100, 5000, 100000};
    constexpr int window = std::size(sizes);
    for (int round = 0; round < rounds; ++round) {
        const auto seed = [&](int sender) { return (sender * threads + tag) * rounds + round; };
        bytes out[window], in[window];
        MPI_Request requests[2 * window];
        for (int i = 0; i < window; ++i) {
            in[i].resize(sizes[i]);
            out[i] = pattern(sizes[i], seed(rank));
            MPI_Irecv(in[i].data(), sizes[i], MPI_BYTE, previous, tag, MPI_COMM_WORLD,
                      &requests[i]);
            MPI_Isend(out[i].data(), sizes[i], MPI_BYTE, next, tag, MPI_COMM_WORLD,
                      &requests[window + i]);
        }
        MPI_Waitall(2 * window, requests, MPI_STATUSES_IGNORE);
        for (const bytes& message : in) {
            verify(message, seed(previous));
        }
    }
}

} // namespace

int main() {
    return run_mpi_job(
        [] {
            std::jthread workers[threads];
            for (int tag = 0; tag < threads; ++tag) {
                workers[tag] = std::jthread(converse, tag);
            }
        },
        MPI_THREAD_MULTIPLE);
}
