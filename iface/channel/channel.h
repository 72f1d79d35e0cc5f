// SPDX-License-Identifier: BSD-3-Clause
// The UD channel: messages delivered once and in order over a UD QP.
//
// It carries ud_mlx4, XRC's control messages and 32-bit atomics. Progress and UCX's asynchronous
// thread both serve it, whichever comes first, so every call needs the interface's lock.
#pragma once

#include "iface/channel/datagram_queue.h"

#include <unordered_map>

namespace mlx4 {

struct message {
    uint8_t kind;
    std::byte* data; // the payload of a receive_buffer
    unsigned length;

    std::span<const std::byte> bytes() const noexcept { return {data, length}; }
};

enum class disposition {
    done,
    kept,    // the buffer is the client's now
    refused, // not acknowledged; the sender tries again after channel::resume()
};

class channel_client {
public:
    // `must_accept`: the message is stored already, and cannot be refused.
    virtual disposition on_message(link& from, const message& item, bool must_accept) noexcept = 0;
    // What the peer gave to send_unreliable(). It may come twice, or after a later one.
    virtual void on_unreliable(link& /*from*/, uint8_t /*kind*/, uint64_t /*a*/,
                               uint64_t /*b*/) noexcept {}
    // A packet's completion is due. Only progress may call it.
    virtual void on_finished(link_user* /*owner*/, uct_completion_t&, ucs_status_t) noexcept {}
    // Packets were acknowledged on a link with waiters, or after report_acknowledgements().
    virtual void on_acknowledged(traffic&) noexcept {}
    // The CQ had an event, or the timer ticked. Serve the channel, and whatever follows from it.
    virtual void on_channel_event() noexcept = 0;

protected:
    ~channel_client() = default;
};

struct channel_options {
    datagram_queue::sizes queue;
    unsigned max_large_packets = 0; // none for a channel whose messages are all inline
    unsigned large_growth = 1;
    unsigned max_poll = 16;
    unsigned max_window = 256;
    duration peer_timeout;
    duration resend_timeout = std::chrono::milliseconds(10);
    double backoff = 2;
    duration close_timeout;
    duration tick_period = std::chrono::milliseconds(100);
};

class channel {
public:
    static constexpr unsigned max_inline_payload =
        datagram_queue::max_inline - sizeof(packet_header);
    static constexpr unsigned initial_window = 32;
    // What a small packet holds: an inline payload, or a shorter one and the user's pieces.
    static constexpr unsigned small_packet_room = 192;

    channel(interface& iface, channel_client& client, engine::blueflame& reg,
            const receive_layout& layout, const channel_options& options);
    ~channel();

    // Lets the asynchronous thread in, once the client is whole.
    void listen() noexcept;

    const channel_address& address() const noexcept { return address_; }
    static peer_name name_of(const channel_address& peer) noexcept {
        return {peer.port, peer.qpn.host()};
    }
    receive_pool& buffers() noexcept { return queue_.buffers(); }

    // Makes `user` a user of the link to `peer`, on which it can send at once. Throws.
    void attach(link_user& user, const channel_address& peer);
    static void attach(link_user& user, link& peer) noexcept;
    // What the user has sent still goes out, but nobody waits for it any more.
    void detach(link_user& user) noexcept;
    // Takes back what the user has sent, as far as possible. Its completions get `status`.
    void cancel(link_user& user, ucs_status_t status) noexcept;
    // Whether a packet refers to the user's own memory: a buffer or a completion.
    bool holds_memory_of(const link_user& user) const noexcept;

    // Sending takes a packet, filling its payload, and send(). Null if there is none just now.
    MLX4_INLINE packet* new_packet(link& to, bool large) noexcept {
        if (to.busy == nullptr && !activate(to)) [[unlikely]] {
            return nullptr;
        }
        return large ? large_packets_->get() : small_packets_.get();
    }
    bool has_packets() noexcept {
        return small_packets_.ensure_free() && (!large_packets_ || large_packets_->ensure_free());
    }

    // For a packet that the adapter fetches, since it does not fit into a WQE.
    MLX4_INLINE void mark_gathered(packet& item, bool large) const noexcept {
        item.gathered = true;
        item.large = large;
        item.last_post = queue_.last_done();
    }

