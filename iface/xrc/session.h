// SPDX-License-Identifier: BSD-3-Clause
// What an XRC receiver keeps for one remote endpoint: its credits, and the order of the messages
// that it sends to two SRQs.
#pragma once

#include "iface/reliable/reliable_iface.h"
#include "iface/xrc/srq_pair.h"

#include <list>

namespace mlx4 {

class xrc_session;

// All that the fast path reads of a session. The index of its slot is in each message's immediate.
struct session_slot {
    std::atomic<uint64_t> key; // see xrc_sessions::key_of; 0 unless the session is live
    // The count and the SRQ that the next short message must show; no_marks while one is held back.
    uint64_t next_short;
    srq_feeder* small;
    xrc_session* session;
    int until_due; // messages, until its credits are replenished

    static constexpr uint64_t no_marks = UINT64_MAX;
};

// Hears, possibly in the asynchronous thread, that a session's sender is gone.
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

    xrc_session(reliable_iface& iface, session_owner& owner, srq_pair& pair, session_slot& slot,
                const identity& name, unsigned max_window) noexcept;

    const identity& name() const noexcept { return name_; }
    srq_pair& srqs() const noexcept { return srqs_; }

    // In any thread.

    // Joins the senders of its SRQ pair, and gets its first credits.
    void start(lock_proof held) noexcept;
    // The sender says that it has no credit left, and that `last_grant` is the last that it got.
    void on_want(lock_proof held, uint64_t last_grant) noexcept;

    // In the worker's thread.

    // Takes a message from either SRQ. Returns whether replenish() is due.
    bool receive(engine::completion entry, srq_feeder& from) noexcept;
    // Grants new credits. The buffers that it has used must have been posted again.
    void replenish(lock_proof held) noexcept;
    // A quicker replenish() for when the window stays the same. Returns false if it does not apply.
    MLX4_INLINE bool try_renew(lock_proof held) noexcept {
        const unsigned messages = period_ - slot_.until_due;
        link* const peer = attached_link();
        if (peer == nullptr || too_long_for_ring_ > 0 || must_grant_reliably_ || messages == 0 ||
            !srqs_.budget(held).try_renew(*this, messages, srqs_.small().stock())) {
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
    // Returns its credits to the SRQ pair.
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

    link* link_to_sender(lock_proof) noexcept override { return attached_link(); }
    uint64_t sender_id() const noexcept override { return name_.endpoint; }
    void on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept override;
    bool awaits_peer() const noexcept override { return false; }

    reliable_iface& iface_;
    session_owner& owner_;
    srq_pair& srqs_;
    session_slot& slot_;
    identity name_;

    // These belong to the worker's thread.
    int period_ = 0;                 // what slot_.until_due started from
    unsigned long_messages_ = 0;     // since the session began
    unsigned too_long_for_ring_ = 0; // messages, in this period
    unsigned unreported_ = 0;        // the others, which the ring policy has not heard of
    bool has_gap_ = false;
    std::list<early_message> early_; // all from one SRQ

    // Under the lock.
    bool must_grant_reliably_ = false;
};

} // namespace mlx4
