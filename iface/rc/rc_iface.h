// SPDX-License-Identifier: BSD-3-Clause
// The interface of rc_mlx4: one RC QP for each peer, all receiving from one SRQ.
#pragma once

#include "iface/reliable/reliable_iface.h"
#include "iface/reliable/srq_grower.h"

namespace mlx4 {

// An endpoint, as the receiver of its peer's requests for credit and of its grants.
class rc_receiver : public ring_sender {
public:
    virtual void on_credit_request() noexcept = 0;
    virtual void on_grant() noexcept = 0;

protected:
    ~rc_receiver() = default;
};

class rc_iface final : public reliable_iface {
public:
    using settings = reliable_settings;

    rc_iface(const iface_request& request, const settings& chosen);
    ~rc_iface();

    // Only for telling whether a peer is reachable. Endpoints have the rest.
    const port_address& address() const noexcept { return local_port().address(); }
    void query(uct_iface_attr_t& attr) const noexcept;

    // Before the first endpoint. Throws.
    void activate(lock_proof held);
    ibv_srq* srq() const noexcept { return rx_->srq(); }
    void add_receiver(lock_proof, uint32_t qpn, rc_receiver& ep) { receivers_.insert(qpn, &ep); }
    void remove_receiver(lock_proof, uint32_t qpn) noexcept;

    MLX4_INLINE void receive(engine::completion entry) noexcept {
        if (const uint8_t kind = immediate::kind_of(entry.immediate()); kind <= immediate::id_mask)
            [[likely]] {
            rx_->deliver(*this, entry, kind);
        } else {
            receive_flagged(entry);
        }
    }

private:
    void receive_flagged(engine::completion entry) noexcept;

    void on_receive_error(engine::completion entry) noexcept override;
    unsigned publish_receives() noexcept override;
    unsigned attend_to_receivers(bool is_raised) noexcept override;
    bool on_receivers_tick(lock_proof held) noexcept override;

    srq_grower grower_{*this};
    std::optional<srq_feeder> rx_;
    engine::owner_table<rc_receiver> receivers_;
};

} // namespace mlx4
