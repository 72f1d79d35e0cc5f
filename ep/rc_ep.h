// SPDX-License-Identifier: BSD-3-Clause
// An endpoint of rc_mlx4. It has a QP to itself.
//
// The adapter retries for ever when a receiver has no buffer, so nothing is ever lost. Credits only
// keep a fast sender from doing that all the time: it asks once it has spent half its window, and
// the receiver answers when its progress gets to that message.
#pragma once

#include "ep/reliable_ep.h"
#include "iface/rc_iface.h"

namespace mlx4 {

class rc_ep final : public reliable_ep, queue_user {
public:
    static constexpr bool shares_queue = false;

    // Needs the lock, and an active interface.
    rc_ep(rc_iface& home, const uct_ep_params_t& params);
    ~rc_ep() override;

    rc_ep_address address() const noexcept;
    ucs_status_t connect_to_ep(const abi::peer_address& peer);
    bool is_connected(const abi::peer_address& peer) const noexcept;

private:
    int half_window() const noexcept {
        return static_cast<int>(owner().options().credit_window / 2);
    }
    void post_empty(engine::opcode op, be32 immediate) noexcept;

    void stop_sending() noexcept override;
    bool owes_wqe() const noexcept override { return owes_grant_; }
    void post_own_wqe() noexcept override;
    void on_refusal() noexcept override;
    void probe(bool quietly) noexcept override;

    void on_queue_error(const engine::cqe& entry) noexcept override;
    void on_credit_flags(uint8_t kind) noexcept override;

    unsigned path_;
    uint32_t psn_;
    std::unique_ptr<send_queue> own_queue_;
    uint32_t qpn_;
    bool owes_grant_ = false;
    std::atomic<bool> was_awaited_{false}; // somebody wanted to send before it was connected
};

} // namespace mlx4
