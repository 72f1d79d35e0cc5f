// SPDX-License-Identifier: BSD-3-Clause
// What the endpoints of rc_mlx4 and xrc_mlx4 share.
//
// An operation passes one gate. While that is open and no resource is short, it writes its WQE
// straight into the send queue (send_path.h). Otherwise it goes through admit() and submit(), which
// know every reason to wait. Whatever cannot be done at once is done in serve(), from progress,
// which is also the only place that calls the user back.
#pragma once

#include "ep/reliable/cpu_atomic_client.h"
#include "ep/reliable/life_cycle.h"
#include "ep/reliable/order.h"
#include "iface/pending.h"
#include "iface/reliable/reliable_iface.h"
#include "protocol/credit_balance.h"

namespace mlx4 {

// What an operation needs besides a slot.
enum class wqe_class {
    message, // a credit
    packed,  // the same, but it spends the credit itself, unless it takes the eager ring
    transfer,
    atomic, // on XRC not even a connection: a few can wait for one
};

class reliable_ep : public endpoint {
public:
    ~reliable_ep() override;

    MLX4_INLINE reliable_iface& owner() const noexcept {
        return abi::base_iface::from<reliable_iface>(iface);
    }

    // For send_path.h and the operations.

    MLX4_INLINE bool is_open() const noexcept { return gate_.is_open(); }
    // Takes a slot in the queue's run and all that goes with it, or nothing.
    template <bool Shared, wqe_class Class>
    MLX4_INLINE bool try_claim(send_queue& queue, send_resources& tx) noexcept {
        constexpr bool spends_credit = Class == wqe_class::message;
        if ((Shared && !queue.lets_pass(*this)) ||
            (Class == wqe_class::packed && !credits_.has_any()) ||
            (spends_credit && !credits_.try_spend_quickly())) [[unlikely]] {
            return false;
        }
        if (queue.try_claim_in_run()) [[likely]] {
            if (tx.cq_room().try_charge_above_reserve()) [[likely]] {
                return true;
            }
            queue.undo_claim();
        }
        if constexpr (spends_credit) {
            credits_.undo_spending();
        }
        return false;
    }
    // There must be a credit. Returns what the message's immediate has to say about it.
    MLX4_INLINE be32 spend_credit() noexcept {
        return credits_.try_spend_quickly() ? be32(0) : spend_credit_slowly();
    }
    MLX4_INLINE send_queue& queue() const noexcept { return *queue_; }
    MLX4_INLINE ring_writer& ring() noexcept { return ring_; }

    // What each of its sends has in the last two words of the control segment.
    struct send_words {
        be32 srqn_bits; // XRC only
        be32 immediate; // XRC's session handle, and immediate::behind_ring
    };
    MLX4_INLINE const send_words& words() const noexcept { return words_; }

    // UCS_OK if the operation may go on to submit(). `has_record`: its end is reported later.
    ucs_status_t admit(wqe_class kind, bool has_record) noexcept;
    void submit(wqe_image& image, tx_op* op) noexcept {
        order_.apply_fence(image.ctrl());
        queue_->post(image, this, op);
    }

    const connection_terms& peer_terms() const noexcept { return peer_terms_; }
    bool knows_peer() const noexcept { return peer_.port.version != 0; }
    ucs_status_t send_cpu_atomic(control::atomic_request request, void* result,
                                 uct_completion_t* completion) noexcept;

    // UCT's other operations.

    ucs_status_t pending_add(uct_pending_req_t& request, unsigned flags) noexcept;
    void pending_purge(uct_pending_purge_callback_t callback, void* arg) noexcept;
    ucs_status_t flush(unsigned flags, uct_completion_t* completion) noexcept;
    void fence() noexcept final { order_.fence(*this, queue_); }
    ucs_status_t invalidate() noexcept;
    void destroy() noexcept;

    unsigned serve() noexcept final;
    void watch() noexcept override;
    bool delays_flush() const noexcept override;
    void on_device_failure() noexcept override { fail(failure(link_loss::device_failed)); }
    void on_reply(lock_proof held, control::kind kind,
                  std::span<const std::byte> bytes) noexcept override;

protected:
    // What each transport does in its own way, always in the worker's thread.

