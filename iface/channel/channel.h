// SPDX-License-Identifier: BSD-3-Clause
// The UD channel: messages delivered once and in order over a UD QP.
//
// It carries ud_mlx4, and the control messages of RC and XRC. Progress and UCX's asynchronous
// thread both serve it, whichever comes first, so its owner hands it out only against a lock_proof.
//
// This class is the front, with the fast paths. The protocol's decisions are in protocol/channel/.
#pragma once

#include "iface/channel/link_receiver.h"

namespace mlx4 {

class channel {
public:
    static constexpr unsigned max_inline_payload = link_sender::max_inline_payload;

    channel(interface& iface, channel_client& client, engine::blueflame& reg,
            const receive_layout& layout, const channel_options& options);

    // Lets the asynchronous thread in, once the client is whole.
    void listen(lock_proof held) noexcept { arm(held, false); }
    // Says goodbye to all peers. For a bounded time it waits for those that have not acknowledged a
    // packet whose kind `matters`. It must be called before a channel that has listened is
    // destroyed.
    void close(lock_proof held, bool (*matters)(uint8_t kind)) noexcept;

    const channel_address& address() const noexcept { return manager_.address(); }
    static peer_name name_of(const channel_address& peer) noexcept {
        return {peer.port, peer.qpn.host(), process_of(peer.id.host()), peer.host.host()};
    }
    peer_name name_of(const link& peer) const noexcept { return peer.name(address().port); }

    // Links and their users.

    // Makes `user` a user of the link to `peer`, on which it can send at once. Throws.
    void attach(link_user& user, const channel_address& peer) {
        manager_.connect(peer).add_user(user);
    }
    static void attach(link_user& user, link& peer) noexcept { peer.add_user(user); }
    link* find(uint64_t peer_id) noexcept { return links_.find(peer_id); }
    // What the user has sent still goes out, but nobody waits for it any more.
    void detach(link_user& user) noexcept;
    // Cancels the user's packets, as far as possible. Their completions get `status`.
    void cancel(link_user& user, ucs_status_t status) noexcept;
    // Whether a packet refers to the user's own memory: a buffer or a completion.
    bool holds_memory_of(const link_user& user) const noexcept;
    // Whether this user, or with null any user, has packets that are not finished. With `hurry`,
    // asks for their acknowledgement.
    bool is_waiting(const link_user* user, bool hurry) noexcept;
    // Ends the link now, as if it had timed out. Not from within a callback of the channel.
    void give_up(link& peer) noexcept { manager_.give_up(peer); }

    // Sending takes a packet, filling its payload, and send().

    // `pool` is 0, packet::large or packet::zero_copy. Null if there is none just now.
    MLX4_INLINE packet* new_packet(link& to, uint8_t pool) noexcept {
        if (links_.activate(to) == nullptr) [[unlikely]] {
            return nullptr;
        }
        return pool == 0 ? packets_.small().get()
                         : packets_.get_registered(static_cast<packet::flag>(pool));
    }
    // Whether every pool has a free packet. If not, on_packet_freed() is called when one comes
    // back. No event says that a pool can grow again, so also ask at each on_channel_event().
    bool has_packets() noexcept { return packets_.has_packets(); }
    MLX4_INLINE void mark_gathered(packet& item) const noexcept { queue_.mark_gathered(item); }
    void release(packet& unsent) noexcept { packets_.release(unsent); }
    // If the link's window is closed the packet is queued, so the client should test that first.
    MLX4_INLINE void send(link& to, packet& item, link_user* owner, uint8_t kind,
                          unsigned length) noexcept {
        sender_.send(to, item, owner, kind, length, false);
    }

    // Those three steps in one, for a word and at most `max_short_rest` more bytes. It returns
    // false, having done nothing, if the link or the queue needs the slow path.
    static constexpr unsigned max_short_rest =
        engine::max_short_datagram - sizeof(packet_header) - sizeof(uint64_t);
    MLX4_INLINE bool try_send_short(link& to, link_user* owner, uint8_t kind, uint64_t first,
                                    const void* rest, unsigned length,
                                    bool urgent = false) noexcept;

