// A producer posts a few operations that end with an atomic on a flag, and then spins with no
// library call until its consumer has seen the flag. Whatever waits for the producer's next call
// hangs the job. The consumer checks that the data came before the flag.
#include "tests/jobs/shmem_job.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <string>

namespace {

// p: put, n: non-blocking put, g: non-blocking get, f: fence, 3 and 6: an increment of the 32-bit
// or the 64-bit flag. Each is repeated back to back. The last row has its data behind the flag.
const std::string patterns[] = {"pf3", "nf3",  "pf6",   "g3",   "36",
                                "63",  "pf36", "3fnf3", "3fn6", "3n"};
constexpr size_t longest = 300'000;
constexpr int most_repeats = 4;

struct board {
    int narrow;
    int unused;
    long wide;
    long seen;
    uint8_t data[most_repeats][longest];
};

const char* current = "";

void spin_until(auto&& holds) {
    while (!holds()) {
        sched_yield();
    }
}

void produce(shmem_ctx_t context, board& shared, const std::string& pattern, const bytes& data,
             int repeats) {
    static long fetched;
    for (int repeat = 0; repeat < repeats; ++repeat) {
        for (const char step : pattern) {
            if (step == 'p' || step == 'n') {
                (step == 'p' ? shmem_ctx_putmem : shmem_ctx_putmem_nbi)(
                    context, shared.data[repeat], data.data(), data.size(), next);
            } else if (step == 'g') {
                shmem_ctx_getmem_nbi(context, &fetched, &shared.seen, sizeof fetched, next);
            } else if (step == 'f') {
                shmem_ctx_fence(context);
            } else if (step == '3') {
                shmem_ctx_int_atomic_inc(context, &shared.narrow, next);
            } else {
                shmem_ctx_long_atomic_inc(context, &shared.wide, next);
            }
        }
    }
}

void consume(board& shared, const std::string& pattern, const bytes& data, int repeats) {
    const volatile board& watched = shared;
    spin_until([&] {
        return watched.narrow == std::ranges::count(pattern, '3') * repeats &&
               watched.wide == std::ranges::count(pattern, '6') * repeats;
    });
    for (int repeat = 0; repeat < repeats && pattern.find_first_of("pn") != pattern.npos;
         ++repeat) {
        const auto has_landed = [&] {
            return std::equal(data.begin(), data.end(), watched.data[repeat]);
        };
        pattern.back() == 'n' ? spin_until(has_landed) : CHECK_EQ(has_landed(), true);
    }
    shared.narrow = 0;
    shared.wide = 0;
}

} // namespace

int main() {
    return run_shmem_job([] {
        std::signal(SIGALRM, [](int) {
            dprintf(STDERR_FILENO, "PE %d hangs in pattern %s\n", me, current);
            _exit(EXIT_FAILURE);
        });
        board& shared = *symmetric<board>();
        shmem_ctx_t context = nullptr; // no other call makes progress on a private one
        CHECK_EQ(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context), 0);
        // UCP's wire-up of each of its endpoints must be over, or a barrier waits for it.
        for (int pe = 0; pe < pes; ++pe) {
            shmem_ctx_long_g(context, &shared.seen, pe);
        }
        shmem_ctx_quiet(context);
        long round = 0;
        for (const std::string& each : patterns) {
            current = each.c_str();
            for (const size_t size : {size_t{8}, size_t{100}, size_t{9000}, longest}) {
                for (const int repeats : {1, most_repeats}) {
                    const bytes data = pattern(size, ++round);
                    shmem_barrier_all();
                    alarm(10);
                    if (me == 0) {
                        produce(context, shared, each, data, repeats);
                        spin_until([&] { return std::atomic_ref(shared.seen) == round; });
                    } else {
                        consume(shared, each, data, repeats);
                        shmem_ctx_long_p(context, &shared.seen, round, next);
                    }
                    shmem_ctx_quiet(context);
                    alarm(0);
                }
            }
        }
        shmem_ctx_destroy(context);
    });
}
