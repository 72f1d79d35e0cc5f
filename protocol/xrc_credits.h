// SPDX-License-Identifier: BSD-3-Clause
// XRC's flow control, both ends.
//
// A message that found an SRQ empty would stall its sender's traffic to the whole node, so a credit
// is a buffer that is posted. Every sender has a standing allowance of small buffers, which is
// never recalled and is replenished while a third is left. Large buffers are lent to those who use
// them, and only for speed: a sender without one announces its message (announcements.h). So no
// sender ever needs another's progress.
#pragma once

#include "base/lists.h"
#include "protocol/credit_balance.h"

#include <cstdint>

namespace mlx4 {

// The longest message that takes only a small buffer.
inline constexpr unsigned small_buffer_size = 256;

// It counts all credits ever granted, modulo 2^16, so one that is lost is made good by the next.
struct credit_grant {
    uint16_t small = 0; // every message takes one of these
    uint16_t large = 0; // and a long one one of these too
    uint16_t mark = 0;  // the next grant is due when so many small ones are left

    uint64_t packed() const noexcept {
        return uint64_t{small} << 32 | uint64_t{large} << 16 | mark;
    }
    static credit_grant unpack(uint64_t word) noexcept {
        return {static_cast<uint16_t>(word >> 32), static_cast<uint16_t>(word >> 16),
                static_cast<uint16_t>(word)};
    }
    bool precedes(const credit_grant& other) const noexcept {
        return static_cast<int16_t>(small - other.small) < 0 ||
               static_cast<int16_t>(large - other.large) < 0;
    }
};

class xrc_credit_sender {
public:
    explicit xrc_credit_sender(credit_balance& balance) noexcept : balance_(balance) {}

    void on_grant(const credit_grant& grant) noexcept;
    const credit_grant& last_grant() const noexcept { return last_; }

    // The quick credits end at the mark. From there a grant is expected, and the rest are quick.
    // False if there are quick credits anyway, or none at all.
    MLX4_INLINE bool pass_mark() noexcept {
        if (!balance_.make_rest_quick()) {
            return false;
        }
        state_ = state::below_mark;
        return true;
    }
    // There must be a credit.
    void spend() noexcept;
    bool expects_grant() const noexcept { return state_ != state::above_mark; }
    // Grants may be lost, so a sender with no credit asks for a reliable one. True only once.
    bool must_ask() noexcept { return std::exchange(state_, state::asked) != state::asked; }

    MLX4_INLINE bool has_large() const noexcept { return large_ > 0; }
    MLX4_INLINE void spend_large() noexcept {
        MLX4_ASSERT(has_large());
        --large_;
    }
    // After a recall. Returns how many large credits go back.
    unsigned give_up_large() noexcept { return std::exchange(large_, 0); }

private:
    enum class state : uint8_t { above_mark, below_mark, asked };

    credit_balance& balance_;
    unsigned large_ = 0;
    credit_grant last_;
    state state_ = state::above_mark;
};

// What one sender holds, as its receiver last saw it.
class allowance : public list_hook<allowance> {
public:
    explicit allowance(unsigned max_window) noexcept : max_window_(std::max(max_window, 1U)) {}

    const credit_grant& grant() const noexcept { return grant_; }
    unsigned small_held() const noexcept { return small_; }
    // After so many messages, or large ones, credit_budget::replenish is due.
    unsigned small_period() const noexcept { return small_ - grant_.mark; }
    unsigned large_period() const noexcept { return (large_ + 1) / 2; }

    // Asks the sender to repay its large credits.
    virtual void send_recall() noexcept = 0;

protected:
    ~allowance() = default;

private:
    friend class credit_budget;

    credit_grant grant_;
    unsigned max_window_;
    unsigned small_ = 0;
    unsigned large_ = 0;
    unsigned large_window_ = 0;
    unsigned last_large_use_ = 0; // in ticks
    bool is_recalled_ = false;    // and the repayment has not come
    uint64_t settled_in_ = 0;     // the division in which it had just its window of small credits
};

// What a sender has used since it was last replenished.
struct credit_use {
    unsigned messages = 0;
    unsigned large = 0;
    bool lacked_large = false;
};

// The two SRQs behind a budget.
class buffer_supply {
public:
    // Each posts more buffers if it can, and returns how many there are, with those in use.
    virtual unsigned small_buffers(unsigned wanted) noexcept = 0;
    virtual unsigned large_buffers(unsigned wanted) noexcept = 0;

protected:
    ~buffer_supply() = default;
};

// Divides the buffers of two SRQs among a bounded number of senders.
class credit_budget {
public:
    // What every sender is sure of, and what it gets if the budget allows. More than that comes
    // from a part of the budget that the senders of a small job share.
    static constexpr unsigned least_window = 4;
    static constexpr unsigned usual_window = 16;

    struct sizes {
        unsigned small;
        unsigned large;
        unsigned seats; // at most small / least_window
    };

    credit_budget(buffer_supply& supply, const sizes& limits) noexcept;

    bool has_seat() const noexcept { return senders_ < limits_.seats; }
    unsigned small_lent() const noexcept { return small_lent_; }
    // Gives a new sender its first credits: none only if no buffer can be had just now.
    void admit(allowance& sender) noexcept;
    // The buffers of what it has used must be posted again by now.
    void replenish(allowance& sender, const credit_use& used) noexcept;
    // The same for small messages, if no window has changed: it gets back what it has used.
    // `stock` is what buffer_supply::small_buffers() would return.
    MLX4_INLINE bool try_renew(allowance& sender, unsigned messages,
                               unsigned stock) const noexcept {
        if (sender.settled_in_ != division_ || messages > sender.small_ || stock < small_lent_) {
            return false;
        }
        sender.grant_.small += messages;
        return true;
    }
    void on_repayment(allowance& sender, unsigned credits) noexcept;
    // None of its messages is left in the SRQs or on the way.
    void dismiss(allowance& sender) noexcept;
    void tick() noexcept { ++ticks_; }

private:
    unsigned small_window_for(const allowance& sender) const noexcept;
    void hold_small(allowance& sender, unsigned credits) noexcept;
    void hold_large(allowance& sender, unsigned credits) noexcept;
    void top_up_small(allowance& sender) noexcept;
    bool top_up_large(allowance& sender, unsigned window) noexcept;
    void recall_idle_holders() noexcept;

    buffer_supply& supply_;
    sizes limits_;
    // Rises whenever a sender comes, goes, or holds another number of small credits.
    uint64_t division_ = 1;
    unsigned senders_ = 0;
    unsigned small_lent_ = 0;
    unsigned above_least_ = 0; // of small_lent_, what senders hold beyond least_window
    unsigned above_usual_ = 0; // and beyond usual_window
    unsigned large_lent_ = 0;
    unsigned large_holders_ = 0;
    unsigned ticks_ = 0;
    list<allowance, allowance> recallable_; // holders of large credits, the longest idle first
};

} // namespace mlx4
