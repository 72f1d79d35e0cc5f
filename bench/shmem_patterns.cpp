// SPDX-License-Identifier: BSD-3-Clause
// shmem_patterns METHOD FOLDER: OpenSHMEM's patterns of the scorecard. See cells.h.
#include "bench/cells.h"

#include <shmem.h>

#include <random>

namespace {

using namespace bench;

constexpr int burst = 64;
constexpr size_t room = 4 << 20, table_length = 4096;

struct symmetric_memory {
    long flag, counter;
    int narrow_counter;
    std::array<long, table_length> table;
    alignas(64) std::array<unsigned char, room> data;
} * heap;
std::vector<unsigned char> local(room);
long updates_sent = 0;

void put_and_quiet(int bytes, int origin) {
    if (rank == origin) {
        shmem_putmem(heap->data.data(), local.data(), bytes, 1 - rank);
        shmem_quiet();
    }
}

void put_fence_flag(int bytes, int origin) {
    if (rank == origin) {
        for (int i = 0; i < burst; ++i) {
            shmem_putmem(heap->data.data(), local.data(), bytes, 1 - rank);
            shmem_fence();
            shmem_long_p(&heap->flag, i, 1 - rank);
        }
        shmem_quiet();
    }
}

void fetch_add(int bytes, int origin) {
    static long added = 0, narrow_added = 0;
    if (rank == origin &&
        (bytes == sizeof(long)
             ? shmem_long_atomic_fetch_add(&heap->counter, 1, 1 - rank) != added++
             : shmem_int_atomic_fetch_add(&heap->narrow_counter, 1, 1 - rank) != narrow_added++)) {
        fail("wrong result from a fetch-add");
    }
}

void random_updates(int bytes, int /*origin*/) {
    static std::minstd_rand draw(rank + 1); // NOLINT(cert-msc32-c,cert-msc51-cpp): runs must repeat
    for (int i = 0; i < burst; ++i, ++updates_sent) {
        // The adapter's atomics and the CPU's must not meet on one word, so the widths have a half
        // of the table each.
        long* word = &heap->table[draw() % (table_length / 2)];
        const int target = static_cast<int>((rank + 1 + draw() % (ranks - 1)) % ranks);
        bytes == sizeof(long)
            ? shmem_long_atomic_add(word, 1, target)
            : shmem_int_atomic_add(reinterpret_cast<int*>(word + table_length / 2), 1, target);
    }
    shmem_quiet();
}

constexpr pattern patterns[] = {{"put_quiet", put_and_quiet, true},
                                {"put_fence_flag", put_fence_flag, true},
                                {"fetch_add", fetch_add, true},
                                {"random_updates", random_updates, false}};

// Every rank has sent as many updates, so this many must have arrived in all.
void check_updates() {
    heap->flag = 0;
    for (const long word : heap->table) {
        heap->flag += word;
    }
    shmem_barrier_all();
    long arrived = 0;
    for (int each = 0; each < ranks; ++each) {
        arrived += shmem_long_g(&heap->flag, each);
    }
    if (arrived != updates_sent * ranks) {
        fail("updates were lost");
    }
}

} // namespace

int main(int /*argc*/, char** argv) {
    shmem_init();
    rank = shmem_my_pe();
    ranks = shmem_n_pes();
    job.open(argv[2]);
    heap = static_cast<symmetric_memory*>(shmem_calloc(1, sizeof(symmetric_memory)));
    shmem_barrier_all();
    measure_cells(argv[1], cells_in(argv[2]), patterns);
    shmem_barrier_all();
    check_updates();
    shmem_finalize();
}
