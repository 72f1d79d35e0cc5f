// SPDX-License-Identifier: BSD-3-Clause
// An endpoint of xrc_mlx4: a session at one remote interface, on a queue that it shares.
#pragma once

#include "ep/reliable/reliable_ep.h"
#include "ep/xrc/replay.h"
#include "iface/xrc/xrc_iface.h"

namespace mlx4 {

class xrc_ep final : public reliable_ep, connection_member {
public:
    static constexpr bool shares_queue = true;

    // The interface must be active. The peer hears nothing of it until its first operation.
    xrc_ep(lock_proof held, xrc_iface& home, const uct_ep_params_t& params);
    ~xrc_ep() override;

    MLX4_INLINE static xrc_ep& from(uct_ep_h handle) noexcept {
        return static_cast<xrc_ep&>(*handle);
    }

    // For send_path.h and the operations. These two let a few atomics wait for the connection, or
    // a first message that is zero-copy: its user waits for the completion anyway.
    ucs_status_t admit(wqe_class kind, bool has_record) noexcept;
    void submit(wqe_image& image, tx_op* op) noexcept;
    // True if the fast path stopped at the credits' mark. It may be tried again, and expect_grant()
    // must follow.
    MLX4_INLINE bool pass_credit_mark() noexcept { return allowance_.pass_mark(); }
    void expect_grant() noexcept;
    // What words() is for a short send, for a long one that has spent its credit.
    MLX4_INLINE send_words take_large_words() noexcept {
        words_.immediate = immediate::with_count(words_.immediate, ++long_messages_);
        return {large_srqn_bits_, immediate::with_count(words_.immediate, allowance_.spent() - 1)};
    }
    void await_answer() noexcept;
    void leave_segment() noexcept;

    bool is_connected(const abi::peer_address& peer) const noexcept;
    ucs_status_t check() noexcept;
    ucs_status_t flush(unsigned flags, uct_completion_t* completion) noexcept;
    void destroy() noexcept;

    void watch() noexcept override;
    bool delays_flush() const noexcept override;
    void on_device_failure() noexcept override;
    void on_reply(lock_proof held, control::kind kind,
                  std::span<const std::byte> bytes) noexcept override;

private:
    // What its peer has said, in any thread, and progress has not acted on yet.
    struct replies {
        std::optional<control::opened> opened;
        std::optional<control::ring_status> ring_status;
        std::optional<uint64_t> ring_room;
    };

    // What its peer's session has, as far as we know.
    enum class session : uint8_t {
        none,
        open,
        on_stopped_qp, // its target has to be drained, and the peer has not been told
    };

    be32 spend_credit_slowly() noexcept override;
    void on_refusal(wait_reason what) noexcept override;
    void read_news(lock_proof held) noexcept override;
    bool has_own_wqe() const noexcept override { return gate_.has(gate::has_replay); }
    bool post_own_wqe(bool may_post) noexcept override;
    void probe() noexcept override;
    void stop_sending() noexcept override;
    void disconnect(lock_proof held) noexcept override;

    const endpoint& as_endpoint() const noexcept override { return *this; }
    uint64_t peer_id() const noexcept override { return peer_.id.host(); }
    void on_turn_to_join(lock_proof held) noexcept override;
    void on_request_failed(lock_proof held, const engine::ctrl_seg& request,
                           const failure& cause) noexcept override;
    void take_back(const std::byte* wqe, tx_op* op) noexcept override;
    void on_queue_lost(lock_proof held) noexcept override;

    void on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept override;
    bool awaits_peer() const noexcept override;

    void start_joining(lock_proof held) noexcept;
    void try_to_join(lock_proof held, bool in_progress);
    void on_opened(lock_proof held, const control::opened& reply);
    bool is_last_try() const noexcept;
    void on_join_error(const std::exception& problem) noexcept;
    void look_for_grant(lock_proof held) noexcept;
    void ask_for_grant(lock_proof held) noexcept;
    void send_word(lock_proof held, control::kind kind, uint64_t value) noexcept;
    void update_expectation(lock_proof held) noexcept;
    void queue_for_replay(void (replay::*add)(const std::byte*, tx_op*), const std::byte* wqe,
                          tx_op* op) noexcept;
    void address_early_request(engine::ctrl_seg& ctrl) noexcept;
    void release_user_memory() noexcept;
    void look_for_peer(lock_proof held) noexcept;
    bool needs_peer() const noexcept;
    bool knows_srqs() const noexcept { return large_srqn_bits_ != be32(0); }

    xrc_credit_sender allowance_{credits_};
    be32 large_srqn_bits_{0};
    unsigned long_messages_ = 0;
    be32 probe_rkey_{0};
    uint64_t probe_address_ = 0;
    replay replay_{gate_};
    bool polls_for_room_ = false; // in its eager ring

    // Under the lock.
    std::shared_ptr<xrc_connection> connection_;
    join_client join_;
    session session_ = session::none;
    credit_grant newest_grant_;
    replies replies_;
};

} // namespace mlx4
