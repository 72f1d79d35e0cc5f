// SPDX-License-Identifier: BSD-3-Clause
// How many messages a sender may still put into its receiver's SRQ.
#pragma once

#include "base/invariant.h"
#include "engine/compiler.h"

#include <algorithm>
#include <utility>

namespace mlx4 {

// The fast path may spend a "quick" credit by a mere decrement. The protocol decides how many are
// quick, and so at which message it is next called, to ask for a grant or to expect one.
class credit_balance {
public:
    MLX4_INLINE bool try_spend_quickly() noexcept { return try_decrement(quick_); }
    MLX4_INLINE void undo_spending() noexcept { ++quick_; }
    MLX4_INLINE bool has_any() const noexcept { return quick_ > 0 || others_ > 0; }

    int total() const noexcept { return quick_ + others_; }
    bool has_quick() const noexcept { return quick_ > 0; }
    // False if there are quick credits anyway, or none at all.
    MLX4_INLINE bool make_rest_quick() noexcept {
        if (has_quick() || others_ == 0) {
            return false;
        }
        quick_ = std::exchange(others_, 0);
        return true;
    }

    void set(int total, int quick) noexcept {
        MLX4_ASSERT(total >= 0);
        quick_ = std::clamp(quick, 0, total);
        others_ = total - quick_;
    }

private:
    int quick_ = 0;
    int others_ = 0;
};

} // namespace mlx4
