// SPDX-License-Identifier: BSD-3-Clause
// What an XRC receiver keeps for one remote endpoint: its credits, and the order of the messages
// that it sends to two SRQs.
#pragma once

#include "iface/reliable/reliable_iface.h"
#include "iface/xrc/bank.h"

#include <list>

namespace mlx4 {

class xrc_session;

// All that the fast path reads of a session. The index of its slot is in each message's immediate.
struct session_slot {
    std::atomic<uint64_t> key; // see xrc_sessions::key_of; 0 unless the session is live
    // The marks of a short message whose turn it is; no message's while one is held back.
    uint64_t next_short;
    srq_feeder* small;
    xrc_session* session;
    int until_due; // messages, until its credits are replenished

    static constexpr uint64_t no_marks = UINT64_MAX;
};

// Who is told of what happens to a session in the asynchronous thread.
class session_owner {
public:
    virtual void on_sender_lost(lock_proof, xrc_session& ended, link_loss loss) noexcept = 0;

protected:
    ~session_owner() = default;
};

struct due_tag {};
struct waiting_tag {};
struct ended_tag {};

class xrc_session final : public allowance,
                          public link_user,
                          public ring_sender,
                          public list_hook<due_tag>,
                          public list_hook<waiting_tag>,
                          public list_hook<ended_tag> {
public:
    struct identity {
        uint64_t peer;     // its channel's id
        uint64_t endpoint; // the id of the endpoint there
        uint16_t index;
    };

    xrc_session(reliable_iface& iface, session_owner& owner, xrc_bank& bank, session_slot& slot,
                const identity& name, unsigned max_window) noexcept;

    const identity& name() const noexcept { return name_; }
    xrc_bank& bank() const noexcept { return bank_; }

    // In any thread.

    // Takes a seat in its bank.
    void start(lock_proof held) noexcept;
    // The sender has no credit, and last saw this grant.
    void on_want(lock_proof held, uint64_t last_grant) noexcept;

    // In the worker's thread.

    // Any message. Returns true if replenish() is due.
    bool receive(engine::completion entry, srq_feeder& from) noexcept;
    // What it has used must be published.
    void replenish(lock_proof held) noexcept;
    // Does that in the common case. With many senders it is due every few messages.
    MLX4_INLINE bool try_renew(lock_proof held) noexcept {
        const unsigned messages = period_ - slot_.until_due;
        link* const peer = attached_link();
        if (peer == nullptr || too_long_for_ring_ > 0 || must_grant_reliably_ || messages == 0 ||
            !bank_.budget(held).try_renew(*this, messages, bank_.small().stock())) {
            return false;
        }
        slot_.until_due = period_;
        iface_.control().send_unreliably(held, *peer, control::kind::grant, name_.endpoint,
                                         grant().packed());
        if ((unreported_ += messages) >= ring_policy::least_report) {
            report_to_rings();
        }
        return true;
    }
    // Gives up its seat.
    void finish(lock_proof held) noexcept;
    // After finish(): whether messages were dropped, so that delivering more would leave a gap.
    bool has_gap(lock_proof) const noexcept { return has_gap_; }

private:
    // A message whose CQE came before that of an earlier one. It keeps its buffer meanwhile.
    struct early_message {
        engine::saved_completion entry;
        srq_feeder* from;
    };

    void report_to_rings() noexcept;
    bool is_next(engine::completion entry, const srq_feeder& from) const noexcept;
    void deliver(engine::completion entry, srq_feeder& from) noexcept;
    void hold(engine::completion entry, srq_feeder& from) noexcept;
    void receive_out_of_turn(engine::completion entry, srq_feeder& from) noexcept;
    void update_next_short() noexcept;
    void start_period(lock_proof, unsigned at_most) noexcept;
    void grant_reliably(lock_proof held) noexcept;

    void send_status(const control::ring_status& status, bool only_room) noexcept override;
    void on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept override;
    bool awaits_peer() const noexcept override { return false; }

    reliable_iface& iface_;
    session_owner& owner_;
    xrc_bank& bank_;
    session_slot& slot_;
    identity name_;

    // The worker's.
    int period_ = 0;                 // what slot_.until_due started from
    unsigned long_messages_ = 0;     // ever
    unsigned too_long_for_ring_ = 0; // messages, in this period
    unsigned unreported_ = 0;        // the others, which the ring policy has not heard of
    bool may_have_ring_ = false;
    bool has_gap_ = false;
    std::list<early_message> early_; // all from one SRQ

    // Under the lock.
    bool must_grant_reliably_ = false;
};

} // namespace mlx4
