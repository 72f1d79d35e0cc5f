// SPDX-License-Identifier: BSD-3-Clause
// How many active messages an endpoint may still send, and when it should ask for more.
#pragma once

#include "engine/compiler.h"

#include <algorithm>
#include <climits>

namespace mlx4 {

class credit_account {
public:
    // The fast path: credits that can be spent without a thought.
    MLX4_INLINE bool try_spend_from_plenty() noexcept { return try_decrement(plenty_); }
    MLX4_INLINE void undo_spending() noexcept { ++plenty_; }

    int total() const noexcept { return plenty_ + reserve_; }
    bool has_asked() const noexcept { return has_asked_; }

    void make_unlimited() noexcept {
        is_unlimited_ = true;
        plenty_ = INT_MAX - 1;
        reserve_ = 1;
    }

    // Makes the last credit's message ask even if an earlier one has.
    void ask_with_last() noexcept { last_asks_ = 1; }

    // There must be one. True if this message is to ask for more.
    bool spend() noexcept {
        if (try_spend_from_plenty()) {
            return false;
        }
        if (is_unlimited_) {
            make_unlimited();
            return false;
        }
        has_asked_ = true;
        add(-1, false, 0);
        return true;
    }

    // The message that leaves `low_mark` credits will ask again.
    void add(int credits, bool answers_request, int low_mark) noexcept {
        const int all = total() + credits;
        has_asked_ &= !answers_request;
        reserve_ = std::min(all, has_asked_ ? last_asks_ : low_mark + 1);
        plenty_ = all - reserve_;
    }

    // Returns how many were given up.
    int keep_only(int credits) noexcept {
        const int surplus = std::max(total() - credits, 0);
        add(-surplus, false, 0);
        return surplus;
    }

private:
    int plenty_ = 0;
    int reserve_ = 0; // not 0 only while the next message beyond the plenty is to ask
    int last_asks_ = 0;
    bool has_asked_ = false;
    bool is_unlimited_ = false;
};

} // namespace mlx4
