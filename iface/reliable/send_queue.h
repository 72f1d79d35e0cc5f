// SPDX-License-Identifier: BSD-3-Clause
// The sending side of one connected QP, apart from the endpoints that use it.
//
// Most posts belong to a run: a stretch of slots that are free, stamped and within one lap, and
// for which no CQE is due. A post in a run checks one counter. The post after it goes through
// post(), which signals, turns the lap and prepares the next run.
#pragma once

#include "engine/send_ring.h"
#include "iface/reliable/endpoint.h"
#include "md/device.h"

namespace mlx4 {

class send_resources;

// A fixed stride costs no arithmetic, and this one holds all that BlueFlame can push.
inline constexpr unsigned wqe_stride = engine::blueflame_half;

constexpr unsigned chunks_for(unsigned units) noexcept {
    return (units * engine::wqe_unit + engine::wqe_chunk - 1) / engine::wqe_chunk;
}

// Whether we posted it for our own ends: a NOP, a note or a probe. Its failure is not the user's.
inline bool is_housekeeping(const engine::ctrl_seg& ctrl) noexcept {
    return ctrl.op() == engine::opcode::nop ||
           (immediate::kind_of(ctrl.immediate) & immediate::is_note) != 0;
}

// A WQE that is not in a ring yet, or any more.
struct alignas(16) wqe_image {
    std::array<std::byte, wqe_stride> bytes;

    engine::ctrl_seg& ctrl() noexcept { return engine::segment_at<engine::ctrl_seg>(data(), 0); }
    std::byte* data() noexcept { return bytes.data(); }

    // With ctrl_seg::signal in `flags` it gets a CQE; without, the queue decides.
    void set_control(engine::opcode op, unsigned units, be32 flags, be32 immediate) noexcept {
        ctrl() = {be32(static_cast<uint32_t>(op)), be32(units), flags, immediate};
    }
};

// Who a send queue belongs to: an RC endpoint, or the XRC connection that endpoints share.
class queue_user {
public:
    // All WQEs before the one that `entry` names are retired.
    virtual void on_queue_error(const engine::cqe& entry) noexcept = 0;

protected:
    ~queue_user() = default;
};

struct queue_spec {
    ibv_qp_type type;       // RC, or an XRC initiator, which endpoints share
    ibv_srq* srq = nullptr; // RC's
};

struct busy_tag {};
struct unrung_tag {};

class send_queue : public list_hook<busy_tag>, public list_hook<unrung_tag> {
public:
    // It starts in INIT.
    send_queue(send_resources& resources, queue_user& user, const queue_spec& spec);

    ibv_qp* qp() const noexcept { return qp_.get(); }
    engine::send_ring& ring() noexcept { return ring_; }
    queue_user* user() const noexcept { return user_; } // null once it is stopped
    unsigned unsignalled() const noexcept {
        return static_cast<uint16_t>(ring_.head() - 1 - last_signal_);
    }

    // The fast path. An endpoint writes the WQE at ring().next_slot() itself.
    MLX4_INLINE bool lets_pass(const endpoint& ep) const noexcept {
        if (fetcher_ == nullptr) [[likely]] {
            return true;
        }
        forget_memory();
        return fetcher_ == &ep;
    }
    MLX4_INLINE bool try_claim_in_run() noexcept { return try_decrement(run_); }
    MLX4_INLINE void undo_claim() noexcept { ++run_; }
    MLX4_INLINE void note_owner(std::byte* wqe, uct_ep_t& owner) noexcept {
        owner_of(wqe) = &owner;
    }

    // These three come before the post that they are about.
    MLX4_INLINE void note_op(tx_op& op) noexcept {
        op.index = ring_.head();
        ops_.push_back(op);
    }
    MLX4_INLINE void note_signal() noexcept { last_signal_ = ring_.head(); }
    MLX4_INLINE void note_fetch(endpoint& owner) noexcept {
        fetcher_ = &owner;
        last_fetch_ = ring_.head();
    }