    // For the client's small messages, which need no registered memory. If the process has no
    // memory at all, the link is lost. An urgent message wakes the peer's asynchronous thread.
    template <wire_format Message>
    MLX4_INLINE void send_control(link& to, uint8_t kind, const Message& body,
                                  bool urgent) noexcept {
        constexpr size_t word = sizeof(uint64_t);
        const std::span<const std::byte> bytes = bytes_of(body);
        if (sizeof body > word + max_short_rest ||
            !try_send_short(to, nullptr, kind, *read_wire<uint64_t>(bytes), bytes.data() + word,
                            sizeof body - word, urgent)) [[unlikely]] {
            sender_.send_control(to, kind, bytes, urgent, nullptr);
        }
    }
    // For a message that is longer than the link's max_payload(), after new_packet() succeeded.
    void send_in_fragments(link& to, link_user* owner, uint8_t kind,
                           std::span<const std::byte> bytes) noexcept {
        sender_.send_in_fragments(to, owner, kind, bytes);
    }
    // One datagram that wakes nobody and is never resent. It is dropped if the send queue is full
    // or the link is not connected. `kind` is below packet_kind::unreliable_kinds.
    MLX4_INLINE void send_unreliable(link& to, uint8_t kind, uint64_t a, uint64_t b) noexcept;

    // Makes sure that the user hears within the time-out if the peer is dead.
    void check(link_user& user) noexcept;
    // The same, but a peer that leaves meanwhile does not count as a loss of the user's data.
    void keep_alive(link& peer) noexcept;
    // These send an empty packet, or return false if there is none. A flush succeeds once all
    // before it is acknowledged, and a check only if the peer acknowledges the packet itself.
    bool send_flush(link& to, link_user* owner, uct_completion_t* completion) noexcept {
        return sender_.send_ping(to, owner, completion, true);
    }
    bool send_check(link& to, link_user* owner, uct_completion_t* completion) noexcept {
        return sender_.send_ping(to, owner, completion, false);
    }
    // Each of these asks for one call of the client: on_end_of_poll() and on_acknowledged().
    void report_end_of_poll() noexcept { schedule_.hurry(); }
    void report_acknowledgements() noexcept { sender_.report_acknowledgements(); }

    // Receiving.

    // Receives and acknowledges, and now and then resends. `deliver` stands in for the client's
    // on_message in the common case. Returns the number of packets.
    template <typename Deliver>
    unsigned poll(lock_proof held, Deliver&& deliver) noexcept;
    unsigned poll(lock_proof held) noexcept;
    // Whether a poll would find anything. This alone needs no lock, and is then only a hint.
    MLX4_INLINE bool has_completions() noexcept { return queue_.cq().queue().has_unread(); }
    unsigned max_poll() const noexcept { return options_.max_poll; }
    // Polls until the CQ is empty, and arms it: for any packet, or else only for urgent ones.
    // Returns false if packets kept coming.
    bool poll_and_arm(lock_proof held, bool any) noexcept;
    // While progress polls the channel, its CQ is not armed again.
    void set_polled(lock_proof held, bool is_polled) noexcept;
    bool is_polled() const noexcept { return is_polled_; }
    // Resends, acknowledges late, and gives up on silent peers. The channel's own timer calls it.
    void tick() noexcept;
    // Invites the senders whose messages were refused to try again.
    void resume() noexcept;

    receive_pool& buffers() noexcept { return queue_.buffers(); }
    // After a handler answered UCS_INPROGRESS.
    void leave_with_user(std::byte* payload) noexcept {
        buffers().leave_with_user(payload);
        queue_.replace_kept();
    }

private:
    channel_parts parts() noexcept {
        return {iface_, client_, options_, queue_, packets_, links_, schedule_};
    }

    template <typename Deliver>
    MLX4_INLINE disposition receive(lock_proof held, std::byte* payload, unsigned bytes,
                                    Deliver& deliver) noexcept;
    void handle_other(engine::completion entry) noexcept;
    void handle_error(engine::completion entry) noexcept;
    void end_poll(unsigned packets) noexcept;
    void arm(lock_proof held, bool any) noexcept;
    bool is_waiting_on(traffic& flow, const link_user* user, bool hurry) noexcept;

