// SPDX-License-Identifier: BSD-3-Clause
// RC's receiving side: its SRQ, and the messages that say more than a handler's id.
#include "iface/rc/rc_iface.h"

namespace mlx4 {

rc_iface::rc_iface(const iface_request& request, const settings& chosen)
    : reliable_iface(request, chosen, {.overhead = 20e-9, .extra_latency = 0, .header_bytes = 16},
                     UCT_IFACE_FLAG_CONNECT_TO_EP) {}

rc_iface::~rc_iface() {
    grower_.detach();
    shut_down(async_guard(lock()));
}

void rc_iface::query(uct_iface_attr_t& attr) const noexcept {
    query_reliable(attr);
    attr.iface_addr_len = sizeof(port_address);
    attr.ep_addr_len = wire_size<rc_ep_address>;
}

// From the start, one sender's whole window finds buffers.
void rc_iface::activate(lock_proof held) {
    reliable_iface::activate(held, options().receive.max_posted, [&] {
        constexpr unsigned usual_window = 512;
        control().open(held, nullptr);
        const unsigned window =
            options().credit_window != 0 ? options().credit_window : usual_window;
        rx_.emplace(*this, layout(), options().receive,
                    engine::srq_spec{.context = static_cast<event_listener*>(&grower_)}, window);
        rx_->grow_to(window, need::speed); // as far as it can, if memory is short
        grower_.attach(*rx_, cq());
        grower_.allow(UINT_MAX);
    });
}

void rc_iface::remove_receiver(lock_proof, uint32_t qpn) noexcept {
    receivers_.erase(qpn);
    rings().abandon(qpn, reader());
}

// The endpoint may be gone by now, also by a handler's doing. Its messages are still delivered.
void rc_iface::receive_flagged(engine::completion entry) noexcept {
    const uint8_t flags = immediate::kind_of(entry.immediate());
    const uint8_t id = flags & immediate::id_mask;
    const bool is_control = (flags & immediate::is_control) != 0;
    if ((flags & immediate::behind_ring) != 0) {
        rings().on_send_behind_ring(entry.qpn());
    }
    if ((flags & (immediate::asks_for_credit | immediate::is_control)) == 0) [[likely]] {
        rx_->deliver(*this, entry, id);
        return;
    }
    rc_receiver* ep = receivers_.find(entry.qpn());
    if (ep != nullptr && (flags & immediate::asks_for_credit) != 0) {
        ep->on_credit_request();
        rings().on_report(*ep, entry.qpn(), static_cast<uint16_t>(entry.immediate().host()),
                          !is_control && entry.length() <= rings().longest_message());
    }
    if (!is_control) {
        rx_->deliver(*this, entry, id);
        return;
    }
    if (const auto kind = static_cast<control::kind>(id); kind == control::kind::ring_released) {
        rings().on_released(entry.qpn());
    } else if (ep != nullptr && kind == control::kind::grant) {
        ep->on_grant();
    }
    rx_->recycle(entry);
}

void rc_iface::on_receive_error(engine::completion entry) noexcept {
    rx_->recycle(entry);
    if (entry.is_error()) {
        tx().on_error(entry);
    }
}

unsigned rc_iface::publish_receives() noexcept {
    rx_->publish();
    return rx_->stock() / 4;
}

unsigned rc_iface::attend_to_receivers(bool is_raised) noexcept {
    if (is_raised) {
        rx_->restock();
    }
    return 0;
}

bool rc_iface::on_receivers_tick(lock_proof) noexcept {
    grower_.review();
    return false;
}

} // namespace mlx4