    // The packet waits here if the window is closed: it is for the client to stop before that.
    void send(link& to, packet& item, link_user* owner, uint8_t kind, unsigned length,
              uint32_t flags = 0) noexcept;

    // All of the above in one step, for a word and at most `max_short_rest` more bytes. False,
    // with nothing done, if anything is out of the ordinary.
    static constexpr unsigned max_short_rest = 36;
    MLX4_INLINE bool try_send_short(link& to, link_user& owner, uint8_t kind, uint64_t first,
                                    const void* rest, unsigned length) noexcept;

    // For the client's small messages. A lack of memory dooms the link. An urgent message wakes
    // the peer's asynchronous thread.
    void send_control(link& to, uint8_t kind, std::span<const std::byte> bytes, bool urgent,
                      link_user* owner = nullptr) noexcept;
    // One datagram that wakes nobody and is never resent. It is dropped if the send ring is full or
    // the link is not connected. `kind` is below packet_kind::unreliable_kinds.
    MLX4_INLINE void send_unreliable(link& to, uint8_t kind, uint64_t a, uint64_t b) noexcept;
    // For a message that is longer than the link's max_payload.
    void send_in_fragments(link& to, link_user* owner, uint8_t kind,
                           std::span<const std::byte> bytes) noexcept;
    // Makes sure that the user hears within the time-out if the peer is dead.
    void check(link_user& user) noexcept;
    // The same, but a peer that leaves meanwhile does not count as a loss of the user's data.
    void keep_alive(link& peer) noexcept;
    // Loses the link now, as timed out. Not from within a callback of the channel.
    void give_up(link& peer) noexcept;

    // Sends an empty packet whose acknowledgement covers all before it. False if there is none.
    bool send_flush(link& to, link_user* owner, uct_completion_t* completion) noexcept;
    // Whether this user, or with null any user, has packets that are not finished. With `hurry`,
    // asks for their acknowledgement.
    bool is_waiting(const link_user* user, bool hurry) noexcept;
    void report_acknowledgements() noexcept { reports_acknowledgements_ = true; } // once

    MLX4_INLINE void release(packet& item) noexcept {
        if (item.gathered | item.large | item.only_flushes) [[unlikely]] {
            release_rare(item);
        } else {
            small_packets_.put(item);
        }
    }

    // Receives and acknowledges, and now and then resends. `deliver` stands in for the client's
    // on_message in the common case. Returns the number of packets.
    template <typename Deliver>
    unsigned poll(Deliver&& deliver) noexcept;
    unsigned poll() noexcept;
    // Polls until nothing is left, and asks for an event. With `any` not only for urgent packets.
    // False if packets kept coming.
    bool poll_and_arm(bool any) noexcept;
    // While progress polls the channel, its CQ is not armed again.
    void set_polled(bool is_polled) noexcept;
    // Resends, acknowledges late, and gives up on silent peers. The channel's own timer calls it.
    void tick() noexcept;

    // Invites the senders whose messages were refused to try again.
    void resume() noexcept;

    // Waits a bounded time until all peers have what was sent and know that we are leaving.
    void close() noexcept;

private:
    // channel.cpp
    void release_rare(packet& item) noexcept;
    void finish(packet& item, ucs_status_t status) noexcept;
    bool is_with_adapter(const packet& item) const noexcept;
    void conclude(packet& item) noexcept;
    void release_drained() noexcept;
    void arm(bool any) noexcept;
    void handle_other(const engine::cqe& entry) noexcept;
    void handle_error(const engine::cqe& entry) noexcept;
    void end_poll(unsigned packets) noexcept;
    void end_idle_poll() noexcept;
    void sweep(duration now) noexcept;
    bool outlasts_silence(traffic& flow) const noexcept;
    void sweep_link(traffic& flow, duration now, duration elapsed) noexcept;

    // sending.cpp
    MLX4_INLINE static bool needs_ack(const link& to, unsigned in_flight) noexcept {
        constexpr unsigned period = 32;
        return in_flight % period == 0 || in_flight >= to.window;
    }
    void transmit(link& to, packet& item, uint32_t flags) noexcept;
    void send_unreliable_slowly(link& to, uint8_t kind, uint64_t a, uint64_t b) noexcept;
    void transmit_unsent(link& to) noexcept;
    void send_bare(link& to, uint8_t kind, uint32_t sequence = 0) noexcept;
    void acknowledge_to(link& peer, uint32_t ack) noexcept;
    void widen_window(link& peer, unsigned acknowledged) const noexcept;
    void narrow_window(link& peer) const noexcept;
    void repair_gap(link& peer, uint32_t end) noexcept;
    void resend_after_timeout(link& peer) noexcept;
    bool is_waiting_on(link& peer, const link_user* user, bool hurry) noexcept;

