// SPDX-License-Identifier: BSD-3-Clause
// Point-to-point messages from 0 B to 4 MiB, by each of UCP's protocols.
#include "tests/jobs/mpi_job.h"

#include <sys/mman.h>

namespace {

constexpr int largest = 4 << 20;

void exchange(std::span<uint8_t> out, std::span<uint8_t> in, unsigned seed) {
    fill(out, seed + rank);
    MPI_Status status;
    MPI_Sendrecv(out.data(), out.size(), MPI_BYTE, next, 0, in.data(), in.size(), MPI_BYTE,
                 previous, 0, MPI_COMM_WORLD, &status);
    int count = -1;
    MPI_Get_count(&status, MPI_BYTE, &count);
    CHECK_EQ(count, in.size());
    verify(in, seed + previous);
}

void every_size_at_odd_addresses() {
    constexpr uint8_t guard = 0xa5;
    for (const int size : sizes_up_to(largest)) {
        bytes out(size + 3), in(size + 2, guard);
        exchange(std::span(out).subspan(3), std::span(in).subspan(1, size), size);
        CHECK_EQ(in.front(), guard);
        CHECK_EQ(in.back(), guard);
    }
}

// All have one tag, so they must match in the order sent, whatever protocol each takes.
void mixed_sizes_keep_their_order() {
    constexpr int messages = 120;
    constexpr int sizes[] = {8, 70000, 0, 300, 9000, 64};
    std::vector<bytes> out;
    std::vector<MPI_Request> requests(messages);
    for (int i = 0; i < messages; ++i) {
        out.push_back(pattern(sizes[i % std::size(sizes)], i));
        const auto send = i % 7 == 0 ? MPI_Issend : MPI_Isend;
        send(out[i].data(), out[i].size(), MPI_BYTE, next, 1, MPI_COMM_WORLD, &requests[i]);
    }
    for (int i = 0; i < messages; ++i) {
        MPI_Status status;
        int count = -1;
        MPI_Probe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &status);
        MPI_Get_count(&status, MPI_BYTE, &count);
        CHECK_EQ(count, out[i].size());
        bytes in(count);
        MPI_Recv(in.data(), count, MPI_BYTE, previous, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify(in, i);
    }
    MPI_Waitall(messages, requests.data(), MPI_STATUSES_IGNORE);
}

void strided_datatype() {
    constexpr int blocks = 5000, block = 13, stride = 29;
    MPI_Datatype strided;
    MPI_Type_vector(blocks, block, stride, MPI_BYTE, &strided);
    MPI_Type_commit(&strided);
    bytes out = pattern(size_t{blocks} * stride, rank), in(out.size());
    MPI_Sendrecv(out.data(), 1, strided, next, 2, in.data(), 1, strided, previous, 2,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (size_t i = 0; i < in.size(); ++i) {
        CHECK_EQ(in[i], i % stride < block ? pattern_at(previous, i) : 0);
    }
    MPI_Type_free(&strided);
}

// The same addresses come back with new pages, which a cached registration must not serve.
void remapped_buffers() {
    constexpr size_t size = 1 << 19;
    for (int round = 0; round < 4; ++round) {
        auto* memory = static_cast<uint8_t*>(
            mmap(nullptr, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        exchange({memory, size}, {memory + size, size}, round);
        munmap(memory, 2 * size);
    }
}

} // namespace

int main() {
    return run_mpi_job([] {
        every_size_at_odd_addresses();
        mixed_sizes_keep_their_order();
        strided_datatype();
        remapped_buffers();
    });
}