    virtual be32 spend_credit_slowly() noexcept = 0;
    // An operation lacked a connection or a credit.
    virtual void on_refusal(wait_reason what) noexcept = 0;
    // After notify().
    virtual void read_news(lock_proof held) noexcept = 0;
    // Its notes or replays come before the user's pending requests. post_own_wqe() returns whether
    // it got on; without `may_post` it can only do what needs no slot.
    virtual bool has_own_wqe() const noexcept = 0;
    virtual bool post_own_wqe(bool may_post) noexcept = 0;
    // Asks the peer's adapter whether the peer lives. If not, the peer counts as gone.
    virtual void probe() noexcept = 0;
    // It has ended: abandons the operations that it can take from the adapter without harming
    // others. The second is called when the rest have drained, perhaps more than once.
    virtual void stop_sending() noexcept = 0;
    virtual void disconnect(lock_proof held) noexcept = 0;

    // Throws.
    reliable_ep(lock_proof held, reliable_iface& home);

    void end(life_cycle::phase next, const failure& cause) noexcept;
    // Fails the endpoint, unless it has ended already. Progress tells the user.
    void fail(const failure& cause) noexcept { end(life_cycle::phase::failing, cause); }
    // A request of our own has failed. That is a failure only if the user needs the peer.
    void lose_peer(const failure& cause) noexcept;
    // Fails it with the cause for which the peer is gone.
    void fail_for_lost_peer() noexcept;
    // Has read_news() called in the next progress.
    void notify(lock_proof held) noexcept;
    // The control channel is polled for as long as some endpoint expects a reply.
    void expect_transport_reply(lock_proof held, bool expects) noexcept;

    void update_watch() noexcept;

    ucs_status_t pass_gate(uint8_t ignored) noexcept;
    void note_refusal(wait_reason what) noexcept;
    // The peer has answered, so watch() need not ping it.
    void forget_refusal() noexcept { was_refused_ = false; }
    bool may_post() const noexcept { return obstacle_for_wqe() == obstacle::none; }
    // For want of credits or a connection, now or since the last watch().
    bool is_blocked() const noexcept {
        return was_refused_ || (!pending_.empty() && !credits_.has_any());
    }
    bool has_adapter_work() const noexcept;
    // Null without memory.
    tx_op* new_flush(uct_completion_t* completion) noexcept;
    // A send or an RDMA write of ours, with its bytes inline.
    void post_note(control::kind kind, std::span<const std::byte> bytes, be32 immediate) noexcept;
    void post_probe(uint64_t address, be32 rkey, unsigned length, be32 immediate) noexcept;
    void note_check() noexcept { was_checked_ = true; }

    void on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept override;
    bool can_probe() const noexcept final;
    void on_link_silent() noexcept final;

    // The data path's.
    gate gate_;
    credit_balance credits_;
    send_queue* queue_ = nullptr;
    send_words words_{};
    ring_writer ring_;

    order order_{gate_};
    life_cycle life_;
    pending_queue pending_;
    cpu_atomic_client cpu_atomics_;
    const uint64_t id_;
    channel_address peer_{};
    connection_terms peer_terms_{};
    uint32_t peer_qpn_ = 0; // for messages to the user

private:
    // The first thing that could refuse an operation.
    enum class obstacle : uint8_t {
        none,
        turn, // other endpoints, or its own notes, come first
        // Its own events end these.
        connection,
        credits,
        channel,
        // Its queue's next completion ends these.
        send_queue,
        drain,
        // Any completion may end these.
        completion_queue,
        buffers,
    };

    // What the channel has to tell, in any thread.
    struct link_news {
        link_loss loss = link_loss::none;
        bool lost_data = false;
        bool is_silent = false;
    };

    obstacle obstacle_for_wqe() const noexcept;
    obstacle next_obstacle() noexcept;
    void wait_for(obstacle what) noexcept;
    void count_wait() noexcept;
    bool owes_ring_note() const noexcept { return ring_.owes_note() && credits_.has_any(); }
    void post_ring_note() noexcept;
    bool step(unsigned& callbacks) noexcept;
    bool dispatch_pending() noexcept;
    unsigned read_all_news() noexcept;
    void update_expectation(lock_proof held) noexcept;
    ucs_status_t attach_to_channel(lock_proof held) noexcept;

    ucs_status_t cancel(uct_completion_t* completion) noexcept;
    unsigned wind_down() noexcept;

    std::atomic<bool> has_news_{false};
    bool is_dispatching_ = false; // its oldest pending request, which may pass the gate
    bool was_refused_ = false;    // for want of credits or a connection, since the last watch()
    bool was_checked_ = false;    // by uct_ep_check, so its user handles failures
    obstacle last_obstacle_ = obstacle::none; // of its pending requests, for the counters

    // Under the lock.
    link_news link_news_;
    bool expects_transport_reply_ = false;
    bool is_counted_as_expecting_ = false; // by the control channel
};

} // namespace mlx4
