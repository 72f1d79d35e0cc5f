// SPDX-License-Identifier: BSD-3-Clause
// RC's flow control, both ends.
//
// The adapter retries for ever when a receiver has no buffer, so nothing is ever lost. Credits only
// keep a fast sender from doing that all the time. Now and then a message asks for the credits that
// were spent so far, and the receiver grants them when its progress gets to that message.
#pragma once

#include "protocol/credit_balance.h"

#include <climits>
#include <utility>

namespace mlx4 {

class rc_credit_sender {
public:
    // A window of 0 is unlimited.
    rc_credit_sender(credit_balance& balance, unsigned window) noexcept
        : balance_(balance), window_(window != 0 ? static_cast<int>(window) : INT_MAX),
          period_(std::min(window_ / 2, first_period)) {
        rebalance(window_);
    }

    // There must be a credit. Returns how many this message asks for, which is mostly none.
    unsigned spend() noexcept {
        if (balance_.try_spend_quickly()) {
            return 0;
        }
        const int left = balance_.total() - 1;
        asked_ = window_ - left;
        period_ = std::min(window_ / 2, longest_period);
        rebalance(left);
        return asked_;
    }

    void on_grant() noexcept { rebalance(balance_.total() + std::exchange(asked_, 0)); }

private:
    // A request also tells the receiver that this sender is busy, so the first comes early.
    static constexpr int first_period = 32;
    static constexpr int longest_period = 256;

    void rebalance(int total) noexcept {
        MLX4_ASSERT(total + asked_ <= window_);
        balance_.set(total, asked_ > 0 ? total : period_ - 1 - (window_ - total));
    }

    credit_balance& balance_;
    int window_;
    int period_;    // of requests, in messages
    int asked_ = 0; // by the one request that is unanswered
};

class rc_credit_receiver {
public:
    void on_request() noexcept { owes_grant_ = true; }
    bool owes_grant() const noexcept { return owes_grant_; }
    void on_grant_sent() noexcept { owes_grant_ = false; }

private:
    bool owes_grant_ = false;
};

} // namespace mlx4
