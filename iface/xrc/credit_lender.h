// SPDX-License-Identifier: BSD-3-Clause
// Lends the buffers of one XRC SRQ to any number of senders.
//
// A message that finds the SRQ empty would stall every sender's traffic to the whole node, so a
// credit is a buffer that is posted. A busy sender's window doubles up to its fair share; a quarter
// of the stock is only lent one credit at a time, so that senders who stop cannot hold it all; and
// idle credits are recalled when others need them.
#pragma once

#include "base/lists.h"

namespace mlx4 {

struct holding_tag {};
struct blocked_tag {};
struct renewing_tag {};

class borrower : public list_hook<holding_tag>,
                 public list_hook<blocked_tag>,
                 public list_hook<renewing_tag> {
public:
    virtual void send_grant(unsigned credits, bool is_renewal) noexcept = 0;
    virtual void send_recall() noexcept = 0;
    // All its messages that were handled. Only progress may ask.
    virtual uint32_t messages_received() const noexcept = 0;

protected:
    ~borrower() = default;

private:
    friend class credit_lender;
    uint32_t granted_ = 0; // ever
    uint32_t settled_ = 0; // of messages_received()
    unsigned loan_ = 0;
    unsigned window_ = 0;
    unsigned last_contact_ = 0; // in ticks
    bool is_recalled_ = false;
    bool has_last_resort_ = false; // a single credit, which it is about to use
};

// Needs the interface's lock.
class credit_lender {
public:
    credit_lender(unsigned max_stock, unsigned max_window) noexcept;

    // In any thread. Each leaves to serve() what it cannot do from the stock as last seen.
    unsigned welcome(borrower& who) noexcept;
    void on_blocked(borrower& who, uint32_t credits_seen) noexcept;
    void on_repayment(borrower& who, unsigned credits) noexcept;
    void dismiss(borrower& who) noexcept;
    void tick() noexcept { ++ticks_; }

    // In progress only.
    void on_renewal(borrower& who) noexcept;
    // None of its messages is left in the SRQ or on the way.
    void write_off(borrower& who) noexcept;
    // The stock that would satisfy those who ask.
    unsigned wanted_stock() noexcept;
    // All of `stock` that is not lent must be posted and published.
    void serve(unsigned stock) noexcept;

    bool has_askers() const noexcept { return !blocked_.empty() || !renewing_.empty(); }

private:
    int available() const noexcept;
    int available_in_bulk() const noexcept;
    unsigned next_window(const borrower& who) const noexcept;
    unsigned appetite(const borrower& who) const noexcept;
    bool is_idle(const borrower& who) const noexcept { return ticks_ - who.last_contact_ >= 2; }
    void answer(borrower& who) noexcept;
    void answer_blocked() noexcept;
    void lend(borrower& who, unsigned credits) noexcept;
    void reduce(borrower& who, unsigned credits) noexcept;
    void settle(borrower& who) noexcept;
    void settle_all() noexcept;
    void recall(borrower& who) noexcept;
    void recall_an_idle_holder() noexcept;
    void recall_all() noexcept;

    unsigned max_stock_;
    unsigned max_window_;
    unsigned stock_ = 0;
    unsigned lent_ = 0;
    unsigned holder_count_ = 0;
    unsigned ticks_ = 0;
    unsigned answers_since_settling_ = 0;
    list<borrower, holding_tag> holders_;   // the least recently served first
    list<borrower, blocked_tag> blocked_;   // they have no credit
    list<borrower, renewing_tag> renewing_; // they are running low
};

} // namespace mlx4
