// SPDX-License-Identifier: BSD-3-Clause
// The sender's account, and the receiver's policy.
#include "protocol/xrc_credits.h"

namespace mlx4 {
namespace {

// A quarter of the credits is for windows above the usual size. One sender gets at most this
// fraction of that quarter, which with default settings admits a burst of 200 messages.
constexpr unsigned deep_windows = 15;
// The most messages between two grants.
constexpr unsigned longest_period = 64;

constexpr unsigned beyond(unsigned value, unsigned level) noexcept {
    return value - std::min(value, level);
}

// Half of a window is spent between grants. Of a small one it is two thirds, since each grant costs
// both ends as much as two messages.
constexpr unsigned mark_of(unsigned window) noexcept {
    return window <= credit_budget::usual_window
               ? (window + 1) / 3
               : std::max(window / 2, beyond(window, longest_period));
}

} // namespace

void xrc_credit_sender::on_grant(const credit_grant& grant) noexcept {
    constexpr int most = INT16_MAX; // no receiver has more buffers
    if (grant.precedes(last_) || grant.packed() == last_.packed()) {
        return;
    }
    const int total =
        std::min(balance_.total() + static_cast<uint16_t>(grant.total - last_.total), most);
    last_ = grant;
    state_ = total > grant.mark ? state::above_mark : state::below_mark;
    balance_.set(total, total > grant.mark ? total - grant.mark - 1 : total);
}

void xrc_credit_sender::spend() noexcept {
    MLX4_ASSERT(balance_.has_any());
    pass_mark();
    balance_.try_spend_quickly();
}

credit_budget::credit_budget(buffer_supply& supply, const sizes& limits) noexcept
    : supply_(supply), limits_(limits) {
    MLX4_ASSERT(limits.max_senders * least_window <= limits.credits);
}

void credit_budget::hold(allowance& sender, unsigned credits) noexcept {
    const unsigned before = std::exchange(sender.credits_, credits);
    lent_ += credits - before;
    above_least_ += beyond(credits, least_window) - beyond(before, least_window);
    above_usual_ += beyond(credits, usual_window) - beyond(before, usual_window);
    MLX4_ASSERT(above_least_ + limits_.max_senders * least_window <= limits_.credits);
}

// Credits are never taken back. A sender that holds more than its window gets no new ones until it
// has spent the excess.
unsigned credit_budget::window_for(const allowance& sender) const noexcept {
    unsigned window = limits_.credits / senders_;
    if (window > usual_window) {
        const unsigned deep = limits_.credits / 4;
        const unsigned left = beyond(deep, above_usual_ - beyond(sender.credits_, usual_window));
        window = usual_window + std::min(deep / std::max(senders_, deep_windows), left / 4);
    }
    // The least window is kept free for every sender that may still come.
    const unsigned unclaimed = limits_.credits - limits_.max_senders * least_window - above_least_;
    return std::min(
        {window, sender.max_window_, std::max(sender.credits_, least_window) + unclaimed});
}

void credit_budget::top_up(allowance& sender) noexcept {
    const unsigned wanted = beyond(window_for(sender), sender.credits_);
    const unsigned given = std::min(wanted, beyond(supply_.provide(lent_ + wanted), lent_));
    hold(sender, sender.credits_ + given);
    sender.grant_.total += given;
    sender.grant_.mark = mark_of(sender.credits_);
}

void credit_budget::admit(allowance& sender) noexcept {
    MLX4_ASSERT(has_room());
    ++senders_;
    ++division_;
    top_up(sender);
}

void credit_budget::replenish(allowance& sender, unsigned messages) noexcept {
    const unsigned before = sender.credits_;
    hold(sender, beyond(before, messages));
    top_up(sender);
    division_ += sender.credits_ != before ? 1 : 0;
    sender.settled_in_ = sender.credits_ == window_for(sender) ? division_ : 0;
}

void credit_budget::dismiss(allowance& sender) noexcept {
    hold(sender, 0);
    --senders_;
    ++division_;
}

} // namespace mlx4
