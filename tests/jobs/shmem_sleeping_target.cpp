// SPDX-License-Identifier: BSD-3-Clause
// Atomics of both widths complete while their target makes no library call, and spare the
// neighbouring word, to which the target keeps storing.
#include "tests/jobs/shmem_job.h"

#include <unistd.h>

namespace {

constexpr int target = 0;
constexpr int increments = 200;

struct words {
    int narrow;
    int neighbour;
    long wide;
    long target_asleep;
    long finished;
};

// Ends only when the others have finished, which they cannot if they need us to make progress.
void sleep_and_store(volatile words& w) {
    constexpr useconds_t nap = 50;
    w.target_asleep = 1;
    for (int stored = 0; w.finished != pes - 1; usleep(nap)) {
        CHECK_EQ(w.neighbour, stored);
        w.neighbour = ++stored;
    }
    CHECK_EQ(w.narrow, (pes - 1) * increments);
    CHECK_EQ(w.wide, (pes - 1) * increments);
}

void increment(words& w) {
    while (shmem_long_g(&w.target_asleep, target) == 0) {
    }
    for (int i = 0; i < increments; ++i) {
        CHECK_EQ(shmem_int_atomic_fetch_inc(&w.narrow, target) >= i, true);
        CHECK_EQ(shmem_long_atomic_fetch_inc(&w.wide, target) >= i, true);
    }
    shmem_long_atomic_inc(&w.finished, target);
    shmem_quiet();
}

} // namespace

int main() {
    return run_shmem_job([] {
        words& w = *symmetric<words>();
        // Open MPI's first access to a PE may need that PE's help, to connect and to fetch keys.
        shmem_long_g(&w.finished, target);
        shmem_barrier_all();
        me == target ? sleep_and_store(w) : increment(w);
    });
}
