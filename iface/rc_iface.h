// SPDX-License-Identifier: BSD-3-Clause
// The interface of rc_mlx4: one RC QP for each peer, all receiving from one SRQ.
#pragma once

#include "iface/reliable_iface.h"

namespace mlx4 {

class rc_iface final : public reliable_iface {
public:
    using settings = reliable_settings;

    rc_iface(const iface_request& request, const settings& chosen)
        : reliable_iface(request, chosen,
                         {.overhead = 20e-9, .extra_latency = 0, .header_bytes = 16}) {}
    ~rc_iface() { shut_down(); }

    // Only for telling whether a peer is reachable. Endpoints have the rest.
    const port_address& address() const noexcept { return local_port().address(); }

    void query(uct_iface_attr_t& attr) const noexcept {
        query_reliable(attr);
        attr.cap.flags |= UCT_IFACE_FLAG_CONNECT_TO_EP;
        attr.iface_addr_len = sizeof(port_address);
        attr.ep_addr_len = sizeof(rc_ep_address);
        attr.dev_num_paths = local_port().path_count();
    }

    MLX4_INLINE static bool admits_plainly(const engine::cqe& entry) noexcept {
        return immediate::kind_of(entry.immediate) <= immediate::id_mask;
    }

private:
    void receive_special(const engine::cqe& entry) noexcept override {
        const uint8_t kind = immediate::kind_of(entry.immediate);
        if (const send_queue* queue = tx().queue_of(entry); queue && queue->user() != nullptr) {
            queue->user()->on_credit_flags(kind);
        }
        if ((kind & immediate::grants_credit) != 0) {
            rx().recycle(entry);
        } else {
            rx().deliver(*this, entry, kind & immediate::id_mask);
        }
    }
};

} // namespace mlx4
