// SPDX-License-Identifier: BSD-3-Clause
// Checks packets, puts them in order, and joins fragments.
#include "iface/channel/link_receiver.h"

namespace mlx4 {
namespace {

// A sender repeats a dropped packet within a second, however far its timer has backed off.
constexpr std::chrono::seconds overflow_aftermath(2);

} // namespace

disposition link_receiver::receive(std::byte* payload, unsigned bytes) noexcept {
    if (bytes < datagram_queue::prefix) {
        return disposition::done;
    }
    const auto header = *read_wire<packet_header>({payload - sizeof(packet_header), bytes});
    const message item{static_cast<uint8_t>(header.to.kind & ~packet_kind::wants_ack), payload,
                       bytes - datagram_queue::prefix};
    if (const char* why = why_unreadable(&header, 0, 0)) {
        if (!std::exchange(has_warned_of_version_, true)) {
            ucs_warn("%s: ignoring a packet: %s", iface.name(), why);
        }
        return disposition::done;
    }
    if (item.kind >= packet_kind::hello) {
        const auto from = read_wire<introduction>(item.bytes());
        if (from && item.kind <= packet_kind::reset) {
            manager_.on_introduction(header, *from, item.bytes().subspan(sizeof *from));
        }
        return disposition::done;
    }

    link* const from = links.find(header.to);
    traffic* const flow = from != nullptr && from->is_connected() ? links.activate(*from) : nullptr;
    if (flow == nullptr) {
        return disposition::done;
    }
    flow->timer.on_heard();
    sender_.on_acknowledgement(*flow, header.ack.host());
    if (item.kind == packet_kind::gap) {
        sender_.on_gap(*flow, header.sequence.host());
    } else if (item.kind == packet_kind::resume) {
        flow->sent.go_back();
        sender_.transmit_unsent(*flow);
    } else if (item.kind <= packet_kind::ping) {
        if ((header.to.kind & packet_kind::wants_ack) != 0) {
            sender_.acknowledge_soon(*flow);
        }
        return receive_numbered(*flow, header.sequence.host(), item);
    }
    return disposition::done;
}

disposition link_receiver::receive_numbered(traffic& flow, uint32_t sequence,
                                            const message& item) noexcept {
    flow.owes_ack = true;
    const arrival place = flow.received.classify(sequence);
    if (place == arrival::early && queue.buffers().ensure_free()) {
        store(flow, sequence, item);
        return disposition::kept;
    }
    if (place != arrival::in_order) {
        if (place == arrival::early) {
            note_overflow();
        } else if (precedes(sequence, flow.received.expected())) {
            iface.counters().duplicate_packets.add();
        }
        sender_.acknowledge_soon(flow); // the last acknowledgement may be lost
        return disposition::done;
    }
    flow.received.accept();
    // A later fragment is copied, and frees a buffer in the end: refusing it could deadlock.
    const bool takes_no_buffer = item.kind == packet_kind::ping ||
                                 (item.kind == packet_kind::fragment && flow.partial != nullptr);
    const disposition outcome = takes_no_buffer || queue.can_spare_a_buffer()
                                    ? deliver(flow.owner, item, false)
                                    : disposition::refused;
    if (outcome == disposition::refused) {
        refuse(flow);
    } else if (flow.received.has_gap()) {
        deliver_stored(flow);
    }
    return outcome;
}

void link_receiver::refuse(traffic& flow) noexcept {
    flow.received.refuse([&](receive_buffer& buffer) { queue.buffers().put(buffer); });
    ucs_trace("%s: link %u: no room for packet %u", iface.name(), flow.owner.own_token().index(),
              flow.received.expected());
    has_refused_ = true;
    note_overflow();
    sender_.acknowledge_soon(flow); // it acknowledges nothing new, but shows that we are alive
}

void link_receiver::note_overflow() noexcept {
    iface.counters().receive_overflows.add();
    overflow_explains_gaps_until_ = protocol_now() + overflow_aftermath;
}

void link_receiver::resume() noexcept {
    if (!std::exchange(has_refused_, false)) {
        return;
    }
    // What the senders have in flight now follows packets that were refused.
    overflow_explains_gaps_until_ = protocol_now() + overflow_aftermath;
    links.busy().for_each([&](traffic& flow) {
        if (flow.received.resume()) {
            sender_.send_header(flow.owner, packet_kind::resume);
        }
    });
}

disposition link_receiver::deliver(link& from, const message& item, bool must_accept) noexcept {
    if (item.kind == packet_kind::ping || !manager_.is_open()) {
        return disposition::done;
    }
    return item.kind == packet_kind::fragment ? reassemble(*from.busy(), item, must_accept)
                                              : client.on_message(from, item, must_accept);
}

// The first fragment's buffer collects the rest: every buffer can hold the longest message.
disposition link_receiver::reassemble(traffic& flow, const message& item,
                                      bool must_accept) noexcept {
    receive_pool& pool = queue.buffers();
    const auto header = read_wire<fragment_header>(item.bytes());
    const unsigned length = item.length - sizeof(fragment_header);
    const bool is_first = flow.partial == nullptr;
    const unsigned offset = is_first ? 0 : flow.partial->length;
    if (!header || !header->continues(offset, length, max_message_)) {
        ucs_diag("%s: ignoring a malformed fragment", iface.name());
        return disposition::done;
    }
    receive_buffer& whole = is_first ? pool.buffer_of(item.data) : *flow.partial;
    std::byte* const start = pool.payload_of(whole);
    std::memmove(start + offset, item.data + sizeof(fragment_header), length);
    if (offset + length < header->total.host()) {
        whole.length = offset + length;
        flow.partial = &whole;
        return is_first ? disposition::kept : disposition::done;
    }
    const disposition delivered =
        client.on_message(flow.owner, {header->kind, start, offset + length}, must_accept);
    if (delivered == disposition::refused) {
        return delivered;
    }
    flow.partial = nullptr;
    if (delivered == disposition::done) {
        pool.put(whole);
    }
    return disposition::done;
}

void link_receiver::store(traffic& flow, uint32_t sequence, const message& item) noexcept {
    receive_buffer& buffer = queue.buffers().buffer_of(item.data);
    buffer.sequence = sequence;
    buffer.length = item.length;
    buffer.kind = item.kind;
    // So short a queue can run empty without the burst by which the channel would notice it.
    if (queue.posted() < datagram_queue::idle_buffers) {
        note_overflow();
    }
    if (!flow.received.has_gap() && protocol_now() >= overflow_explains_gaps_until_) {
        iface.counters().packets_lost.add(); // at least this one: the first of a new gap
    }
    if (flow.received.store(buffer)) {
        sender_.send_header(flow.owner, packet_kind::gap, sequence);
    }
}

void link_receiver::deliver_stored(traffic& flow) noexcept {
    receive_pool& pool = queue.buffers();
    while (receive_buffer* buffer = flow.received.accept_stored()) {
        const message item{buffer->kind, pool.payload_of(*buffer), buffer->length};
        if (deliver(flow.owner, item, true) != disposition::kept) {
            pool.put(*buffer);
        }
    }
    sender_.acknowledge_soon(flow);
    if (flow.received.has_gap()) {
        sender_.send_header(flow.owner, packet_kind::gap, flow.received.end_of_gap());
    }
}

} // namespace mlx4
