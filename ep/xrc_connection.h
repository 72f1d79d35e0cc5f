// SPDX-License-Identifier: BSD-3-Clause
// The send QP that all endpoints of an interface share for one remote node and XRC domain.
//
// One member asks its peer to create the target QP; the others then ask theirs to hold it open. If
// the QP fails, the members whose requests provably did not run move to a new one.
#pragma once

#include "iface/xrc/xrc_iface.h"

namespace mlx4 {

class xrc_ep;

struct member_tag {};

// Needs the interface's lock.
class xrc_connection final : public queue_user {
public:
    static std::shared_ptr<xrc_connection> to(xrc_iface& home, const xrc_iface_address& peer);

    xrc_connection(xrc_iface& home, const xrc_iface_address& peer);
    ~xrc_connection();

    // Returns a tag that no member with another peer has, if there is one left.
    uint8_t add(xrc_ep& member) noexcept;
    void remove(xrc_ep& member) noexcept;

    // Sends the member's request to join, if it is its turn. Otherwise the member is notified
    // later. Throws if there is no QP and none can be made.
    void invite(xrc_ep& member, bool in_progress);
    // Takes the peer's answer to a request of `generation`. The queue, if the member has joined.
    send_queue* on_opened(xrc_ep& member, const control::opened& reply, unsigned generation);
    // The member will not get an answer.
    void on_silence(const xrc_ep& member) noexcept;

    // Stops the QP, and fails the members that have requests in it.
    void abandon(ucs_status_t status, const char* reason) noexcept;

private:
    void on_queue_error(const engine::cqe& entry) noexcept override;
    void save_for_replay() noexcept;
    void start_over() noexcept;
    void notify_unjoined() noexcept;

    xrc_iface& iface_;
    xrc_iface::destination destination_;
    engine::connection path_;
    std::unique_ptr<send_queue> queue_;
    unsigned generation_ = 0;
    uint32_t target_qpn_ = 0; // 0 until there is one
    bool target_is_gone_ = false;
    const xrc_ep* creator_ = nullptr; // whose peer was last asked for a target
    duration asked_at_{};
    list<xrc_ep, member_tag> members_;
};

} // namespace mlx4
