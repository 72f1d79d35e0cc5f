// SPDX-License-Identifier: BSD-3-Clause
// The interface of xrc_mlx4: one SRQ that a whole job sends to, and one send QP for each node.
#pragma once

#include "engine/error.h"
#include "iface/xrc/sessions.h"

#include <thread>

namespace mlx4 {

// A base of the interface, so that the domain outlives the SRQ that is in it.
struct xrc_domain_holder {
    xrc_domain job_domain;
};

class xrc_iface final : xrc_domain_holder, public reliable_iface {
public:
    using settings = reliable_settings;

    // What endpoints must have in common to share a connection: the remote port, and the domain.
    using destination = std::pair<std::array<uint8_t, 16>, uint64_t>;

    // Dearer than RC, so that UCP takes RC for as long as the job is within its max_num_eps.
    xrc_iface(const iface_request& request, const settings& chosen)
        : xrc_domain_holder{xrc_domain(request.domain.settings().xrc_domain)},
          reliable_iface(request, chosen,
                         {.overhead = 25e-9, .extra_latency = 0, .header_bytes = 16}),
          sessions_(*this, job_domain) {
        if (!adapter().has_xrc()) {
            fail(ENODEV, "%s has no XRC; use rc_mlx4 or ud_mlx4", adapter().name());
        }
        const std::lock_guard guard(lock());
        open_channel();
        if (control() == nullptr) {
            fail(ENODEV, "it needs UD, which this libmlx4 does not allow");
        }
    }

    // Senders stop when they hear our goodbye. What they had posted by then must still find the
    // SRQ, or it would break a connection that our neighbours use.
    ~xrc_iface() {
        constexpr std::chrono::milliseconds grace(5);
        const bool had_senders = shut_down_with_senders();
        if (had_senders) {
            std::this_thread::sleep_for(grace);
        }
    }

    xrc_iface_address address() noexcept {
        return {control()->address(), terms(), be64(job_domain.id())};
    }

    void query(uct_iface_attr_t& attr) const noexcept {
        query_reliable(attr);
        attr.cap.flags |= UCT_IFACE_FLAG_CONNECT_TO_IFACE;
        attr.iface_addr_len = sizeof(xrc_iface_address);
        // A site's UCX_RC_MAX_NUM_EPS is about QPs for each peer, which we do not have.
        attr.max_num_eps = xrc_sessions::max_sessions;
    }

    MLX4_INLINE bool admits_plainly(const engine::cqe& entry) noexcept {
        return sessions_.admits_plainly(entry);
    }

    // Needs the lock.
    std::map<destination, std::weak_ptr<queue_user>> connections;

private:
    bool shut_down_with_senders() noexcept {
        const std::lock_guard guard(lock());
        const bool had_senders = sessions_.were_used();
        shut_down();
        return had_senders;
    }

    ibv_xrcd* prepare_domain() override { return job_domain.open(adapter()); }

    void receive_special(const engine::cqe& entry) noexcept override {
        std::unique_lock guard(lock());
        const bool known = sessions_.admits(entry);
        guard.unlock();
        if (known) {
            rx().deliver(*this, entry, immediate::kind_of(entry.immediate) & immediate::id_mask);
        } else {
            rx().recycle(entry);
            signal().raise(); // to post the buffer again at once
        }
    }

    void attend_to_transport() noexcept override { sessions_.attend(); }

    void on_request(link& from, control::kind kind,
                    std::span<const std::byte> bytes) noexcept override {
        sessions_.on_request(from, kind, bytes);
    }

    bool on_transport_tick() noexcept override { return sessions_.tick(); }
    bool awaits_messages() const noexcept override { return sessions_.have_blocked_senders(); }
    bool grows_with_bursts() const noexcept override { return false; }

    xrc_sessions sessions_;
};

} // namespace mlx4
