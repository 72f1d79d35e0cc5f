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

void credit_lender::settle_all() noexcept {
    holders_.for_each([&](borrower& who) { settle(who); });
    answers_since_settling_ = 0;
}

void credit_lender::dismiss(borrower& who) noexcept {
    blocked_.remove(who);
    renewing_.remove(who);
}

void credit_lender::write_off(borrower& who) noexcept {
    dismiss(who);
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
    const bool is_first = !has_askers();
    if (!blocked_.holds(who)) {
        blocked_.push_back(who);
    }
    if (is_first) {
        answer(who);
    }
}

void credit_lender::on_renewal(borrower& who) noexcept {
    renewing_.push_back(who);
}

void credit_lender::on_repayment(borrower& who, unsigned credits) noexcept {
    who.is_recalled_ = false;
    who.window_ = 0;
    reduce(who, credits);
}

// A renewal is always answered, with nothing if need be. A blocked sender waits for a credit.
void credit_lender::answer(borrower& who) noexcept {
    unsigned credits = std::clamp<int>(available_in_bulk(), 0, appetite(who));
    who.has_last_resort_ = blocked_.holds(who) && who.loan_ == 0 && credits <= 1 && available() > 0;
    credits = who.has_last_resort_ ? 1 : credits;
    if (credits > 0) {
        who.window_ = next_window(who);
        blocked_.remove(who);
        lend(who, credits);
    }
    if (const bool is_renewal = renewing_.holds(who); credits > 0 || is_renewal) {
        renewing_.remove(who);
        ++answers_since_settling_;
        who.send_grant(credits, is_renewal);
    }
}

void credit_lender::answer_blocked() noexcept {
    blocked_.find([&](borrower& who) {
        settle(who);
        answer(who);
        return available() <= 0;
    });
}

void credit_lender::recall(borrower& who) noexcept {
    if (!std::exchange(who.is_recalled_, true)) {
        who.last_contact_ = ticks_;
        holders_.push_back(who);
        who.send_recall();
    }
}

// Idle holders shrink everybody's share.
void credit_lender::recall_an_idle_holder() noexcept {
    const borrower& asker = blocked_.empty() ? renewing_.front() : blocked_.front();
    if (holder_count_ > 1 && next_window(asker) < max_window_) {
        borrower& oldest = holders_.front();
        if (is_idle(oldest) && !blocked_.holds(oldest) && !renewing_.holds(oldest)) {
            recall(oldest);
        }
    }
}

void credit_lender::recall_all() noexcept {
    list<borrower, holding_tag> all;
    all.take_all_from(holders_);
    while (!all.empty()) {
        borrower& who = all.pop_front();
        holders_.push_back(who);
        if (!blocked_.holds(who) && (!who.has_last_resort_ || is_idle(who))) {
            recall(who);
        }
    }
}

unsigned credit_lender::wanted_stock() noexcept {
    unsigned wanted = 0;
    const auto add_appetite = [&](borrower& who) {
        settle(who);
        wanted += appetite(who);
        return wanted >= max_stock_;
    };
    if (stock_ < max_stock_) {
        blocked_.find(add_appetite);
        renewing_.find(add_appetite);
    }
    return wanted == 0 ? 0 : (lent_ + wanted + 1) * 4 / 3 + 1;
}

// No step looks at more borrowers than there are buffers, however many are waiting.
void credit_lender::serve(unsigned stock) noexcept {
    stock_ = stock;
    if (!has_askers()) {
        return;
    }
    renewing_.for_each([&](borrower& who) { settle(who); });
    // Rarely enough to cost each answer only a few steps.
    if (available_in_bulk() <= 0 && answers_since_settling_ >= holder_count_ / 4) {
        settle_all();
    }
    recall_an_idle_holder();
    answer_blocked();
    renewing_.for_each([&](borrower& who) { answer(who); });
    if (!blocked_.empty() && available() <= 0) {
        settle_all();
        answer_blocked();
        if (!blocked_.empty() && available() <= 0) {
            recall_all();
        }
    }
}

} // namespace mlx4
