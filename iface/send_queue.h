// SPDX-License-Identifier: BSD-3-Clause
// The sending side of one connected QP, apart from the endpoints that use it.
//
// Most posts belong to a run: a stretch of slots that are free, stamped and within one lap, and
// for which no CQE is due. A post in a run checks one counter. The post after it goes through
// post(), which signals, turns the lap and prepares the next run.
#pragma once

#include "engine/send_ring.h"
#include "iface/endpoint.h"
#include "md/device.h"

namespace mlx4 {

class send_resources;

// A fixed stride costs no arithmetic, and 128 bytes hold a masked compare-swap.
inline constexpr unsigned wqe_stride = 128;

// A WQE that is not in a ring yet, or any more.
struct alignas(16) wqe_image {
    std::array<std::byte, wqe_stride> bytes;

    engine::ctrl_seg& ctrl() noexcept { return engine::segment_at<engine::ctrl_seg>(data(), 0); }
    std::byte* data() noexcept { return bytes.data(); }
};

struct busy_tag {};
struct unrung_tag {};

class send_queue : public list_hook<busy_tag>, public list_hook<unrung_tag> {
public:
    // An RC QP receives from `srq`; without one it is an XRC initiator. It starts in INIT.
    send_queue(send_resources& resources, queue_user& user, ibv_srq* srq);

    ibv_qp* qp() const noexcept { return qp_.get(); }
    engine::send_ring& ring() noexcept { return ring_; }
    queue_user* user() const noexcept { return user_; } // null once it is buried

    // The fast path. An endpoint writes the WQE at ring().next_slot() itself.
    MLX4_INLINE bool lets_pass(const uct_ep_t& ep) const noexcept {
        if (reader_ == nullptr) [[likely]] {
            return true;
        }
        forget_memory();
        return reader_ == &ep;
    }
    MLX4_INLINE bool try_claim_in_run() noexcept { return try_decrement(run_); }
    MLX4_INLINE void undo_claim() noexcept { ++run_; }
    MLX4_INLINE void note_owner(std::byte* wqe, uct_ep_t& owner) noexcept {
        owner_of(wqe) = &owner;
    }

    // These two come before the post that they are about.
    MLX4_INLINE void note_signal(tx_op& op) noexcept {
        op.index = last_signal_ = ring_.head();
        ops_.push_back(op);
    }
    MLX4_INLINE void note_fetch(const uct_ep_t& owner) noexcept {
        reader_ = &owner;
        last_fetch_ = ring_.head();
    }

    // Any post. There must be room, here and in the CQ.
    bool has_room() const noexcept { return ring_.room() > 0; }
    void post(wqe_image& image, endpoint* owner, tx_op* op) noexcept;

    // Keeps later requests behind earlier reads and atomics. All else is in order anyway.
    void fence() noexcept;

    // Makes sure that a CQE will cover all that is posted.
    void request_signal() noexcept;
    // Finishes `flush` when all that is posted has completed.
    void append_flush(tx_op& flush) noexcept;

    bool is_idle() const noexcept { return ring_.outstanding() == 0 && ops_.empty(); }
    bool has_work_of(const endpoint& ep) const noexcept;
    endpoint* owner_at(uint16_t index) const noexcept {
        return static_cast<endpoint*>(owner_of(ring_.slot(index)));
    }
    fifo<tx_op>& ops() noexcept { return ops_; }

    // Endpoints that wait for this queue's next completion.
    endpoint_queue waiters;

private:
    friend class send_resources;

    MLX4_INLINE uct_ep_t*& owner_of(const std::byte* wqe) const noexcept {
        constexpr unsigned scale = wqe_stride / sizeof(uintptr_t);
        return *reinterpret_cast<uct_ep_t**>(owners_origin_ +
                                             reinterpret_cast<uintptr_t>(wqe) / scale);
    }

    unsigned unsignalled() const noexcept {
        return static_cast<uint16_t>(ring_.head() - 1 - last_signal_);
    }
    void forget_finished_reader() noexcept;
    uint32_t fence_flag_for(const endpoint* owner) noexcept;
    void start_run() noexcept;
    void ring_deferred() noexcept;

    engine::send_ring ring_;
    int run_ = 0;
    uint16_t last_signal_ = UINT16_MAX;
    uint16_t last_fetch_ = 0;
    const uct_ep_t* reader_ = nullptr; // whose fetch may be outstanding, with no fence behind it
    uintptr_t owners_origin_ = 0;      // where owners_ would start if the ring were at address 0
    fifo<tx_op> ops_;

    bool fence_next_ = false;
    bool wants_signal_ = false;
    uint8_t ticks_buried_ = 0;
    uint16_t deferred_ = 0;
    uint16_t head_at_flush_ = 0;
    queue_user* user_;
    send_resources& resources_;
    std::unique_ptr<uct_ep_t*[]> owners_; // of each slot; XRC only
    last_wqe_watch drained_;
    engine::qp_ptr qp_;
};

} // namespace mlx4
