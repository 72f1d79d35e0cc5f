// SPDX-License-Identifier: BSD-3-Clause
// The QP path of an rc_mlx4 endpoint. It has a QP to itself, which also receives from its peer.
#pragma once

#include "ep/reliable/reliable_ep.h"
#include "iface/rc/rc_iface.h"
#include "protocol/rc_credits.h"

namespace mlx4 {

// docs/dev/architecture.md says what each function of a QP path is for.
class own_qp final : public qp_path<send_queue>, queue_user, rc_receiver {
public:
    using iface_type = rc_iface;
    static constexpr bool connects_to_ep = true;

    own_qp(lock_proof held, connected_ep& ep, rc_iface& home, const uct_ep_params_t& params);
    ~own_qp() { drop_queue(); }

    rc_ep_address address() const noexcept;
    ucs_status_t connect(const abi::peer_address& peer);
    bool is_connected(const abi::peer_address& peer) const noexcept;

    // The fast path.
    static constexpr bool lets_pass(const send_queue&, const uct_ep_t&) noexcept { return true; }
    static constexpr bool ignores(unsigned /*send_flags*/) noexcept { return true; }
    static constexpr bool pass_credit_mark() noexcept { return false; }
    MLX4_INLINE be32 spend_credit() noexcept {
        return credits_.try_spend_quickly() ? be32(0) : spend_credit_slowly();
    }
    MLX4_INLINE engine::request_route route_of_send(unsigned /*length*/) const noexcept {
        return route_;
    }
    static engine::request_route route_of_transfer() noexcept { return {}; }
    static void on_posted(send_queue&, engine::request_writer, const uct_ep_t&) noexcept {}

    bool admits(const demand& wanted) noexcept;
    void on_refusal(obstacle what) noexcept;
    void post(engine::saved_request& request, tx_op* op, origin from) noexcept {
        request.flags.fence = std::exchange(fences_next_, false);
        queue_->post(request, op, from);
    }
    static void on_sent(unsigned /*send_flags*/) noexcept {}
    bool has_own_request() const noexcept { return has_queue() && peer_credits_.owes_grant(); }
    bool post_own_request(bool may_post) noexcept;

    void fence() noexcept override;
    void append_flush(tx_op& flush) noexcept { queue_->append_flush(flush, queue_->user_head()); }
    bool is_idle() const noexcept { return !has_queue() || queue_->is_flushed(); }
    bool wants_next_request() const noexcept { return fences_next_; }
    static constexpr bool has_backlog() noexcept { return false; }
    static constexpr bool delays_flush() noexcept { return false; }

    // It has no messages of its own on the channel.
    static constexpr bool awaits_reply() noexcept { return false; }
    static constexpr bool awaits_peer() noexcept { return true; }
    static constexpr bool watches_peer() noexcept { return false; }
    static bool on_control(lock_proof, control::kind, std::span<const std::byte>) noexcept {
        return false;
    }
    void on_link_lost(lock_proof, link_loss loss) noexcept {
        has_left_ |= loss == link_loss::goodbye;
    }
    void read_news(lock_proof) noexcept;

    void watch(lock_proof) noexcept;
    void probe(origin from = origin::transport) noexcept;
    void check() noexcept { probe(origin::user); }

    // Stopping the QP takes all requests back at once, which leaves nothing for the other three.
    void abort() noexcept;
    static void release_user_memory() noexcept {}
    static void disown_operations() noexcept {}
    static void disconnect(lock_proof) noexcept {}

private:
    be32 spend_credit_slowly() noexcept;
    void drop_queue() noexcept;
    void on_queue_error(engine::completion entry) noexcept override;

    void on_credit_request() noexcept override;
    void on_grant() noexcept override;
    link* link_to_sender(lock_proof held) noexcept override;
    uint64_t sender_id() const noexcept override { return counter_id_; }
    void on_recall_unanswered(lock_proof held) noexcept override { ep_.request_probe(held); }

    rc_iface& home_;
    unsigned path_;
    order_counter own_counter_;
    std::unique_ptr<send_queue> own_queue_;
    uint32_t qpn_;
    rc_credit_sender own_credits_;
    rc_credit_receiver peer_credits_;
    std::atomic<bool> was_awaited_{false}; // somebody wanted to send before it was connected
    bool has_left_ = false;                // the peer has closed its interface; under the lock
};

using rc_ep = reliable_ep<own_qp>;
extern template class reliable_ep<own_qp>;

} // namespace mlx4
