// SPDX-License-Identifier: BSD-3-Clause
// The interface of xrc_mlx4: SRQs that a whole job sends to, and one send QP for each node.
#pragma once

#include "iface/xrc/connection.h"
#include "iface/xrc/sessions.h"

namespace mlx4 {

class xrc_iface final : public reliable_iface {
public:
    using settings = xrc_settings;

    xrc_iface(const iface_request& request, const settings& chosen);
    ~xrc_iface();

    xrc_iface_address address() noexcept {
        return {control().address(), terms(), be32(0), be64(domain_.id())};
    }
    void query(uct_iface_attr_t& attr) const noexcept;

    // Before the first endpoint or session. Throws.
    void activate(lock_proof held) {
        reliable_iface::activate(held, sessions_.receive_cqes(), [] {});
    }
    std::shared_ptr<xrc_connection> connection_for(lock_proof held, const xrc_iface_address& peer) {
        return xrc_connection::to(held, *this, connections_, peer);
    }

    MLX4_INLINE void receive(engine::completion entry) noexcept { sessions_.receive(entry); }

private:
    void on_receive_error(engine::completion entry) noexcept override {
        sessions_.on_receive_error(entry);
    }
    unsigned publish_receives() noexcept override {
        sessions_.publish();
        return publish_batch;
    }
    unsigned attend_to_receivers(bool is_raised) noexcept override {
        return sessions_.attend(is_raised);
    }
    bool on_receivers_tick(lock_proof held) noexcept override { return sessions_.tick(held); }
    bool arm_receivers(lock_proof held) noexcept override {
        return sessions_.prepare_to_sleep(held);
    }

    xrc_domain domain_;
    xrc_sessions sessions_;
    xrc_connection::table connections_;
    bool has_own_job_limit_;
};

} // namespace mlx4
