// SPDX-License-Identifier: BSD-3-Clause
// Large messages from memory that is mapped anew, or shared with a child. A registration that
// outlives its pages would carry old data, which only real pinning shows.
#include "tests/jobs/mpi_job.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace {

constexpr size_t size = 1 << 20;

uint8_t* map_at(void* address) {
    void* mapped = mmap(address, 2 * size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | (address != nullptr ? MAP_FIXED : 0), -1, 0);
    CHECK_EQ(mapped != MAP_FAILED, true);
    return static_cast<uint8_t*>(mapped);
}

void exchange(uint8_t* area) {
    static unsigned round = 0;
    round += 100;
    fill({area, size}, round + rank);
    MPI_Sendrecv(area, size, MPI_BYTE, next, 0, area + size, size, MPI_BYTE, previous, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    verify({area + size, size}, round + previous);
}

void body() {
    uint8_t* area = map_at(nullptr);
    exchange(area);
    munmap(area, 2 * size);
    area = map_at(nullptr);
    exchange(area);
    exchange(map_at(area));
    madvise(area, 2 * size, MADV_DONTNEED);
    exchange(area);

    const pid_t child = fork();
    if (child == 0) {
        _exit(pause());
    }
    exchange(area);
    kill(child, SIGKILL);
    CHECK_EQ(waitpid(child, nullptr, 0), child);
    CHECK_EQ(system("true"), 0);
    exchange(area);
}

} // namespace

int main() {
    return run_mpi_job(body);
}
