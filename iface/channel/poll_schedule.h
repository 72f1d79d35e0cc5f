// SPDX-License-Identifier: BSD-3-Clause
// Decides, with one decrement, whether a poll of the channel ends with more than polling.
#pragma once

#include "engine/compiler.h"

#include <utility>

namespace mlx4 {

class poll_schedule {
public:
    // Counts a poll. If it is true, call restart().
    MLX4_INLINE bool is_due() noexcept { return --polls_until_due_ == 0; }

    // Makes the current poll due, or else the next.
    MLX4_INLINE void hurry() noexcept { polls_skipped_ += std::exchange(polls_until_due_, 1) - 1; }

    // True once in so many polls, however often they were hurried: time to read the clock.
    bool restart() noexcept {
        constexpr unsigned polls_between_clock_reads = 32;
        const bool reads_clock = polls_skipped_ == 0;
        polls_until_due_ =
            reads_clock ? polls_between_clock_reads : std::exchange(polls_skipped_, 0);
        return reads_clock;
    }

private:
    unsigned polls_until_due_ = 1;
    unsigned polls_skipped_ = 0;
};

} // namespace mlx4
