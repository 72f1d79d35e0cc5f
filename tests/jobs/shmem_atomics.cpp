// SPDX-License-Identifier: BSD-3-Clause
// Every OpenSHMEM atomic at both widths, with all PEs contending for one word of PE 0.
// The arguments name parts to leave out: cswap32, cswap64, bits32 or bits64.
#include "tests/jobs/shmem_job.h"

#include <set>
#include <string>

namespace {

constexpr int owner = 0;
constexpr int rounds = 20;

std::set<std::string> left_out;

template <class T>
struct atomics {
    void (*add)(T*, T, int), (*set)(T*, T, int);
    void (*bit_and)(T*, T, int), (*bit_or)(T*, T, int), (*bit_xor)(T*, T, int);
    T (*fetch_add)(T*, T, int), (*swap)(T*, T, int);
    T (*fetch_and)(T*, T, int), (*fetch_or)(T*, T, int), (*fetch_xor)(T*, T, int);
    T (*compare_swap)(T*, T, T, int);
    T (*fetch)(const T*, int);
};

#define ATOMICS(type)                                                                              \
    {                                                                                              \
        shmem_##type##_atomic_add, shmem_##type##_atomic_set, shmem_##type##_atomic_and,           \
            shmem_##type##_atomic_or, shmem_##type##_atomic_xor, shmem_##type##_atomic_fetch_add,  \
            shmem_##type##_atomic_swap, shmem_##type##_atomic_fetch_and,                           \
            shmem_##type##_atomic_fetch_or, shmem_##type##_atomic_fetch_xor,                       \
            shmem_##type##_atomic_compare_swap, shmem_##type##_atomic_fetch                        \
    }

// `word` lies between two that must keep their value.
template <class T>
class contest {
public:
    contest(const atomics<T>& operations, int position)
        : op_(operations), word_(symmetric<T>(4) + position), total_(symmetric<T>()) {
        word_[-1] = word_[1] = guard;
    }

    void run() {
        additions();
        swaps();
        if (wanted("cswap")) {
            compare_and_swaps();
        }
        if (wanted("bits")) {
            bit_operations();
        }
        CHECK_EQ(word_[-1], guard);
        CHECK_EQ(word_[1], guard);
    }

private:
    static constexpr T guard = static_cast<T>(0x5a5a5a5a5a5a5a5a);

    static bool wanted(const std::string& part) {
        return !left_out.contains(part + std::to_string(8 * sizeof(T)));
    }

    void start_from(T value) {
        shmem_barrier_all();
        if (me == pes - 1) {
            op_.set(word_, value, owner);
            op_.set(total_, 0, owner);
        }
        shmem_barrier_all();
    }

    T settled(const T* location) {
        shmem_barrier_all();
        return op_.fetch(location, owner);
    }

    // Starts just below zero, so that the carry runs through every bit and must stop there.
    void additions() {
        const T start = -T{rounds}, tickets = pes * rounds;
        start_from(start);
        for (int i = 0; i < rounds; ++i) {
            op_.add(total_, op_.fetch_add(word_, 1, owner) - start, owner);
        }
        CHECK_EQ(settled(word_), T(start + tickets));
        CHECK_EQ(settled(total_), tickets * (tickets - 1) / 2);
    }

    // Every value that is swapped in comes out once, or is there at the end.
    void swaps() {
        const T values = pes * rounds;
        start_from(0);
        for (int i = 1; i <= rounds; ++i) {
            op_.add(total_, op_.swap(word_, me * rounds + i, owner), owner);
        }
        CHECK_EQ(settled(total_) + settled(word_), values * (values + 1) / 2);
    }

    void compare_and_swaps() {
        start_from(guard);
        T expected = 0;
        for (int won = 0; won < rounds / 4;) {
            const T found = op_.compare_swap(word_, expected, expected + 1, owner);
            won += found == expected;
            expected = found + (found == expected);
        }
        CHECK_EQ(settled(word_), guard + pes * (rounds / 4));
    }

    // Each PE owns a bit at either end of the word, and must find them as it left them.
    void bit_operations() {
        const T mine = (T{1} << me) | (T{1} << (8 * sizeof(T) - 1 - me));
        start_from(0);
        for (int i = 0; i < rounds / 4; ++i) {
            CHECK_EQ(op_.fetch_or(word_, mine, owner) & mine, 0);
            CHECK_EQ(op_.fetch_xor(word_, mine, owner) & mine, mine);
            op_.bit_xor(word_, mine, owner);
            shmem_fence();
            CHECK_EQ(op_.fetch_and(word_, ~mine, owner) & mine, mine);
            op_.bit_or(word_, mine, owner);
            shmem_fence();
            CHECK_EQ(op_.fetch(word_, owner) & mine, mine);
            op_.bit_and(word_, ~mine, owner);
            shmem_fence();
        }
        CHECK_EQ(settled(word_), 0);
    }

    atomics<T> op_;
    T* word_;
    T* total_;
};

} // namespace

int main(int argc, char** argv) {
    left_out = {argv + 1, argv + argc};
    return run_shmem_job([] {
        contest<unsigned long>(ATOMICS(ulong), 1).run();
        // A 32-bit word in each half of a 64-bit one.
        contest<unsigned>(ATOMICS(uint), 1).run();
        contest<unsigned>(ATOMICS(uint), 2).run();
    });
}
