// SPDX-License-Identifier: BSD-3-Clause
// Sends from memory that cannot be written, makes it writable, and then receives into it.
#include "tests/jobs/mpi_job.h"

#include <sys/mman.h>

#include <vector>

namespace {

constexpr int size = 1 << 20;

void transfer() {
    auto* const pages = static_cast<uint8_t*>(
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    std::vector<uint8_t> other(size);
    const auto exchange = [](const uint8_t* out, uint8_t* in) {
        MPI_Sendrecv(out, size, MPI_BYTE, next, 0, in, size, MPI_BYTE, previous, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    };
    fill({pages, size}, rank);
    CHECK_EQ(mprotect(pages, size, PROT_READ), 0);
    exchange(pages, other.data());
    verify(other, previous);

    CHECK_EQ(mprotect(pages, size, PROT_READ | PROT_WRITE), 0);
    fill(other, rank + 100);
    exchange(other.data(), pages);
    verify({pages, size}, previous + 100);
}

} // namespace

int main() {
    return run_mpi_job(transfer);
}
