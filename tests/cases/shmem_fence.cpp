// SPDX-License-Identifier: BSD-3-Clause
// PE 0 sends each other PE data, a fence and a flag, by puts and by atomics. Then it prints the
// send completions for a fence towards the last PE, and the work requests for a put and a quiet.
#include "sim/mlx4sim.h"
#include "tests/jobs/shmem_job.h"

namespace {

constexpr long rounds = 256;

// The data of odd rounds is written by an atomic, which may take another way than a put.
void send_rounds(long* data, long* flag, int to, bool with_atomics) {
    for (long i = 0; i < rounds; ++i) {
        if (with_atomics && i % 2 == 1) {
            shmem_long_atomic_add(data + i, i + 7, to);
        } else {
            shmem_long_p(data + i, i + 7, to);
        }
        shmem_fence();
        shmem_long_p(flag, i + 1, to);
    }
}

void check_rounds(const volatile long* data, long* flag) {
    for (long i = 0; i < rounds; ++i) {
        shmem_long_wait_until(flag, SHMEM_CMP_GT, i);
        CHECK_EQ(long{data[i]}, i + 7);
    }
}

double per_round(const char* counter, auto&& body) {
    const long before = mlx4sim_counter(counter, 0);
    body();
    return double(mlx4sim_counter(counter, 0) - before) / rounds;
}

} // namespace

int main(int, char** argv) {
    static const char* const requests = argv[1];
    return run_shmem_job([] {
        long* mixed = symmetric<long>(rounds + 1);
        long* plain = symmetric<long>(rounds + 1);
        for (int to = 1; me == 0 && to < pes; ++to) {
            send_rounds(mixed, mixed + rounds, to, true);
        }
        if (me > 0) {
            check_rounds(mixed, mixed + rounds);
        }
        shmem_barrier_all();
        if (me == pes - 1) {
            check_rounds(plain, plain + rounds);
        } else if (me == 0) {
            std::printf("%.2f CQEs a fence\n", per_round("send_cqes", [&] {
                            send_rounds(plain, plain + rounds, pes - 1, false);
                        }));
            shmem_quiet();
            std::printf("%.2f requests a quiet\n", per_round(requests, [&] {
                            for (long i = 0; i < rounds; ++i) {
                                shmem_long_p(mixed, i, pes - 1);
                                shmem_quiet();
                            }
                        }));
        }
    });
}
