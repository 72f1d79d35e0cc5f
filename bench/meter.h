// SPDX-License-Identifier: BSD-3-Clause
// Brackets the calls whose cost counts, for callgrind and for the clock alike.
#pragma once

#include "bench/adapter.h"

#include <valgrind/callgrind.h>

#include <chrono>
#include <string>

namespace bench {

struct meter {
    using clock = std::chrono::steady_clock;

    template <class Call>
    [[gnu::always_inline]] void measure(Call&& call) {
        const clock::time_point start = clock::now();
        CALLGRIND_TOGGLE_COLLECT;
        call();
        CALLGRIND_TOGGLE_COLLECT;
        elapsed += clock::now() - start;
        ++brackets;
    }

    clock::duration elapsed{};
    long brackets = 0;
    long operations = 0; // counted by whoever measures
};

// Runs `iteration` under callgrind, after as many runs to warm up unless it `is_warm`, and dumps
// what it measured under the label "NAME OPERATIONS BRACKETS". Also prints the adapters' work per
// operation.
template <class Iteration>
void count_instructions(const std::string& name, int iterations, Iteration&& iteration,
                        bool is_warm = false) {
    meter warm_up, counted;
    for (int i = 0; i < iterations && !is_warm; ++i) {
        iteration(warm_up);
    }
    const adapter_work work;
    CALLGRIND_START_INSTRUMENTATION;
    CALLGRIND_ZERO_STATS;
    for (int i = 0; i < iterations; ++i) {
        iteration(counted);
    }
    const std::string label =
        name + " " + std::to_string(counted.operations) + " " + std::to_string(counted.brackets);
    CALLGRIND_DUMP_STATS_AT(label.c_str());
    CALLGRIND_STOP_INSTRUMENTATION;
    work.print(name, counted.operations);
}

// The brackets' own cost, which is subtracted from every row.
inline void measure_nothing(meter& m) {
    m.measure([] {});
    ++m.operations;
}

} // namespace bench
