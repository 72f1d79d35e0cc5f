// SPDX-License-Identifier: BSD-3-Clause
// The sending half of the channel: windows, acknowledgements heard, and retransmission.
#include "iface/channel/channel.h"

namespace mlx4 {
namespace {

constexpr uint32_t urgent_flag = engine::ctrl_seg::solicited;
constexpr uint16_t smallest_window = 4;

bool is_awaited(const packet& item, const link_user* user) noexcept {
    return user != nullptr ? item.owner == user : item.owner != nullptr;
}

} // namespace

void channel::transmit(link& to, packet& item, uint32_t flags) noexcept {
    const uint64_t token = to.peer_token.with_kind(item.kind);
    std::memcpy(static_cast<void*>(&item.header.to), &token, sizeof token);
    item.header.sequence = be32(item.sequence);
    item.header.ack = be32(to.expected);
    to.busy->owes_ack = false;
    if (!item.gathered) [[likely]] {
        queue_.send_inline(to.destination, &item.header, sizeof item.header + item.length, flags);
    } else {
        item.last_post = queue_.send_gathered(to.destination, item, flags);
    }
}

void channel::send(link& to, packet& item, link_user* owner, uint8_t kind, unsigned length,
                   uint32_t flags) noexcept {
    traffic& flow = *to.busy;
    const uint32_t sequence = to.next_sequence++;
    const unsigned in_flight = to.next_sequence - flow.acknowledged;
    if (needs_ack(to, in_flight)) [[unlikely]] {
        kind |= packet_kind::wants_ack;
    }
    item.sequence = sequence;
    item.owner = owner;
    item.kind = kind;
    item.length = length;
    flow.unacknowledged.push_back(item);
    if (flow.unsent == nullptr && to.status == link::state::connected && in_flight <= to.window &&
        queue_.has_room()) [[likely]] {
        transmit(to, item, flags);
    } else if (flow.unsent == nullptr) {
        flow.unsent = &item;
        stalled_ = has_chores_ = true;
    }
}

void channel::send_control(link& to, uint8_t kind, std::span<const std::byte> bytes, bool urgent,
                           link_user* owner) noexcept {
    packet* item = new_packet(to, false);
    if (item == nullptr) {
        doom(to);
        return;
    }
    std::copy_n(bytes.data(), bytes.size(), item->payload());
    send(to, *item, owner, kind, bytes.size(), urgent ? urgent_flag : 0);
}

void channel::send_unreliable_slowly(link& to, uint8_t kind, uint64_t a, uint64_t b) noexcept {
    if (to.status != link::state::connected) {
        return;
    }
    // Nobody may have polled since the ring was last full. A draining packet needs its CQE seen.
    if (!queue_.has_room() && draining_.empty()) {
        queue_.retire_ahead();
    }
    if (queue_.has_room()) {
        unreliable_packet out{to.peer_token, be64(a), be64(b)};
        out.to.kind = packet_kind::unreliable + kind;
        queue_.send_copy(to.destination, bytes_of(out), 0);
    }
}

void channel::send_in_fragments(link& to, link_user* owner, uint8_t kind,
                                std::span<const std::byte> bytes) noexcept {
    for (size_t offset = 0; offset < bytes.size();) {
        // Once the large packets run out, the rest goes in small ones, which have no limit.
        const bool large = large_packets_->ensure_free();
        packet* item = new_packet(to, large);
        if (item == nullptr) {
            doom(to);
            return;
        }
        const size_t room = (large ? to.max_payload : max_inline_payload) - sizeof(fragment_header);
        const auto piece = bytes.subspan(offset, std::min(room, bytes.size() - offset));
        const fragment_header header{kind, 0, be16(offset), be16(bytes.size()), be16(0)};
        std::memcpy(item->payload(), &header, sizeof header);
        std::memcpy(item->payload() + sizeof header, piece.data(), piece.size());
        mark_gathered(*item, large);
        send(to, *item, owner, packet_kind::fragment, sizeof header + piece.size());
        offset += piece.size();
    }
}

void channel::check(link_user& user) noexcept {
    link& peer = *user.link_;
    const auto counts = [&](const packet& item) {
        return item.owner == &user && !item.only_flushes;
    };
    if (peer.busy == nullptr || peer.busy->unacknowledged.find(counts) == nullptr) {
        send_control(peer, packet_kind::ping, {}, false, &user);
    }
}

void channel::keep_alive(link& peer) noexcept {
    if (peer.in_flight() == 0) {
        send_control(peer, packet_kind::ping, {}, false);
    }
}

bool channel::send_flush(link& to, link_user* owner, uct_completion_t* completion) noexcept {
    packet* item = new_packet(to, false);
    if (item == nullptr) {
        return false;
    }
    item->only_flushes = true;
    item->completion = completion;
    send(to, *item, owner, packet_kind::ping | packet_kind::wants_ack, 0);
    return true;
}

bool channel::is_waiting_on(link& peer, const link_user* user, bool hurry) noexcept {
    bool awaited = false;
    bool asked = false;
    for (packet* item = peer.busy->unacknowledged.front(); item != nullptr; item = item->next) {
        if (is_awaited(*item, user)) {
            awaited = true;
            asked = false;
        }
        asked |= (item->kind & packet_kind::wants_ack) != 0;
    }
    if (hurry && awaited && !asked) {
        send_flush(peer, nullptr, nullptr);
    }
    return awaited;
}

bool channel::is_waiting(const link_user* user, bool hurry) noexcept {
    bool busy = draining_.find([&](const packet& item) { return is_awaited(item, user); });
    if (user == nullptr) {
        active_.for_each(
            [&](traffic& flow) { busy |= is_waiting_on(*flow.owner, nullptr, hurry); });
    } else if (user->link_ != nullptr && user->link_->busy != nullptr) {
        busy |= is_waiting_on(*user->link_, user, hurry);
    }
    return busy;
}

bool channel::holds_memory_of(const link_user& user) const noexcept {
    const auto refers = [&](const packet& item) {
        return item.owner == &user && (item.pieces > 0 || item.completion != nullptr);
    };
    const traffic* flow = user.link_ != nullptr ? user.link_->busy : nullptr;
    return draining_.find(refers) || (flow != nullptr && flow->unacknowledged.find(refers));
}

// A canceled packet keeps its number, since others follow it, and goes out empty.
void channel::cancel(link_user& user, ucs_status_t status) noexcept {
    const auto let_go = [&](packet& item) {
        if (item.pieces > 0 && !queue_.await(item.last_post)) {
            ucs_diag("%s: the adapter still holds a canceled send", iface_.name());
        }
        item.owner = nullptr;
        item.pieces = 0;
        if (uct_completion_t* completion = std::exchange(item.completion, nullptr)) {
            client_.on_finished(&user, *completion, status);
        }
    };
    for (packet* item = draining_.front(); item != nullptr; item = item->next) {
        if (item->owner == &user) {
            let_go(*item);
        }
    }
    if (user.link_ == nullptr || user.link_->busy == nullptr) {
        return;
    }
    for (packet* item = user.link_->busy->unacknowledged.front(); item; item = item->next) {
        if (item->owner != &user) {
            continue;
        }
        let_go(*item);
        // A message with a hole in it would be worse than a whole one.
        if ((item->kind & ~packet_kind::wants_ack) != packet_kind::fragment) {
            item->kind = packet_kind::ping | (item->kind & packet_kind::wants_ack);
            item->length = 0;
        }
    }
}

void channel::transmit_unsent(link& to) noexcept {
    traffic& flow = *to.busy;
    if (to.status != link::state::connected) {
        return;
    }
    while (flow.unsent != nullptr && flow.unsent->sequence - flow.acknowledged < to.window) {
        if (!queue_.has_room()) {
            stalled_ = has_chores_ = true;
            return;
        }
        packet& item = *std::exchange(flow.unsent, flow.unsent->next);
        // Whatever is late anyway wakes the peer, in case it is computing.
        if (flow.unsent == nullptr || flow.unsent->sequence - flow.acknowledged == to.window) {
            item.kind |= packet_kind::wants_ack;
        }
        transmit(to, item, urgent_flag);
    }
}

// If the send ring is full the packet is dropped; the sweep, or the peer's, repeats it.
void channel::send_bare(link& to, uint8_t kind, uint32_t sequence) noexcept {
    if (to.status != link::state::connected || !queue_.has_room()) {
        return;
    }
    packet_header header{to.peer_token, be32(sequence), be32(to.expected)};
    header.to.kind = kind;
    queue_.send_copy(to.destination, bytes_of(header), kind == packet_kind::ack ? 0 : urgent_flag);
    if (to.busy != nullptr) {
        to.busy->owes_ack = false;
    }
}

void channel::acknowledge_to(link& peer, uint32_t ack) noexcept {
    traffic& flow = *peer.busy;
    const unsigned in_flight = peer.next_sequence - flow.acknowledged;
    const unsigned count = ack - flow.acknowledged;
    if (count == 0 || count > in_flight) {
        return; // an old acknowledgement
    }
    flow.acknowledged = ack;
    flow.retries = 0;
    flow.deadline = flow.silence = {};
    for (unsigned i = 0; i < count; ++i) {
        packet& item = flow.unacknowledged.pop_front();
        if (&item == flow.unsent) [[unlikely]] {
            flow.unsent = item.next;
        }
        if (item.gathered | item.only_flushes) {
            finish(item, UCS_OK);
        } else {
            release(item);
        }
    }
    // A window that was not used says nothing about the path.
    if (in_flight * 2 >= peer.window) {
        widen_window(peer, count);
    }
    if (flow.unsent != nullptr) [[unlikely]] {
        transmit_unsent(peer);
    }
    if (!flow.waiters.empty() || reports_acknowledgements_) [[unlikely]] {
        reports_acknowledgements_ = false;
        client_.on_acknowledged(flow);
    }
}

// Doubles each round trip up to the threshold, and then adds one.
void channel::widen_window(link& peer, unsigned acknowledged) const noexcept {
    traffic& flow = *peer.busy;
    unsigned window = peer.window;
    if (window < flow.threshold) {
        window = std::min<unsigned>(window + acknowledged, flow.threshold);
    } else if ((flow.growth += acknowledged) >= window) {
        flow.growth = 0;
        ++window;
    }
    peer.window = std::min(window, options_.max_window);
}

// Halves the window, once for all the losses of one flight.
void channel::narrow_window(link& peer) const noexcept {
    traffic& flow = *peer.busy;
    if (flow.recovery_end - flow.acknowledged - 1 < peer.in_flight()) {
        return;
    }
    flow.recovery_end = peer.next_sequence;
    peer.window = flow.threshold = std::min<unsigned>(
        std::max<unsigned>(peer.window / 2, smallest_window), options_.max_window);
}

void channel::repair_gap(link& peer, uint32_t end) noexcept {
    traffic& flow = *peer.busy;
    if (end - flow.acknowledged - 1 >= peer.in_flight()) {
        return; // an old report
    }
    narrow_window(peer);
    if (flow.repaired_end - flow.acknowledged > peer.in_flight()) {
        flow.repaired_end = flow.acknowledged;
    }
    for (packet* item = flow.unacknowledged.front();
         item != flow.unsent && precedes(item->sequence, end); item = item->next) {
        if (precedes(item->sequence, flow.repaired_end)) {
            continue;
        }
        if (!queue_.has_room()) {
            flow.unsent = item;
            stalled_ = has_chores_ = true;
            return;
        }
        flow.repaired_end = item->sequence + 1;
        item->kind |= packet_kind::wants_ack;
        transmit(peer, *item, urgent_flag);
    }
}

void channel::resend_after_timeout(link& peer) noexcept {
    constexpr uint8_t most_doublings = 32;
    traffic& flow = *peer.busy;
    flow.retries = std::min<uint8_t>(flow.retries + 1, most_doublings);
    if (peer.status == link::state::connecting) {
        introduce(peer, packet_kind::hello);
        return;
    }
    if (flow.retries > 1) {
        introduce(peer, packet_kind::probe);
    }
    narrow_window(peer);
    peer.window = std::min(peer.window, smallest_window);
    flow.repaired_end = flow.acknowledged;
    flow.unsent = flow.unacknowledged.front();
    transmit_unsent(peer);
}

} // namespace mlx4
