// SPDX-License-Identifier: BSD-3-Clause
// The receiving half of the channel, for all but a message that comes when it is expected.
#include "iface/channel/channel.h"

namespace mlx4 {

disposition channel::receive_slowly(std::byte* payload, unsigned bytes) noexcept {
    if (bytes < datagram_queue::prefix) {
        return disposition::done;
    }
    const auto header = *read_wire<packet_header>({payload - sizeof(packet_header), bytes});
    const message item{static_cast<uint8_t>(header.to.kind & ~packet_kind::wants_ack), payload,
                       bytes - datagram_queue::prefix};
    if (const char* why = why_unreadable(&header, 0, 0)) {
        if (!std::exchange(warned_of_version_, true)) {
            ucs_warn("%s: ignoring a packet: %s", iface_.name(), why);
        }
        return disposition::done;
    }
    if (item.kind >= packet_kind::hello && item.kind <= packet_kind::reset) {
        if (const auto from = read_wire<introduction>(item.bytes())) {
            receive_introduction(header, *from);
        }
        return disposition::done;
    }

    link* const from = find(header.to);
    if (from == nullptr || from->status != link::state::connected || !activate(*from)) {
        return disposition::done;
    }
    from->busy->heard = true;
    acknowledge_to(*from, header.ack.host());
    if (item.kind == packet_kind::gap) {
        repair_gap(*from, header.sequence.host());
    } else if (item.kind == packet_kind::resume) {
        from->busy->unsent = from->busy->unacknowledged.front();
        transmit_unsent(*from);
    } else if (item.kind <= packet_kind::ping) {
        if ((header.to.kind & packet_kind::wants_ack) != 0) {
            acknowledge_soon(*from);
        }
        return receive_numbered(*from, header.sequence.host(), item);
    }
    return disposition::done;
}

// At the end of this poll, unless a reply has carried the acknowledgement by then.
void channel::acknowledge_soon(link& peer) noexcept {
    peer.busy->owes_ack = has_chores_ = true;
    if (to_acknowledge_.size() < to_acknowledge_.capacity()) {
        to_acknowledge_.push_back(peer.own_token);
    }
}

disposition channel::receive_numbered(link& from, uint32_t sequence, const message& item) noexcept {
    traffic& flow = *from.busy;
    flow.owes_ack = true;
    if (precedes(sequence, from.expected)) {
        acknowledge_soon(from); // a duplicate, so our acknowledgement may be lost
        return disposition::done;
    }
    if (sequence != from.expected) {
        return store_early(from, sequence, item);
    }
    ++from.expected;
    const disposition outcome = item.kind == packet_kind::ping || queue_.can_spare_a_buffer()
                                    ? accept(from, item, false)
                                    : disposition::refused;
    if (outcome == disposition::refused) {
        // The acknowledgement says nothing new, but tells the sender that we are alive.
        --from.expected;
        flow.refused = has_refused_ = true;
        drop_early(flow);
        acknowledge_soon(from);
    } else if (flow.early != nullptr) {
        deliver_early(from);
    }
    return outcome;
}

disposition channel::accept(link& from, const message& item, bool must_accept) noexcept {
    if (item.kind == packet_kind::ping || closing_) {
        return disposition::done;
    }
    if (item.kind == packet_kind::fragment) {
        return reassemble(from, item, must_accept);
    }
    return client_.on_message(from, item, must_accept);
}

// The first fragment's buffer collects the rest: every buffer can hold the longest message.
disposition channel::reassemble(link& from, const message& item, bool must_accept) noexcept {
    receive_buffer*& partial = from.busy->partial;
    const auto header = read_wire<fragment_header>(item.bytes());
    const unsigned length = item.length - sizeof(fragment_header);
    const unsigned offset = partial != nullptr ? partial->length : 0;
    if (!header || header->offset.host() != offset || header->kind >= packet_kind::fragment ||
        header->total.host() > max_message_ || offset + length > header->total.host()) {
        ucs_diag("%s: ignoring a malformed fragment", iface_.name());
        return disposition::done;
    }
    receive_buffer& whole = partial != nullptr ? *partial : buffers().buffer_of(item.data);
    std::byte* const start = buffers().payload_of(whole);
    const disposition outcome = partial != nullptr ? disposition::done : disposition::kept;
    if (partial == nullptr && length == header->total.host()) {
        return disposition::done; // no sender makes a lone fragment
    }
    std::memmove(start + offset, item.data + sizeof(fragment_header), length);
    if (offset + length < header->total.host()) {
        whole.length = offset + length;
        partial = &whole;
        return outcome;
    }
    const disposition delivered =
        client_.on_message(from, {header->kind, start, offset + length}, must_accept);
    if (delivered == disposition::refused) {
        return delivered;
    }
    partial = nullptr;
    if (delivered == disposition::done) {
        buffers().put(whole);
    }
    return outcome;
}

disposition channel::store_early(link& from, uint32_t sequence, const message& item) noexcept {
    constexpr unsigned farthest = 4096;
    traffic& flow = *from.busy;
    if (flow.refused) {
        acknowledge_soon(from);
        return disposition::done;
    }
    receive_buffer** place = &flow.early;
    while (*place != nullptr && precedes((*place)->sequence, sequence)) {
        place = &(*place)->next;
    }
    const bool known = *place != nullptr && (*place)->sequence == sequence;
    if (known || sequence - from.expected > farthest || !buffers().ensure_free()) {
        acknowledge_soon(from);
        return disposition::done;
    }
    receive_buffer& buffer = buffers().buffer_of(item.data);
    buffer.sequence = sequence;
    buffer.length = item.length;
    buffer.kind = item.kind;
    buffer.next = std::exchange(*place, &buffer);
    if (flow.early == &buffer) {
        send_bare(from, packet_kind::gap, sequence);
    }
    return disposition::kept;
}

void channel::deliver_early(link& from) noexcept {
    traffic& flow = *from.busy;
    while (flow.early != nullptr && flow.early->sequence == from.expected) {
        receive_buffer& buffer = *std::exchange(flow.early, flow.early->next);
        ++from.expected;
        const message item{buffer.kind, buffers().payload_of(buffer), buffer.length};
        if (accept(from, item, true) != disposition::kept) {
            buffers().put(buffer);
        }
    }
    acknowledge_soon(from);
    if (flow.early != nullptr) {
        send_bare(from, packet_kind::gap, flow.early->sequence);
    }
}

void channel::drop_early(traffic& flow) noexcept {
    while (flow.early != nullptr) {
        buffers().put(*std::exchange(flow.early, flow.early->next));
    }
}

void channel::resume() noexcept {
    queue_.publish();
    if (!std::exchange(has_refused_, false)) {
        return;
    }
    active_.for_each([&](traffic& flow) {
        if (std::exchange(flow.refused, false)) {
            send_bare(*flow.owner, packet_kind::resume);
        }
    });
}

} // namespace mlx4
