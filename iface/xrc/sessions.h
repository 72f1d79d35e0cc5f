// SPDX-License-Identifier: BSD-3-Clause
// The receiving side of XRC: opens a session for each remote endpoint, and finds it for each CQE.
//
// A session's handle, in the immediate of each message, and its target QP's number, in the CQE,
// together tell its messages from those of a stranger who still sends to an earlier owner of our
// SRQ's number.
#pragma once

#include "iface/xrc/session.h"
#include "iface/xrc/targets.h"

#include <map>

namespace mlx4 {

class xrc_sessions final : public request_handler, session_owner {
public:
    static constexpr unsigned max_sessions = 1U << 16;

    // `activate` builds the interface's queues. It throws.
    xrc_sessions(reliable_iface& iface, const uct_iface_params_t& params, xrc_domain& domain,
                 unsigned small_buffers, std::function<void(lock_proof)> activate);
    ~xrc_sessions();

    // How many receive completions the interface's own CQ must have room for.
    unsigned receive_cqes() const noexcept;
    // The interface is closing.
    void leave(lock_proof) noexcept { is_leaving_ = true; }
    void on_request(lock_proof held, link& from, control::kind kind,
                    std::span<const std::byte> bytes) noexcept override;
    // Called ten times a second. Returns whether attend() is due.
    bool tick(lock_proof held) noexcept;

    // In the worker's thread.

    MLX4_INLINE void receive(engine::completion entry) noexcept {
        session_slot& slot = slots_[slot_index_of(entry.immediate())];
        if (key_of(entry, immediate::id_mask) != slot.key.load(std::memory_order_acquire) ||
            entry.immediate_and_srq(immediate::count_bits) != slot.next_short) [[unlikely]] {
            receive_other(entry);
            return;
        }
        if (--slot.until_due == 0) [[unlikely]] {
            make_due(*slot.session);
        }
        slot.small->deliver(iface_, entry,
                            immediate::kind_of(entry.immediate()) & immediate::id_mask);
    }
    void on_receive_error(engine::completion entry) noexcept;
    // Posts recycled buffers again, and grants the credits that are due.
    void publish() noexcept;
    unsigned attend(bool is_raised) noexcept;
    bool prepare_to_sleep(lock_proof held) noexcept;

private:
    using session_name = std::pair<uint64_t, uint64_t>;

    // A session with what is only needed to open and close it.
    struct record {
        enum class state : uint8_t { open, closed, retired };

        std::unique_ptr<xrc_session> session;
        std::unique_ptr<order_counter> counter; // kept with the slot, since late writes may come
        xrc_targets::handle target;
        // One for each target QP that it has had: messages through an earlier one may be unread.
        std::vector<uint64_t> keys;
        be32 handle{0};
        state status = state::open;
        unsigned drained_at = 0; // the tick by which its target QP has been drained
    };

    // A message's target QP and its immediate, less what differs from message to message.
    MLX4_INLINE static uint64_t key_of(engine::completion entry, uint8_t varying) noexcept {
        return entry.qp_and_immediate(
            be32(~(immediate::of_kind(varying) | immediate::count_bits).host()));
    }

    // The sender only echoes the index, so it stays in the receiver's byte order.
    MLX4_INLINE static uint16_t slot_index_of(const be32& immediate) noexcept {
        uint16_t index;
        std::memcpy(&index, reinterpret_cast<const std::byte*>(&immediate) + 2, sizeof index);
        return index;
    }

    srq_pair* first_pair() const noexcept { return first_pair_.load(std::memory_order_acquire); }
    srq_feeder* feeder_of(engine::completion entry) const noexcept;
    void receive_other(engine::completion entry) noexcept;
    void receive_unlisted(engine::completion entry, srq_feeder& from) noexcept;
    void make_due(xrc_session& sender) noexcept;
    unsigned poll_pair(srq_pair& pair) noexcept;
    void retire_closed() noexcept;

    void open(lock_proof held, link& from, const control::open& request) noexcept;
    void admit(lock_proof held, link& from, const control::open& request, control::opened& reply);
    srq_pair& pair_with_room(lock_proof held);
    record& record_for(lock_proof held, link& from, const control::open& request);
    void reclaim(lock_proof held) noexcept;
    void drop_silent(lock_proof held, duration patience, size_t at_least) noexcept;
    void drain_target(lock_proof held, record& entry) noexcept;
    void close(lock_proof held, record& ended, bool must_drain) noexcept;
    void on_sender_lost(lock_proof held, xrc_session& ended, link_loss loss) noexcept override;

    session_slot* slots_; // mapped whole, but only what is used is ever touched
    reliable_iface& iface_;
    std::atomic<srq_pair*> first_pair_{nullptr};

    // These belong to the worker's thread.
    list<xrc_session, due_tag> due_;
    unsigned unpublished_ = 0; // slow-path messages since publish(), long ones included

    // The rest is under the lock.
    xrc_domain& domain_;
    std::function<void(lock_proof)> activate_;
    receive_layout small_layout_;
    receive_layout later_small_layout_; // of the pairs after the first
    receive_layout later_large_layout_;
    unsigned small_buffers_;
    xrc_targets targets_;
    std::vector<record> records_; // by slot
    std::map<session_name, uint16_t> by_name_;
    // Sessions that got no credit at all, for want of memory. attend() tries again.
    list<xrc_session, waiting_tag> waiting_;
    list<xrc_session, ended_tag> closed_;  // their last messages may still be in the CQ
    list<xrc_session, ended_tag> retired_; // their slots can be reused, the oldest first
    unsigned retired_count_ = 0;
    unsigned ticks_ = 0;
    size_t ticks_of_pings_ = 0; // how many more ticks will send pings
    // Since the last tick.
    bool has_refused_a_sender_ = false;
    bool has_filled_a_pair_ = false;

    bool is_leaving_ = false;
    bool has_warned_of_stranger_ = false;
};

} // namespace mlx4
