// SPDX-License-Identifier: BSD-3-Clause
// An endpoint of rc_mlx4 or xrc_mlx4. It owns three paths to its peer:
//
//   Qp             own_qp (RC) or shared_qp (XRC): sends, puts, gets and the adapter's atomics
//   ring_path      short messages, written to an eager ring through that QP
//   channel_path   the atomics that the peer's process runs
//
// An operation passes one gate. While that is open and no resource is short, it writes its request
// straight into the send queue (send_path.h). Otherwise each path has to admit it. What cannot be
// done at once is done in serve(), from progress. Completions are called from progress too, except
// that destroy() calls those that are left.
//
// Flushing, the order between the paths, and whether the endpoint is watched or polled for are all
// derived here from what the paths say of themselves.
#pragma once

#include "ep/reliable/channel_path.h"
#include "ep/reliable/ring_path.h"

namespace mlx4 {

template <typename Qp>
class reliable_ep final : public connected_ep {
public:
    // The interface must be active. Throws.
    reliable_ep(lock_proof held, typename Qp::iface_type& home, const uct_ep_params_t& params)
        : connected_ep(held, home), qp_(held, *this, home, params) {}

    MLX4_INLINE static reliable_ep& from(uct_ep_h handle) noexcept {
        return static_cast<reliable_ep&>(*handle);
    }

    // For send_path.h and the operations.

    MLX4_INLINE Qp& qp() noexcept { return qp_; }
    MLX4_INLINE ring_writer& ring() noexcept { return ring_.writer(); }
    MLX4_NOINLINE void leave_segment() noexcept;
    // UCS_OK if the operation may be posted to qp().
    ucs_status_t admit(const demand& wanted) noexcept;
    // For a put that has found the gate closed. Nothing, unless the channel path alone has closed
    // it; then whether that admits the put.
    MLX4_INLINE std::optional<bool> channel_admits(const demand& put) noexcept {
        if (!state_.has(gate::channel_path) ||
            state_.has(gate::unconnected | gate::peer_gone | gate::qp_path) ||
            state_.admit() != UCS_OK) {
            return std::nullopt;
        }
        const bool admits = channel_.admits(put);
        state_.gate().set(gate::channel_path, channel_.wants_next_request());
        return admits;
    }
    // Applies a recall of the eager ring, and says whether the ring can still be used.
    bool keeps_ring() noexcept {
        ring_.admit(*this);
        return ring().has_room();
    }
    // What to answer for an atomic that is lost with the peer (see ep_state), and else nothing.
    std::optional<ucs_status_t> lose_atomic(const void* result,
                                            uct_completion_t* completion) noexcept;
    // Before an atomic that finds requests pending.
    void clear_way_for_atomic() noexcept;
    // Whether an atomic for the adapter has to take the channel: behind earlier ones, or for want
    // of a QP.
    bool diverts_atomic(bool fetches) noexcept;
    // `result` is null for an atomic that fetches nothing.
    ucs_status_t send_to_target(const engine::atomic_operation& wanted,
                                engine::remote_buffer target, void* result,
                                uct_completion_t* completion) noexcept;
    void review() noexcept override;
    // The part of that which leaves the gate alone. It is enough after a change of credits.
    void review_waits() noexcept;

    // UCT's other operations.

    ucs_status_t pending_add(uct_pending_req_t& request, unsigned flags) noexcept;
    void pending_purge(uct_pending_purge_callback_t callback, void* arg) noexcept;
    ucs_status_t flush(unsigned flags, uct_completion_t* completion) noexcept;
    void fence() noexcept;
    ucs_status_t check() noexcept;
    ucs_status_t invalidate() noexcept;
    void destroy() noexcept;
    ucs_status_t connect_to_ep(const auto& peer) requires Qp::connects_to_ep {
        return qp_.connect(peer);
    }
    bool is_connected(const abi::peer_address& peer) noexcept { return qp_.is_connected(peer); }

private:
    unsigned serve() noexcept override;
    void watch() noexcept override;
    bool delays_flush() const noexcept override { return has_work_outside_queue(); }
    MLX4_INLINE bool has_work_outside_queue() const noexcept;
    void on_device_failure() noexcept override;
    void on_control(lock_proof held, uint64_t sender, control::kind kind,
                    std::span<const std::byte> bytes) noexcept override;

    void on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept override;
    bool can_probe() const noexcept override { return is_live() && !state_.has(gate::unconnected); }
    void on_link_silent() noexcept override { request_probe(async_guard(owner().lock())); }
    bool awaits_peer() const noexcept override {
        return channel_.awaits_reply() || qp_.awaits_peer();
    }

    obstacle next_obstacle() noexcept;
    void wait_for(obstacle what) noexcept;
    bool has_own_request() const noexcept;
    bool step(unsigned& callbacks) noexcept;
    MLX4_NOINLINE unsigned read_news() noexcept;
    MLX4_INLINE unsigned finish_answered() noexcept;
    bool write_order_count() noexcept;
    MLX4_NOINLINE ucs_status_t open_channel(lock_proof held) noexcept;

    void abort_paths() noexcept;
    ucs_status_t cancel(uct_completion_t* completion) noexcept;
    unsigned wind_down() noexcept;

    Qp qp_;
    ring_path ring_;
    channel_path channel_{*this};
    obstacle last_obstacle_ = obstacle::none; // of its pending requests
    bool was_checked_ = false;                // by uct_ep_check, so its user handles failures
};

} // namespace mlx4
