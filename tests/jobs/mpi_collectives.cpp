// SPDX-License-Identifier: BSD-3-Clause
// Collectives, which connect every pair of ranks at once.
#include "tests/jobs/mpi_job.h"

namespace {

std::span<uint8_t> part(bytes& whole, int index) {
    const size_t size = whole.size() / ranks;
    return std::span(whole).subspan(index * size, size);
}

void all_to_all(int size) {
    bytes out(size * ranks), in(out.size());
    for (int peer = 0; peer < ranks; ++peer) {
        fill(part(out, peer), rank * ranks + peer);
    }
    MPI_Alltoall(out.data(), size, MPI_BYTE, in.data(), size, MPI_BYTE, MPI_COMM_WORLD);
    for (int peer = 0; peer < ranks; ++peer) {
        verify(part(in, peer), peer * ranks + rank);
    }
}

void broadcast(int size, int root) {
    bytes data = rank == root ? pattern(size, root) : bytes(size);
    MPI_Bcast(data.data(), size, MPI_BYTE, root, MPI_COMM_WORLD);
    verify(data, root);
}

void all_gather(int size) {
    bytes mine = pattern(size, rank), all(size * ranks);
    MPI_Allgather(mine.data(), size, MPI_BYTE, all.data(), size, MPI_BYTE, MPI_COMM_WORLD);
    for (int peer = 0; peer < ranks; ++peer) {
        verify(part(all, peer), peer);
    }
}

void scatter_and_gather(int size, int root) {
    bytes all = pattern(size * ranks, root), mine(size), back(all.size());
    MPI_Scatter(all.data(), size, MPI_BYTE, mine.data(), size, MPI_BYTE, root, MPI_COMM_WORLD);
    MPI_Gather(mine.data(), size, MPI_BYTE, back.data(), size, MPI_BYTE, root, MPI_COMM_WORLD);
    if (rank == root) {
        verify(back, root);
    }
}

void all_reduce(int count) {
    std::vector<long> values(count);
    for (int i = 0; i < count; ++i) {
        values[i] = long{i} * (rank + 1);
    }
    MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < count; ++i) {
        CHECK_EQ(values[i], long{i} * ranks * (ranks + 1) / 2);
    }
}

} // namespace

int main() {
    return run_mpi_job([] {
        int root = 0;
        for (const int size : {1, 24, 200, 3000, 20000, 150000}) {
            all_to_all(size);
            broadcast(size, root);
            all_gather(size);
            scatter_and_gather(size, root);
            all_reduce(size);
            MPI_Barrier(MPI_COMM_WORLD);
            root = (root + 1) % ranks;
        }
    });
}
