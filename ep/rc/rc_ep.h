// SPDX-License-Identifier: BSD-3-Clause
// An endpoint of rc_mlx4. It has a QP to itself, and is also the receiving end for its peer.
#pragma once

#include "ep/reliable/reliable_ep.h"
#include "iface/rc/rc_iface.h"
#include "protocol/rc_credits.h"

namespace mlx4 {

class rc_ep final : public reliable_ep, queue_user, rc_receiver {
public:
    static constexpr bool shares_queue = false;

    // The interface must be active.
    rc_ep(lock_proof held, rc_iface& home, const uct_ep_params_t& params);
    ~rc_ep() override;

    MLX4_INLINE static rc_ep& from(uct_ep_h handle) noexcept {
        return static_cast<rc_ep&>(*handle);
    }

    rc_ep_address address() const noexcept;
    ucs_status_t connect_to_ep(const abi::peer_address& peer);
    bool is_connected(const abi::peer_address& peer) const noexcept;
    ucs_status_t check() noexcept;
    void watch() noexcept override;

    void leave_segment() noexcept { ring_.enter_next_segment(); }

private:
    be32 spend_credit_slowly() noexcept override;
    void on_refusal(wait_reason what) noexcept override;
    void read_news(lock_proof) noexcept override {}
    bool has_own_wqe() const noexcept override;
    bool post_own_wqe(bool may_post) noexcept override;
    void probe() noexcept override;
    void stop_sending() noexcept override;
    void disconnect(lock_proof) noexcept override {}

    void on_queue_error(const engine::cqe& entry) noexcept override;
    bool has_lost_only_housekeeping() const noexcept;
    void drop_queue() noexcept;

    void on_credit_request() noexcept override;
    void on_note(control::kind kind, std::span<const std::byte> bytes) noexcept override;
    void send_status(const control::ring_status& status, bool only_room) noexcept override;

    rc_iface& home_;
    unsigned path_;
    uint32_t psn_;
    std::unique_ptr<send_queue> own_queue_;
    uint32_t qpn_;
    rc_credit_sender own_credits_;
    rc_credit_receiver peer_credits_;
    std::optional<control::ring_status> owed_status_; // of the peer's eager ring here
    std::atomic<bool> was_awaited_{false}; // somebody wanted to send before it was connected
};

} // namespace mlx4