    // receiving.cpp
    disposition receive_slowly(std::byte* payload, unsigned bytes) noexcept;
    disposition receive_numbered(link& from, uint32_t sequence, const message& item) noexcept;
    disposition accept(link& from, const message& item, bool must_accept) noexcept;
    disposition reassemble(link& from, const message& item, bool must_accept) noexcept;
    disposition store_early(link& from, uint32_t sequence, const message& item) noexcept;
    void deliver_early(link& from) noexcept;
    void drop_early(traffic& flow) noexcept;
    void acknowledge_soon(link& peer) noexcept;

    // links.cpp
    MLX4_INLINE link* find(const link_token& token) const noexcept {
        link* found = token.index() < table_size_ ? table_[token.index()] : nullptr;
        return found != nullptr && token.names(found->own_token) ? found : nullptr;
    }
    link& create_link(const channel_address& peer);
    bool activate(link& peer) noexcept;
    void deactivate(traffic& flow) noexcept;
    void doom(link& peer) noexcept;
    void lose(link& peer, link_loss loss) noexcept;
    void lose_all(link_loss loss) noexcept;
    void introduce(link& to, uint8_t kind) noexcept;
    void send_reset(const introduction& stranger);
    void receive_introduction(const packet_header& header, const introduction& from) noexcept;
    void receive_goodbye(const packet_header& header, const introduction& from, bool for_us);
    void receive_greeting(const packet_header& header, const introduction& from);
    engine::datagram_seg destination_of(const channel_address& peer) const;

    datagram_queue queue_;
    buffer_pool<packet> small_packets_;
    std::optional<buffer_pool<packet>> large_packets_;
    std::vector<link*> table_;
    uint32_t table_size_ = 0;
    unsigned polls_until_clock_ = 1;
    unsigned burst_ = 0;
    bool has_chores_ = false; // for the end of a poll
    bool has_doomed_ = false;
    bool has_refused_ = false;
    bool stalled_ = false; // something waits for room in the send ring
    bool reports_acknowledgements_ = false;
    bool is_polled_ = false;
    bool closing_ = false;
    bool broken_ = false;
    bool warned_of_version_ = false;

