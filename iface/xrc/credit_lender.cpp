// SPDX-License-Identifier: BSD-3-Clause
// The lending policy.
#include "iface/xrc/credit_lender.h"

#include <algorithm>

namespace mlx4 {
namespace {

constexpr unsigned first_window = 4;

} // namespace

credit_lender::credit_lender(unsigned max_stock, unsigned max_window) noexcept
    : max_stock_(max_stock), max_window_(std::clamp(max_window, 1U, (max_stock + 1) / 2)) {}

// One buffer is never lent, for a message from a sender that we have given up on.
int credit_lender::available() const noexcept {
    return static_cast<int>(stock_) - 1 - static_cast<int>(lent_);
}

int credit_lender::available_in_bulk() const noexcept {
    return available() - static_cast<int>(stock_ / 4);
}

unsigned credit_lender::next_window(const borrower& who) const noexcept {
    const unsigned share = (max_stock_ - max_stock_ / 4) / std::max(holder_count_, 1U);
    return std::max(1U, std::min({std::max(2 * who.window_, first_window), share, max_window_}));
}

unsigned credit_lender::appetite(const borrower& who) const noexcept {
    const unsigned window = next_window(who);
    return window - std::min(who.loan_, window);
}

void credit_lender::lend(borrower& who, unsigned credits) noexcept {
    if (credits == 0) {
        return;
    }
    holder_count_ += who.loan_ == 0 ? 1 : 0;
    holders_.push_back(who);
    who.granted_ += credits;
    who.loan_ += credits;
    who.last_contact_ = ticks_;
    lent_ += credits;
}

void credit_lender::reduce(borrower& who, unsigned credits) noexcept {
    credits = std::min(credits, who.loan_);
    who.loan_ -= credits;
    lent_ -= credits;
    if (credits > 0 && who.loan_ == 0) {
        holders_.remove(who);
        --holder_count_;
    }
}

void credit_lender::settle(borrower& who) noexcept {
    const uint32_t received = who.messages_received();
    reduce(who, received - std::exchange(who.settled_, received));
}

void credit_lender::write_off(borrower& who) noexcept {
    askers_.remove(who);
    reduce(who, who.loan_);
}

unsigned credit_lender::welcome(borrower& who) noexcept {
    const unsigned credits = std::min(first_window, max_window_);
    if (has_askers() || available_in_bulk() < static_cast<int>(credits)) {
        return 0;
    }
    who.window_ = credits;
    lend(who, credits);
    return credits;
}

void credit_lender::on_blocked(borrower& who, uint32_t credits_seen) noexcept {
    if (credits_seen != who.granted_) {
        return; // a grant is on its way
    }
    who.is_blocked_ = true;
    if (!askers_.holds(who) && (has_askers() || !try_to_serve(who))) {
        askers_.push_back(who);
    }
}

void credit_lender::on_renewal(borrower& who) noexcept {
    who.renews_ = true;
    if (!askers_.holds(who)) {
        askers_.push_back(who);
    }
}

void credit_lender::on_repayment(borrower& who, unsigned credits) noexcept {
    who.is_recalled_ = false;
    who.window_ = 0;
    reduce(who, credits);
}

// A renewal is always answered, with nothing if need be. A blocked sender waits for a credit.
bool credit_lender::try_to_serve(borrower& who) noexcept {
    unsigned credits = std::clamp<int>(available_in_bulk(), 0, appetite(who));
    who.has_last_resort_ = who.is_blocked_ && who.loan_ == 0 && credits <= 1 && available() > 0;
    credits = who.has_last_resort_ ? 1 : credits;
    if (credits > 0) {
        who.window_ = next_window(who);
        who.is_blocked_ = false;
        lend(who, credits);
    }
    if (credits > 0 || who.renews_) {
        who.send_grant(credits, std::exchange(who.renews_, false));
    }
    return !who.is_blocked_;
}

void credit_lender::recall(borrower& who) noexcept {
    if (!std::exchange(who.is_recalled_, true)) {
        who.last_contact_ = ticks_;
        holders_.push_back(who);
        who.send_recall();
    }
}

unsigned credit_lender::wanted_stock() noexcept {
    unsigned wanted = 0;
    askers_.find([&](borrower& who) {
        settle(who);
        wanted += appetite(who);
        return wanted >= max_stock_;
    });
    return wanted == 0 ? 0 : (lent_ + wanted + 1) * 4 / 3 + 1;
}

void credit_lender::serve(unsigned stock) noexcept {
    stock_ = stock;
    if (!has_askers()) {
        return;
    }
    if (available_in_bulk() <= 0) {
        holders_.for_each([&](borrower& who) { settle(who); });
    }
    // Idle holders shrink everybody's share.
    if (holder_count_ > 1 && next_window(askers_.front()) < max_window_ &&
        is_idle(holders_.front()) && !askers_.holds(holders_.front())) {
        recall(holders_.front());
    }
    askers_.for_each([&](borrower& who) {
        if (who.renews_ || available() > 0) {
            settle(who);
            if (try_to_serve(who)) {
                askers_.remove(who);
            }
        }
    });
    if (has_askers() && available() <= 0) {
        list<borrower, holding_tag> all;
        all.take_all_from(holders_);
        while (!all.empty()) {
            borrower& who = all.pop_front();
            holders_.push_back(who);
            if (!who.is_blocked_ && (!who.has_last_resort_ || is_idle(who))) {
                recall(who);
            }
        }
    }
}

} // namespace mlx4