    interface& iface_;
    channel_client& client_;
    channel_options options_;
    poll_schedule schedule_;
    unsigned full_poll_; // so many packets in one poll are a burst, however large max_poll is
    unsigned burst_ = 0; // packets in the latest run of polls that were all full
    unsigned room_for_burst_ = 0; // the buffers that were posted as that run began
    bool is_polled_ = false;
    datagram_queue queue_;
    packet_store packets_;
    link_set links_;
    link_sender sender_;
    link_manager manager_;
    link_receiver receiver_;
};

MLX4_INLINE bool channel::try_send_short(link& to, link_user* owner, uint8_t kind, uint64_t first,
                                         const void* rest, unsigned length, bool urgent) noexcept {
    traffic* const flow = to.busy();
    if (flow == nullptr || !to.is_connected() || !flow->sent.takes_plain_packet() ||
        !packets_.small().has_free() || !queue_.try_claim()) [[unlikely]] {
        return false;
    }
    packet& item = packets_.small().take();
    const uint32_t sequence = flow->sent.add_plain(item);
    flow->owes_ack = false;
    item.owner = owner;
    item.kind = kind;
    item.length = sizeof first + length;
    std::memcpy(item.payload(), &first, sizeof first);
    engine::copy_short(item.payload() + sizeof first, rest, length);

    const auto write_head = [&](std::byte* head) MLX4_INLINE_LAMBDA {
        store_at(head, to.state().peer_token().with_kind(kind));
        store_at(head + offsetof(packet_header, sequence), be32(sequence));
        store_at(head + offsetof(packet_header, ack), be32(flow->received.expected()));
        store_at(head + sizeof(packet_header), first);
    };
    queue_.send_claimed<sizeof(packet_header) + sizeof first>(to.destination(), write_head, rest,
                                                              length, urgent);
    return true;
}

MLX4_INLINE void channel::send_unreliable(link& to, uint8_t kind, uint64_t a, uint64_t b) noexcept {
    MLX4_ASSERT(kind < packet_kind::unreliable_kinds);
    if (!to.is_connected() || !queue_.try_claim()) [[unlikely]] {
        sender_.send_unreliable(to, kind, a, b);
        return;
    }
    const auto write = [&](std::byte* head) MLX4_INLINE_LAMBDA {
        store_at(head, to.state().peer_token().with_kind(packet_kind::unreliable + kind));
        store_at(head + offsetof(unreliable_packet, a), be64(a));
        store_at(head + offsetof(unreliable_packet, b), be64(b));
    };
    queue_.send_claimed<sizeof(unreliable_packet)>(to.destination(), write, &a, 0, false);
}

template <typename Deliver>
MLX4_INLINE disposition channel::receive(lock_proof held, std::byte* payload, unsigned bytes,
                                         Deliver& deliver) noexcept {
    packet_header header;
    std::memcpy(static_cast<void*>(&header), payload - sizeof header, sizeof header);
    link* const from = links_.find(header.to);
    if (from == nullptr || !from->is_connected()) [[unlikely]] {
        return receiver_.receive(payload, bytes);
    }
    traffic* const flow = from->busy();
    if (header.to.kind < packet_kind::fragment && bytes >= datagram_queue::prefix &&
        flow != nullptr && header.sequence.host() == flow->received.expected() &&
        !flow->received.has_gap() && queue_.is_well_stocked()) [[likely]] {
        flow->timer.on_heard();
        flow->owes_ack = true;
        if (header.ack.host() != flow->sent.acknowledged()) {
            sender_.on_acknowledgement(*flow, header.ack.host());
        }
        flow->received.accept();
        const disposition outcome =
            deliver(*from, message{header.to.kind, payload, bytes - datagram_queue::prefix});
        if (outcome == disposition::refused) [[unlikely]] {
            receiver_.refuse(*flow);
        }
        return outcome;
    }
    if (const uint8_t kind = header.to.kind - packet_kind::unreliable;
        kind < packet_kind::unreliable_kinds &&
        bytes == engine::grh_bytes + sizeof(unreliable_packet)) {
        unreliable_packet words;
        std::memcpy(static_cast<void*>(&words), payload - sizeof header, sizeof words);
        client_.on_unreliable(held, *from, kind, words.a.host(), words.b.host());
        return disposition::done;
    }
    return receiver_.receive(payload, bytes);
}

template <typename Deliver>
unsigned channel::poll(lock_proof held, Deliver&& deliver) noexcept {
    engine::cq_reader& reader = queue_.reader();
    if (!reader.ready()) {
        if (schedule_.is_due()) [[unlikely]] {
            end_poll(0);
        }
        return 0;
    }
    unsigned packets = 0;
    do {
        const engine::completion entry = reader.take();
        if (!entry.is_datagram()) [[unlikely]] {
            handle_other(entry);
            continue;
        }
        const datagram_queue::buffer buffer = queue_.take_received();
        if (receive(held, datagram_queue::payload_in(buffer), entry.length(), deliver) !=
            disposition::kept) [[likely]] {
            queue_.repost(buffer);
        }
    } while (++packets < options_.max_poll && reader.ready());

    queue_.publish();
    if (packets >= full_poll_) [[unlikely]] {
        schedule_.hurry();
    }
    if (schedule_.is_due()) [[unlikely]] {
        end_poll(packets);
    }
    return packets;
}

} // namespace mlx4
