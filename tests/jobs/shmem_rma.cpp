// SPDX-License-Identifier: BSD-3-Clause
// OpenSHMEM's puts, gets, ordering, locks and collectives.
#include "tests/jobs/shmem_job.h"

#include <algorithm>

namespace {

constexpr int largest = 1 << 19;

void put_and_get_every_size() {
    auto* inbox = symmetric<uint8_t>(largest + 1) + 1; // at an odd address
    for (const int size : sizes_up_to(largest)) {
        bytes out = pattern(size, size + me), back(size);
        const bool blocking = size % 2 == 0;
        (blocking ? shmem_putmem : shmem_putmem_nbi)(inbox, out.data(), size, next);
        shmem_barrier_all();
        verify(std::span(inbox, size), size + previous);
        (blocking ? shmem_getmem : shmem_getmem_nbi)(back.data(), inbox, size, next);
        shmem_barrier_all();
        verify(back, size + me);
    }
}

// The flag is a static variable, so it lies in another registration than the data.
void fence_orders_data_before_its_flag() {
    constexpr int size = 40000, rounds = 8;
    static long flag = 0;
    auto* inbox = symmetric<uint8_t>(size);
    for (int round = 1; round <= rounds; ++round) {
        const bytes out = pattern(size, round);
        shmem_putmem_nbi(inbox, out.data(), size, next);
        shmem_fence();
        round % 2 ? shmem_long_p(&flag, round, next) : shmem_long_atomic_inc(&flag, next);
        shmem_long_wait_until(&flag, SHMEM_CMP_EQ, round);
        verify(std::span(inbox, size), round);
        shmem_barrier_all();
    }
}

void lock_protects_a_counter() {
    constexpr int increments = 5;
    auto* lock = symmetric<long>();
    auto* counter = symmetric<long>();
    for (int i = 0; i < increments; ++i) {
        shmem_set_lock(lock);
        shmem_long_p(counter, shmem_long_g(counter, 0) + 1, 0);
        shmem_quiet();
        shmem_clear_lock(lock);
    }
    shmem_barrier_all();
    CHECK_EQ(shmem_long_g(counter, 0), pes * increments);
}

long* fresh_sync_array() {
    auto* sync = symmetric<long>(SHMEM_SYNC_SIZE);
    std::fill_n(sync, SHMEM_SYNC_SIZE, SHMEM_SYNC_VALUE);
    shmem_barrier_all();
    return sync;
}

void collectives() {
    constexpr int count = 300;
    auto* source = symmetric<long>(count);
    auto* result = symmetric<long>(count * pes);
    std::generate_n(source, count, [i = 0]() mutable { return i++ * (me + 1); });

    shmem_broadcast64(result, source, count, pes - 1, 0, 0, pes, fresh_sync_array());
    for (int i = 0; i < count && me != pes - 1; ++i) {
        CHECK_EQ(result[i], i * pes);
    }
    shmem_fcollect64(result, source, count, 0, 0, pes, fresh_sync_array());
    for (int i = 0; i < count * pes; ++i) {
        CHECK_EQ(result[i], i % count * (i / count + 1));
    }
    auto* work = symmetric<long>(count + SHMEM_REDUCE_MIN_WRKDATA_SIZE);
    shmem_long_sum_to_all(result, source, count, 0, 0, pes, work, fresh_sync_array());
    for (int i = 0; i < count; ++i) {
        CHECK_EQ(result[i], i * pes * (pes + 1) / 2);
    }
}

} // namespace

int main() {
    return run_shmem_job([] {
        put_and_get_every_size();
        fence_orders_data_before_its_flag();
        lock_protects_a_counter();
        collectives();
    });
}
