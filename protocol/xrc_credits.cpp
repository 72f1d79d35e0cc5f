// SPDX-License-Identifier: BSD-3-Clause
// The sender's account, and the receiver's policy.
#include "protocol/xrc_credits.h"

namespace mlx4 {
namespace {

// A quarter of the small buffers is for deep windows, and no sender gets more of it than one of so
// many. With default settings that, less a period, leaves room for a burst of 200.
constexpr unsigned deep_windows = 15;
// Of grants, in messages.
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
        std::min(balance_.total() + static_cast<uint16_t>(grant.small - last_.small), most);
    large_ = std::min<unsigned>(large_ + static_cast<uint16_t>(grant.large - last_.large), most);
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
    MLX4_ASSERT(limits.seats * least_window <= limits.small);
}

void credit_budget::hold_small(allowance& sender, unsigned credits) noexcept {
    const unsigned before = std::exchange(sender.small_, credits);
    small_lent_ += credits - before;
    above_least_ += beyond(credits, least_window) - beyond(before, least_window);
    above_usual_ += beyond(credits, usual_window) - beyond(before, usual_window);
    MLX4_ASSERT(above_least_ + limits_.seats * least_window <= limits_.small);
}

void credit_budget::hold_large(allowance& sender, unsigned credits) noexcept {
    const unsigned before = std::exchange(sender.large_, credits);
    large_lent_ += credits - before;
    large_holders_ += static_cast<unsigned>(credits > 0) - static_cast<unsigned>(before > 0);
    if (credits == 0) {
        recallable_.remove(sender);
    }
    MLX4_ASSERT(large_lent_ <= limits_.large);
}

// Nothing is ever taken back, so a sender that holds more than this only gets none for a while.
unsigned credit_budget::small_window_for(const allowance& sender) const noexcept {
    unsigned window = limits_.small / senders_;
    if (window > usual_window) {
        const unsigned deep = limits_.small / 4;
        const unsigned left = beyond(deep, above_usual_ - beyond(sender.small_, usual_window));
        window = usual_window + std::min(deep / std::max(senders_, deep_windows), left / 4);
    }
    // Every seat, taken or not, keeps its least window.
    const unsigned unclaimed = limits_.small - limits_.seats * least_window - above_least_;
    return std::min(
        {window, sender.max_window_, std::max(sender.small_, least_window) + unclaimed});
}

void credit_budget::top_up_small(allowance& sender) noexcept {
    const unsigned wanted = beyond(small_window_for(sender), sender.small_);
    const unsigned given =
        std::min(wanted, beyond(supply_.small_buffers(small_lent_ + wanted), small_lent_));
    hold_small(sender, sender.small_ + given);
    sender.grant_.small += given;
    sender.grant_.mark = mark_of(sender.small_);
}

// False if the window could not be filled.
bool credit_budget::top_up_large(allowance& sender, unsigned window) noexcept {
    sender.large_window_ = std::min(window, sender.max_window_);
    sender.last_large_use_ = ticks_;
    const unsigned wanted = beyond(sender.large_window_, sender.large_);
    const unsigned stock = supply_.large_buffers(std::min(large_lent_ + wanted, limits_.large));
    const unsigned given = std::min(wanted, beyond(std::min(stock, limits_.large), large_lent_));
    hold_large(sender, sender.large_ + given);
    sender.grant_.large += given;
    if (sender.large_ > 0) {
        recallable_.push_back(sender);
    }
    return given == wanted;
}

// The first senders get large credits unasked, each a third of what is left of three quarters.
void credit_budget::admit(allowance& sender) noexcept {
    MLX4_ASSERT(has_seat());
    ++senders_;
    ++division_;
    top_up_small(sender);
    top_up_large(sender, beyond(limits_.large - limits_.large / 4, large_lent_) / 3);
}

// The window of large credits doubles each time that they are used, up to a fair share.
void credit_budget::replenish(allowance& sender, const credit_use& used) noexcept {
    const unsigned before = sender.small_;
    hold_small(sender, beyond(before, used.messages));
    top_up_small(sender);
    division_ += sender.small_ != before ? 1 : 0;
    sender.settled_in_ = sender.small_ == small_window_for(sender) ? division_ : 0;
    if (used.large == 0 && !used.lacked_large) {
        return;
    }
    hold_large(sender, beyond(sender.large_, used.large));
    const unsigned holders = large_holders_ + (sender.large_ == 0 ? 1 : 0);
    const unsigned share = std::max(limits_.large / holders, 1U);
    const unsigned wanted =
        std::min(std::max(2 * sender.large_window_, usual_window), limits_.large);
    if (!top_up_large(sender, std::min(wanted, share)) || share < wanted) {
        recall_idle_holders();
    }
}

void credit_budget::recall_idle_holders() noexcept {
    constexpr unsigned most_at_once = 4;
    constexpr unsigned idle_ticks = 2;
    for (unsigned count = 0; count < most_at_once && !recallable_.empty() &&
                             ticks_ - recallable_.front().last_large_use_ >= idle_ticks;
         ++count) {
        allowance& holder = recallable_.pop_front();
        if (!std::exchange(holder.is_recalled_, true)) {
            holder.send_recall();
        }
    }
}

void credit_budget::on_repayment(allowance& sender, unsigned credits) noexcept {
    sender.is_recalled_ = false;
    sender.large_window_ = 0;
    hold_large(sender, beyond(sender.large_, credits));
}

void credit_budget::dismiss(allowance& sender) noexcept {
    hold_small(sender, 0);
    hold_large(sender, 0);
    --senders_;
    ++division_;
}

} // namespace mlx4