    // Any post. There must be room, here and in the CQ.
    bool has_room() const noexcept { return ring_.room() > 0; }
    void post(wqe_image& image, endpoint* owner, tx_op* op) noexcept;
    void ring_deferred() noexcept;

    // Whether a later request could still overtake a read or an atomic of this endpoint's.
    bool may_have_unfenced_fetch(const endpoint& ep) noexcept;
    // Fences each endpoint for which that holds.
    void fence_fetchers() noexcept;

    // Makes sure that a CQE will cover all that is posted.
    void request_signal() noexcept;
    bool wants_signal() const noexcept { return wants_signal_; } // but had no room for the NOP
    // Finishes `flush` when the user's WQEs have completed.
    void append_flush(tx_op& flush) noexcept;

    bool is_idle() const noexcept { return ring_.outstanding() == 0 && ops_.empty(); }
    // The same, but housekeeping behind the user's last WQE does not count.
    bool is_flushed() const noexcept;
    bool has_work_of(const endpoint& ep) const noexcept;
    // For an idle queue. True if nothing was posted since the last call; its next post is then in
    // no run, so that it is listed as busy again.
    bool rest_if_unused() noexcept;

    const engine::ctrl_seg& ctrl_at(uint16_t index) const noexcept {
        return engine::segment_at<engine::ctrl_seg>(ring_.slot(index), 0);
    }
    endpoint* owner_at(uint16_t index) const noexcept {
        return static_cast<endpoint*>(owner_of(ring_.slot(index)));
    }
    fifo<tx_op>& ops() noexcept { return ops_; }
    // Endpoints that wait for this queue's next completion.
    endpoint_queue& waiters() noexcept { return waiters_; }

    // Moves the QP to ERR. Its user must have taken its operations.
    void stop() noexcept;
    // A QP that is destroyed in the middle of a message takes that SRQ WQE with it, so a stopped
    // one waits for the event that says it has none, or for two ticks.
    bool is_drained(bool ticked) noexcept;

private:
    MLX4_INLINE uct_ep_t*& owner_of(const std::byte* wqe) const noexcept {
        constexpr unsigned scale = wqe_stride / sizeof(uintptr_t);
        return *reinterpret_cast<uct_ep_t**>(owners_origin_ +
                                             reinterpret_cast<uintptr_t>(wqe) / scale);
    }

    uint16_t user_head() const noexcept {
        return ring_.head() == housekeeping_end_ ? housekeeping_begin_ : ring_.head();
    }
    // What fetcher_ is when it stands for more than one endpoint.
    void* several() noexcept { return this; }
    void* unfenced_fetcher() noexcept;
    MLX4_INLINE void copy_in(wqe_image& image, unsigned chunks) noexcept;
    MLX4_INLINE uint32_t fence_flag_for(const engine::ctrl_seg& model,
                                        const endpoint* owner) noexcept;
    MLX4_INLINE void announce(const std::byte* wqe, unsigned units) noexcept;
    MLX4_INLINE void start_run() noexcept;
    MLX4_COLD void post_empty_write() noexcept;

    engine::send_ring ring_;
    int run_ = 0;
    uint16_t last_signal_ = UINT16_MAX;
    uint16_t last_fetch_ = 0;
    void* fetcher_ =
        nullptr; // the endpoint whose fetch may be outstanding, with no fence behind it
    uintptr_t owners_origin_ = 0; // where owners_ would start if the ring were at address 0
    fifo<tx_op> ops_;
    endpoint_queue waiters_;

    bool wants_signal_ = false;
    uint8_t ticks_stopped_ = 0;
    uint16_t deferred_ = 0; // WQEs that the adapter has not been told of
    uint16_t head_at_flush_ = 0;
    uint16_t housekeeping_begin_ = 0; // the last stretch of such WQEs
    uint16_t housekeeping_end_ = 0;
    queue_user* user_;
    send_resources& resources_;
    std::unique_ptr<uct_ep_t*[]> owners_; // of each slot, if the queue is shared
    last_wqe_watch drained_;
    engine::qp_ptr qp_;
};

} // namespace mlx4
