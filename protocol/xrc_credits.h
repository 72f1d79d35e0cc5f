// SPDX-License-Identifier: BSD-3-Clause
// XRC's flow control, both ends.
//
// A message that found an SRQ empty would stall its sender's traffic to the whole node, so a credit
// is a small buffer that is posted. Every sender has a standing allowance of them, which is never
// taken back and is replenished while a third is left. So no sender needs another's progress.
//
// A long message takes a credit too, though it lands in an SRQ of large buffers, which grows as
// they are used.
#pragma once

#include "protocol/credit_balance.h"

#include <cstdint>

namespace mlx4 {

// The longest message that goes to a small buffer.
inline constexpr unsigned small_buffer_size = 256;

// It counts all credits ever granted, modulo 2^16, so one that is lost is made good by the next.
struct credit_grant {
    uint16_t total = 0;
    uint16_t mark = 0; // the next grant is due when so many credits are left

    uint64_t packed() const noexcept { return uint64_t{total} << 16 | mark; }
    static credit_grant unpack(uint64_t word) noexcept {
        return {static_cast<uint16_t>(word >> 16), static_cast<uint16_t>(word)};
    }
    bool precedes(const credit_grant& other) const noexcept {
        return static_cast<int16_t>(total - other.total) < 0;
    }
};

class xrc_credit_sender {
public:
    explicit xrc_credit_sender(credit_balance& balance) noexcept : balance_(balance) {}

    void on_grant(const credit_grant& grant) noexcept;
    const credit_grant& last_grant() const noexcept { return last_; }
    // All credits ever spent, modulo 2^16.
    MLX4_INLINE uint16_t spent() const noexcept { return last_.total - balance_.total(); }

    // The fast path spends credits only down to the grant's mark. This lets it spend the rest, and
    // from then on a grant is expected. Returns false if it is not at the mark, or has no credit.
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

private:
    enum class state : uint8_t { above_mark, below_mark, asked };

    credit_balance& balance_;
    credit_grant last_;
    state state_ = state::above_mark;
};

// What one sender holds, as its receiver last saw it.
class allowance {
public:
    explicit allowance(unsigned max_window) noexcept : max_window_(std::max(max_window, 1U)) {}

    const credit_grant& grant() const noexcept { return grant_; }
    unsigned credits() const noexcept { return credits_; }
    // The credits that were ever spent and accounted for, modulo 2^16.
    uint16_t spent() const noexcept { return grant_.total - credits_; }
    // After so many messages, credit_budget::replenish is due.
    unsigned period() const noexcept { return credits_ - grant_.mark; }

private:
    friend class credit_budget;

    credit_grant grant_;
    unsigned max_window_;
    unsigned credits_ = 0;
    uint64_t settled_in_ = 0; // the budget's division_ when it last held exactly its window
};

// The SRQ behind a budget.
class buffer_supply {
public:
    // Posts more buffers if it can, and returns how many there are, with those in use.
    virtual unsigned provide(unsigned wanted) noexcept = 0;

protected:
    ~buffer_supply() = default;
};

// Divides the buffers of an SRQ among a bounded number of senders.
class credit_budget {
public:
    // Every sender gets the least window, and the usual one if the budget allows. In a small job
    // senders get still more, from a part of the budget that they share.
    static constexpr unsigned least_window = 4;
    static constexpr unsigned usual_window = 16;

    struct sizes {
        unsigned credits;
        unsigned max_senders; // at most credits / least_window
    };

    credit_budget(buffer_supply& supply, const sizes& limits) noexcept;

    bool has_room() const noexcept { return senders_ < limits_.max_senders; }
    unsigned lent() const noexcept { return lent_; }
    // Gives a new sender its first credits: none only if no buffer can be had just now.
    void admit(allowance& sender) noexcept;
    // Grants credits after `messages` were read. Their buffers must have been posted again.
    void replenish(allowance& sender, unsigned messages) noexcept;
    // The same if no window has changed: it gets back what it has used.
    // `stock` is what buffer_supply::provide() would return.
    MLX4_INLINE bool try_renew(allowance& sender, unsigned messages,
                               unsigned stock) const noexcept {
        if (sender.settled_in_ != division_ || messages > sender.credits_ || stock < lent_) {
            return false;
        }
        sender.grant_.total += messages;
        return true;
    }
    // Takes a sender's credits back. None of its messages may be left in the SRQs or on the way.
    void dismiss(allowance& sender) noexcept;

private:
    unsigned window_for(const allowance& sender) const noexcept;
    void hold(allowance& sender, unsigned credits) noexcept;
    void top_up(allowance& sender) noexcept;

    buffer_supply& supply_;
    sizes limits_;
    // Rises whenever a sender comes, goes, or holds another number of credits.
    uint64_t division_ = 1;
    unsigned senders_ = 0;
    unsigned lent_ = 0;
    unsigned above_least_ = 0; // of lent_, what senders hold beyond least_window
    unsigned above_usual_ = 0; // and beyond usual_window
};

} // namespace mlx4
