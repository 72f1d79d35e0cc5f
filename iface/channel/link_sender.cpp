// SPDX-License-Identifier: BSD-3-Clause
// Transmits and retransmits packets.
#include "iface/channel/link_sender.h"

namespace mlx4 {

link_sender::link_sender(const channel_parts& parts) : channel_parts(parts) {
    to_acknowledge_.reserve(options.max_poll);
}

MLX4_INLINE void link_sender::transmit(traffic& flow, packet& item, bool is_urgent) noexcept {
    const link& to = flow.owner;
    MLX4_ASSERT(to.is_connected() && queue.has_room());
    const uint64_t token = to.state().peer_token().with_kind(item.kind);
    std::memcpy(static_cast<void*>(&item.header.to), &token, sizeof token);
    item.header.sequence = be32(item.sequence);
    item.header.ack = be32(flow.received.expected());
    flow.owes_ack = false;
    if (!item.is(packet::gathered)) [[likely]] {
        queue.send_padded(to.destination(), &item.header, sizeof item.header + item.length,
                          {.solicited = is_urgent});
    } else {
        queue.send_gathered(to.destination(), item, is_urgent);
    }
}

void link_sender::stall() noexcept {
    is_stalled_ = true;
    schedule.hurry();
}

void link_sender::send(link& to, packet& item, link_user* owner, uint8_t kind, unsigned length,
                       bool is_urgent) noexcept {
    MLX4_ASSERT(item.is(packet::gathered) || length <= max_inline_payload);
    traffic& flow = *to.busy();
    item.owner = owner;
    item.kind = kind;
    item.length = length;
    if (flow.sent.add(item, to.is_connected() && queue.has_room())) [[likely]] {
        transmit(flow, item, is_urgent);
    } else if (!queue.has_room()) {
        stall();
    }
}

packet* link_sender::packet_or_break_off(link& to) noexcept {
    packet* item = links.activate(to) != nullptr ? packets.get_small_urgently() : nullptr;
    if (item == nullptr) {
        links.break_off(to);
    }
    return item;
}

void link_sender::send_control(link& to, uint8_t kind, std::span<const std::byte> bytes,
                               bool urgent, link_user* owner) noexcept {
    if (packet* item = packet_or_break_off(to)) {
        std::copy_n(bytes.data(), bytes.size(), item->payload());
        send(to, *item, owner, kind, bytes.size(), urgent);
        // The sender may compute now. The asynchronous thread then sends the rest.
        if ((is_stalled_ || !to.window_open()) && !std::exchange(may_have_unsent_control_, true)) {
            queue.cq().request_call();
        }
    }
}

bool link_sender::has_unsent() noexcept {
    may_have_unsent_control_ =
        may_have_unsent_control_ &&
        links.busy().find([](const traffic& flow) { return !flow.sent.is_open(); }) != nullptr;
    return is_stalled_ || may_have_unsent_control_;
}

void link_sender::send_in_fragments(link& to, link_user* owner, uint8_t kind,
                                    std::span<const std::byte> bytes) noexcept {
    for (size_t offset = 0; offset < bytes.size();) {
        // Once the large packets run out, the rest goes inline.
        packet* item = packets.get_registered(packet::large);
        size_t room = to.max_payload();
        if (item != nullptr) {
            queue.mark_gathered(*item);
        } else if (item = packet_or_break_off(to); item != nullptr) {
            room = max_inline_payload;
        } else {
            return;
        }
        const auto piece =
            bytes.subspan(offset, std::min(room - sizeof(fragment_header), bytes.size() - offset));
        const fragment_header header{kind, 0, be16(offset), be16(bytes.size()), be16(0)};
        std::memcpy(item->payload(), &header, sizeof header);
        std::memcpy(item->payload() + sizeof header, piece.data(), piece.size());
        send(to, *item, owner, packet_kind::fragment, sizeof header + piece.size(), false);
        offset += piece.size();
    }
}

bool link_sender::send_ping(link& to, link_user* owner, uct_completion_t* completion,
                            bool is_flush) noexcept {
    packet* item = links.activate(to) != nullptr ? packets.small().get() : nullptr;
    if (item == nullptr) {
        return false;
    }
    item->flags = packet::completes | (is_flush ? packet::only_flushes : 0);
    item->completion = completion;
    send(to, *item, owner, packet_kind::ping | packet_kind::wants_ack, 0, false);
    return true;
}

void link_sender::transmit_unsent(traffic& flow) noexcept {
    while (flow.owner.is_connected() && flow.sent.has_packet_to_transmit()) {
        if (!queue.has_room()) {
            stall();
            return;
        }
        packet& item = flow.sent.take_packet_to_transmit();
        if (flow.sent.is_resent(item)) {
            iface.counters().packets_resent.add();
        }
        transmit(flow, item, true);
    }
}

void link_sender::on_acknowledgement(traffic& flow, uint32_t ack) noexcept {
    if (!flow.sent.acknowledge(ack, [&](packet& item) { packets.on_acknowledged(item); })) {
        return;
    }
    flow.timer.on_progress();
    if (flow.sent.has_packet_to_transmit()) [[unlikely]] {
        transmit_unsent(flow);
    }
    if (!flow.waiters.empty() || reports_acknowledgements_) [[unlikely]] {
        reports_acknowledgements_ = false;
        client.on_acknowledged(flow);
    }
}

void link_sender::on_gap(traffic& flow, uint32_t end) noexcept {
    ucs_trace("%s: link %u: the peer lacks packets %u to %u", iface.name(),
              flow.owner.own_token().index(), flow.sent.acknowledged(), end - 1);
    flow.sent.repair_gap(end, [&](packet& item) {
        if (!queue.has_room()) {
            stall();
            return false;
        }
        iface.counters().packets_resent.add();
        transmit(flow, item, true);
        return true;
    });
}

void link_sender::send_header(link& to, uint8_t kind, uint32_t sequence) noexcept {
    if (!to.is_connected() || !queue.has_room()) {
        return;
    }
    packet_header header{to.state().peer_token(), be32(sequence), be32(to.expected())};
    header.to.kind = kind;
    queue.send_copy(to.destination(), bytes_of(header), {.solicited = kind != packet_kind::ack});
    if (traffic* flow = to.busy()) {
        flow->owes_ack = false;
    }
}

void link_sender::send_unreliable(link& to, uint8_t kind, uint64_t a, uint64_t b) noexcept {
    // The send queue may be full only because nobody has polled. Taking its completions here is
    // safe unless a packet waits for one of them.
    if (!queue.has_room() && packets.draining().empty()) {
        queue.retire_ahead();
    }
    if (to.is_connected() && queue.has_room()) {
        unreliable_packet out{to.state().peer_token(), be64(a), be64(b)};
        out.to.kind = packet_kind::unreliable + kind;
        queue.send_copy(to.destination(), bytes_of(out), {});
    }
}

void link_sender::acknowledge_soon(traffic& flow) noexcept {
    flow.owes_ack = true;
    schedule.hurry();
    if (to_acknowledge_.size() < to_acknowledge_.capacity()) {
        to_acknowledge_.push_back(flow.owner.own_token());
    }
}

void link_sender::send_deferred() noexcept {
    if (std::exchange(is_stalled_, false)) {
        links.busy().for_each([&](traffic& flow) { transmit_unsent(flow); });
    }
    for (const link_token& token : to_acknowledge_) {
        if (link* peer = links.find(token); peer && peer->busy() && peer->busy()->owes_ack) {
            send_header(*peer, packet_kind::ack);
        }
    }
    to_acknowledge_.clear();
}

} // namespace mlx4
