// SPDX-License-Identifier: BSD-3-Clause
// The QP path of an xrc_mlx4 endpoint: a session at one remote interface, reached through a QP that
// it shares with the endpoints to all other ranks of that node.
//
// It joins that connection at its first operation. If the QP fails through a neighbour's fault, it
// takes its requests back and replays them on the next.
#pragma once

#include "ep/reliable/reliable_ep.h"
#include "iface/xrc/xrc_iface.h"

namespace mlx4 {

// docs/dev/architecture.md says what each function of a QP path is for.
class shared_qp final : public qp_path<shared_queue>, connection_member {
public:
    using iface_type = xrc_iface;
    static constexpr bool connects_to_ep = false;

    shared_qp(lock_proof held, connected_ep& ep, xrc_iface& home, const uct_ep_params_t& params);
    ~shared_qp();

    bool is_connected(const abi::peer_address& peer) const noexcept;

    // The fast path.
    MLX4_INLINE static bool lets_pass(const shared_queue& queue, const uct_ep_t& ep) noexcept {
        return queue.lets_pass(ep);
    }
    MLX4_INLINE static bool ignores(unsigned send_flags) noexcept {
        return (send_flags & UCT_SEND_FLAG_SIGNALED) == 0;
    }
    // With many senders the fast path stops at the credits' mark every few messages.
    MLX4_INLINE bool pass_credit_mark() noexcept { return allowance_.pass_mark(); }
    MLX4_INLINE be32 spend_credit() noexcept {
        if (!credits_.try_spend_quickly()) [[unlikely]] {
            spend_credit_slowly();
        }
        return be32(0);
    }
    // For a message that has spent its credit. A long one goes to the SRQ of large buffers.
    MLX4_INLINE engine::request_route route_of_send(unsigned length) noexcept {
        if (length <= small_buffer_size) {
            return route_;
        }
        route_.immediate = immediate::with_count(route_.immediate, ++long_messages_);
        return {large_srq_, immediate::with_count(route_.immediate, allowance_.spent() - 1)};
    }
    MLX4_INLINE engine::request_route route_of_transfer() const noexcept { return {route_.srq}; }
    MLX4_INLINE static void on_posted(shared_queue& queue, engine::request_writer request,
                                      const uct_ep_t& ep) noexcept {
        queue.set_owner(request, ep);
    }

    bool admits(const demand& wanted) noexcept;
    void on_refusal(obstacle what) noexcept;
    void post(engine::saved_request& request, tx_op* op, origin from) noexcept;
    void on_sent(unsigned send_flags) noexcept;
    bool has_own_request() const noexcept { return has_backlog(); }
    bool post_own_request(bool may_post) noexcept;

    void fence() noexcept override;
    void append_flush(tx_op& flush) noexcept;
    bool is_idle() const noexcept {
        return !has_backlog() && (!has_queue() || !queue_->has_work_of(ep_));
    }
    bool wants_next_request() const noexcept {
        return fences_next_ || awaits_answer_ || has_backlog();
    }
    bool has_backlog() const noexcept { return !backlog_.empty(); }
    bool delays_flush() const noexcept {
        return has_backlog() || (join_.is_joining() && ep_.is_live());
    }

    bool awaits_reply() const noexcept {
        return join_.current() == join_client::state::asked || allowance_.expects_grant();
    }
    bool awaits_peer() const noexcept { return join_.is_joining(); }
    bool watches_peer() const noexcept { return awaits_answer_; }
    bool on_control(lock_proof held, control::kind kind, std::span<const std::byte> bytes) noexcept;
    // The gate closes in whichever thread, because the peer's SRQs are about to go.
    void on_link_lost(lock_proof, link_loss) noexcept {
        ep_.state().gate().set(gate::peer_gone, true);
    }
    void read_news(lock_proof held) noexcept;

    void watch(lock_proof held) noexcept;
    void probe() noexcept;
    void check() noexcept;

    void abort() noexcept;
    void release_user_memory() noexcept;
    void disown_operations() noexcept;
    void disconnect(lock_proof held) noexcept;

private:
    // What waits for a QP. Without a request, `op` only waits for those before it.
    struct backlog_entry {
        std::optional<engine::saved_request> request;
        tx_op* op;
    };

    // What the peer's session has, as far as we know.
    enum class session : uint8_t {
        none,
        open,
        on_stopped_qp, // its target has to be drained, and the peer has not been told
    };

    shared_qp(lock_proof held, connected_ep& ep, xrc_iface& home, const xrc_iface_address& peer);

    // In joining.cpp.
    void start_joining(lock_proof held) noexcept;
    void try_to_join(lock_proof held, bool in_progress);
    void on_turn_to_join(lock_proof held) noexcept override;
    void on_opened(lock_proof held, const control::opened& reply);
    bool is_last_try() const noexcept;
    void on_join_error(const std::exception& problem) noexcept;

    // In replay.cpp.
    void add_to_backlog(std::list<backlog_entry>& to, const engine::saved_request* request,
                        tx_op* op) noexcept;
    void on_request_failed(lock_proof held, const engine::saved_request& request,
                           const failure& cause) noexcept override;
    void take_back(const engine::saved_request* request, tx_op* op) noexcept override {
        add_to_backlog(taken_back_, request, op);
    }
    void on_queue_lost(lock_proof held) noexcept override;
    void address_early_request(engine::saved_request& request) noexcept;
    origin origin_of(const engine::saved_request& request) const noexcept;
    bool needs_peer() const noexcept;

    void spend_credit_slowly() noexcept;
    void ask_for_grant(lock_proof held) noexcept;
    void send_word(lock_proof held, control::kind kind, uint64_t value) noexcept {
        ep_.send_control(held, kind, control::word{be64(ep_.id()), be64(value)});
    }

    xrc_credit_sender allowance_{credits_};
    engine::request_route::srq_name large_srq_;
    unsigned long_messages_ = 0;
    bool awaits_answer_ = false;
    // What a failed QP gave back, and a few requests that came before the endpoint had joined.
    std::list<backlog_entry> backlog_;
    std::list<backlog_entry> taken_back_; // goes in front of those, when the QP has given all back

    // These change under the lock. Only the last two may change outside the worker's thread.
    std::shared_ptr<xrc_connection> connection_;
    join_client join_;
    session session_ = session::none;
    credit_grant newest_grant_;
    std::optional<control::opened> unread_reply_;
};

using xrc_ep = reliable_ep<shared_qp>;
extern template class reliable_ep<shared_qp>;

} // namespace mlx4