    interface& iface_;
    channel_client& client_;
    channel_options options_;
    channel_address address_;
    unsigned max_message_;
    std::unordered_map<uint64_t, link> links_; // by the peer's id
    std::vector<uint32_t> free_indexes_;
    std::vector<link_token> to_acknowledge_;
    list<traffic, traffic> active_;
    list<traffic, traffic> spare_;
    fifo<packet> draining_; // finished, but the adapter may still read them
    duration last_sweep_;
    uint32_t last_incarnation_ = 0;
    ticker ticker_;
};

MLX4_INLINE bool channel::try_send_short(link& to, link_user& owner, uint8_t kind, uint64_t first,
                                         const void* rest, unsigned length) noexcept {
    traffic* const flow = to.busy;
    if (flow == nullptr || flow->unsent != nullptr || to.status != link::state::connected)
        [[unlikely]] {
        return false;
    }
    const uint32_t sequence = to.next_sequence;
    if (needs_ack(to, sequence + 1 - flow->acknowledged) || !queue_.is_within_run() ||
        !small_packets_.has_free()) [[unlikely]] {
        return false;
    }
    ++to.next_sequence;
    flow->owes_ack = false;
    packet& item = small_packets_.take();
    item.sequence = sequence;
    item.owner = &owner;
    item.kind = kind;
    item.length = sizeof first + length;
    flow->unacknowledged.push_back(item);
    std::memcpy(item.payload(), &first, sizeof first);
    engine::copy_short(item.payload() + sizeof first, rest, length);

    queue_.send_within_run(to.destination, [&](std::byte* wqe) MLX4_INLINE_LAMBDA {
        constexpr unsigned offset = datagram_queue::payload_offset;
        std::byte* const header = wqe + offset + engine::inline_header;
        const uint64_t token = to.peer_token.with_kind(kind);
        std::memcpy(header, &token, sizeof token);
        engine::segment_at<be32>(header, offsetof(packet_header, sequence)) = be32(sequence);
        engine::segment_at<be32>(header, offsetof(packet_header, ack)) = be32(to.expected);
        std::memcpy(header + sizeof(packet_header), &first, sizeof first);
        return engine::write_inline_one_chunk(wqe, offset, sizeof(packet_header) + sizeof first,
                                              rest, length);
    });
    return true;
}

MLX4_INLINE void channel::send_unreliable(link& to, uint8_t kind, uint64_t a, uint64_t b) noexcept {
    if (to.status != link::state::connected || !queue_.is_within_run()) [[unlikely]] {
        send_unreliable_slowly(to, kind, a, b);
        return;
    }
    queue_.send_within_run(to.destination, [&](std::byte* wqe) MLX4_INLINE_LAMBDA {
        constexpr unsigned start = datagram_queue::payload_offset + engine::inline_header;
        const std::array words{to.peer_token.with_kind(packet_kind::unreliable + kind),
                               std::bit_cast<uint64_t>(be64(a)), std::bit_cast<uint64_t>(be64(b))};
        for (unsigned i = 0; i < words.size(); ++i) {
            std::memcpy(wqe + start + i * sizeof(uint64_t), &words[i], sizeof(uint64_t));
        }
        engine::close_inline(wqe + datagram_queue::payload_offset, sizeof(unreliable_packet));
        return engine::units_for(start + sizeof(unreliable_packet));
    });
}

template <typename Deliver>
unsigned channel::poll(Deliver&& deliver) noexcept {
    engine::cq_reader& reader = queue_.reader();
    if (!reader.ready()) {
        if (--polls_until_clock_ == 0 || has_chores_) [[unlikely]] {
            end_idle_poll();
        }
        return 0;
    }
    unsigned packets = 0;
    do {
        const engine::cqe& entry = reader.take();
        if (!entry.is(engine::receive_opcode::send)) [[unlikely]] {
            handle_other(entry);
            continue;
        }
        const engine::data_seg buffer = queue_.take_received();
        std::byte* const payload = datagram_queue::payload_in(buffer);
        const unsigned bytes = entry.length.host();
        packet_header header;
        std::memcpy(static_cast<void*>(&header), payload - sizeof header, sizeof header);

        link* const from = find(header.to);
        disposition outcome = disposition::refused;
        if (from != nullptr && header.to.kind < packet_kind::fragment &&
            bytes >= datagram_queue::prefix && header.sequence.host() == from->expected &&
            from->status == link::state::connected && from->busy != nullptr &&
            from->busy->early == nullptr && queue_.can_spare_a_buffer()) [[likely]] {
            traffic& flow = *from->busy;
            flow.heard = flow.owes_ack = true;
            if (header.ack.host() != flow.acknowledged) {
                acknowledge_to(*from, header.ack.host());
            }
            // Counted first, so that a reply from the handler acknowledges it.
            ++from->expected;
            outcome =
                deliver(*from, message{header.to.kind, payload, bytes - datagram_queue::prefix});
            from->expected -= outcome == disposition::refused ? 1 : 0;
        } else if (const uint8_t kind = header.to.kind - packet_kind::unreliable;
                   kind < packet_kind::unreliable_kinds && from != nullptr &&
                   bytes == engine::grh_bytes + sizeof(unreliable_packet) &&
                   from->status == link::state::connected) {
            unreliable_packet words;
            std::memcpy(static_cast<void*>(&words), payload - sizeof header, sizeof words);
            client_.on_unreliable(*from, kind, words.a.host(), words.b.host());
            outcome = disposition::done;
        }
        if (outcome == disposition::refused) [[unlikely]] {
            outcome = receive_slowly(payload, bytes);
        }
        if (outcome != disposition::kept) [[likely]] {
            queue_.repost(buffer);
        }
    } while (++packets < options_.max_poll && reader.ready());

    queue_.publish();
    if (--polls_until_clock_ == 0 || has_chores_ || packets == options_.max_poll) [[unlikely]] {
        end_poll(packets);
    }
    return packets;
}

} // namespace mlx4
