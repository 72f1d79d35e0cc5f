// SPDX-License-Identifier: BSD-3-Clause
// Every PE but the first adds to a counter on the first, which prints the sum.
#include "tests/jobs/shmem_job.h"

int main() {
    return run_shmem_job([] {
        constexpr int additions = 600;
        long* counter = symmetric<long>();
        for (int i = 0; me > 0 && i < additions; ++i) {
            shmem_long_atomic_fetch_add(counter, 1, 0);
        }
        shmem_barrier_all();
        if (me == 0) {
            std::printf("%ld additions were lost\n", additions * (pes - 1L) - *counter);
        }
    });
}
