// SPDX-License-Identifier: BSD-3-Clause
// Sends and puts from memory that cannot be written, as from a const array, at every size to 1 MiB.
#include "tests/jobs/mpi_job.h"

#include <sys/mman.h>

#include <algorithm>

namespace {

constexpr int largest = 1 << 20;

const uint8_t* read_only_pattern(unsigned seed) {
    auto* const pages = static_cast<uint8_t*>(
        mmap(nullptr, largest, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    fill({pages, largest}, seed);
    CHECK_EQ(mprotect(pages, largest, PROT_READ), 0);
    return pages;
}

void transfer() {
    const uint8_t* const out = read_only_pattern(rank);
    uint8_t* in = nullptr;
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_allocate(largest, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &in, &window);
    for (int size = 64; size <= largest; size += size / 2) {
        const auto check = [&](auto&& one_way) {
            std::fill_n(in, size, 0);
            one_way();
            verify({in, static_cast<size_t>(size)}, previous);
        };
        const auto receive_during = [&](auto&& send) {
            MPI_Request receive = MPI_REQUEST_NULL;
            MPI_Irecv(in, size, MPI_BYTE, previous, 0, MPI_COMM_WORLD, &receive);
            send();
            MPI_Wait(&receive, MPI_STATUS_IGNORE);
        };
        check([&] {
            receive_during([&] { MPI_Send(out, size, MPI_BYTE, next, 0, MPI_COMM_WORLD); });
        });
        check([&] {
            receive_during([&] {
                MPI_Request send = MPI_REQUEST_NULL;
                MPI_Isend(out, size, MPI_BYTE, next, 0, MPI_COMM_WORLD, &send);
                MPI_Wait(&send, MPI_STATUS_IGNORE);
            });
        });
        check([&] {
            MPI_Win_fence(0, window);
            MPI_Put(out, size, MPI_BYTE, next, 0, size, MPI_BYTE, window);
            MPI_Win_fence(0, window);
        });
    }
    MPI_Win_free(&window);
}

} // namespace

int main() {
    return run_mpi_job(transfer);
}
