// SPDX-License-Identifier: BSD-3-Clause
// Bursts of checked messages around a ring, most of them short. There are few turns, since in a
// guest with one CPU each waits for the scheduler.
#include "tests/jobs/mpi_job.h"

namespace {

void exchange_bursts() {
    constexpr unsigned turns = 16;
    constexpr unsigned burst = 48;
    for (unsigned turn = 0; turn < turns; ++turn) {
        std::vector<bytes> sent;
        std::vector<bytes> received;
        std::vector<MPI_Request> requests;
        for (unsigned i = 0; i < burst; ++i) {
            const int size = static_cast<int>(i == turn ? 4000 * turn : 1 + i * turn % 200);
            MPI_Irecv(received.emplace_back(size).data(), size, MPI_BYTE, previous, 0,
                      MPI_COMM_WORLD, &requests.emplace_back());
            MPI_Isend(sent.emplace_back(pattern(size, turn + i + rank)).data(), size, MPI_BYTE,
                      next, 0, MPI_COMM_WORLD, &requests.emplace_back());
        }
        MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
        for (unsigned i = 0; i < burst; ++i) {
            verify(received[i], turn + i + previous);
        }
    }
}

} // namespace

int main() {
    return run_mpi_job(exchange_bursts);
}
