// SPDX-License-Identifier: BSD-3-Clause
// What an XRC receiver keeps for one remote endpoint: its credits, and its place in the order of
// messages that come by different paths.
#pragma once

#include "iface/reliable/reliable_iface.h"
#include "iface/xrc/bank.h"
#include "protocol/announcements.h"

namespace mlx4 {

class xrc_session;

// All that the fast path reads of a session. The index of its slot is in each message's immediate.
struct session_slot {
    std::atomic<uint64_t> key; // see xrc_sessions::key_of; 0 unless the session is live
    srq_feeder* small;
    xrc_session* session;
    be32 small_srqn; // no SRQ's while the session holds its messages back
    int until_due;   // messages, until its credits are replenished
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
    // True if messages that were held back can go on.
    bool on_piece(lock_proof held, std::span<const std::byte> bytes) noexcept;

    // In the worker's thread. Each of the first two returns true if replenish() is due.

    // Any message. Whatever follows an announcement whose bytes are still on the way is held back,
    // as a copy, so that the other senders' messages go on.
    bool receive(const engine::cqe& entry, srq_feeder& from) noexcept;
    bool release_held() noexcept;
    // What it has used must be published.
    void replenish(lock_proof held) noexcept;
    // Does that in the common case. With many senders it is due every few messages.
    MLX4_INLINE bool try_renew(lock_proof held) noexcept {
        const unsigned messages = period_ - slot_.until_due;
        link* const peer = attached_link();
        if (peer == nullptr || used_.large > 0 || used_.lacked_large || must_grant_reliably_ ||
            messages == 0 ||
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
    // For a message that comes after finish(). False if delivering it would leave a gap.
    bool admits_late(lock_proof, uint8_t flags) noexcept;

private:
    enum class order : uint8_t { intact, holding, broken };

    struct held_message {
        uint8_t flags;
        std::vector<std::byte> bytes;
    };

    void report_to_rings() noexcept;
    bool is_due() const noexcept;
    bool must_hold(uint8_t flags) noexcept;
    void hold(uint8_t flags, std::span<const std::byte> bytes) noexcept;
    bool take_turn(uint8_t flags) noexcept;
    void deliver_copy(uint8_t id, std::vector<std::byte> bytes) noexcept;
    void refuse(lock_proof held, const char* why) noexcept;
    void start_period(lock_proof, unsigned at_most) noexcept;
    void send_word(lock_proof held, control::kind kind, uint64_t value, bool urgent) noexcept;

    void send_recall() noexcept override;
    void send_status(const control::ring_status& status, bool only_room) noexcept override;
    void on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept override;
    bool awaits_peer() const noexcept override { return false; }

    reliable_iface& iface_;
    session_owner& owner_;
    xrc_bank& bank_;
    session_slot& slot_;
    identity name_;

    // The worker's.
    int period_ = 0; // what slot_.until_due started from
    unsigned large_period_ = 0;
    credit_use used_;
    unsigned unreported_ = 0; // short messages that the ring policy has not heard of
    bool may_have_ring_ = false;
    std::list<held_message> held_;

    // Under the lock.
    announcement_receiver announced_;
    order order_ = order::intact;
    bool must_grant_reliably_ = false;
};

} // namespace mlx4
