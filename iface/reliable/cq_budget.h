// SPDX-License-Identifier: BSD-3-Clause
// Room in the CQ. Every outstanding WQE may turn into a CQE if its QP fails, so each is charged
// until it is retired, and the CQ can never overrun.
//
// The last eighth is a reserve. There every post asks for a CQE, and a queue gets only its share,
// so that peers who do not take their messages cannot stop the traffic to the others.
#pragma once

#include "base/invariant.h"
#include "engine/compiler.h"

#include <algorithm>

namespace mlx4 {

class cq_budget {
public:
    explicit cq_budget(int entries) noexcept
        : above_reserve_(entries - entries / 8), reserve_(entries / 8),
          for_nops_(std::max(1, reserve_ / 4)) {}

    MLX4_INLINE bool try_charge_above_reserve() noexcept { return try_decrement(above_reserve_); }
    MLX4_INLINE void refund(unsigned wqes) noexcept { above_reserve_ += static_cast<int>(wqes); }
    bool is_low() const noexcept { return above_reserve_ <= 0; }

    // For one of `queues` queues, which has `outstanding` WQEs.
    bool admits(unsigned outstanding, unsigned queues) const noexcept {
        const unsigned share = std::max((reserve_ - for_nops_) / queues, 1U);
        return !is_low() || (above_reserve_ + reserve_ > for_nops_ && outstanding < share);
    }
    // A signalled NOP frees the room of its queue's unsignalled WQEs, so it may use the last entry.
    bool admits_nop() const noexcept { return above_reserve_ + reserve_ > 0; }

    // Takes one entry. Returns whether it came from the reserve.
    bool charge() noexcept {
        MLX4_ASSERT(admits_nop());
        return --above_reserve_ < 0;
    }

private:
    int above_reserve_;
    int reserve_;
    int for_nops_;
};

} // namespace mlx4
