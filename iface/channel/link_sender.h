// SPDX-License-Identifier: BSD-3-Clause
// Puts on the wire what the links' windows let through, and the channel's own packets.
#pragma once

#include "iface/channel/link_set.h"
#include "iface/channel/packet_store.h"
#include "iface/channel/poll_schedule.h"

namespace mlx4 {

// The parts of a channel that the others work on.
struct channel_parts {
    interface& iface;
    channel_client& client;
    const channel_options& options;
    datagram_queue& queue;
    packet_store& packets;
    link_set& links;
    poll_schedule& schedule;
};

class link_sender : channel_parts {
public:
    static constexpr unsigned max_inline_payload =
        datagram_queue::max_inline - sizeof(packet_header);

    explicit link_sender(const channel_parts& parts); // throws

    // Numbered packets. channel.h explains those that its client can send. An urgent packet wakes
    // the peer's asynchronous thread. Every packet that is late is urgent, in case the peer
    // computes.
    void send(link& to, packet& item, link_user* owner, uint8_t kind, unsigned length,
              bool is_urgent) noexcept;
    void send_control(link& to, uint8_t kind, std::span<const std::byte> bytes, bool urgent,
                      link_user* owner) noexcept;
    void send_in_fragments(link& to, link_user* owner, uint8_t kind,
                           std::span<const std::byte> bytes) noexcept;
    bool send_ping(link& to, link_user* owner, uct_completion_t* completion,
                   bool is_flush) noexcept;
    void transmit_unsent(traffic& flow) noexcept;

    // The peer's acknowledgements, and its reports of lost packets.
    void on_acknowledgement(traffic& flow, uint32_t ack) noexcept;
    void on_gap(traffic& flow, uint32_t end) noexcept;
    // Has the client hear of the next acknowledgement, on whichever link.
    void report_acknowledgements() noexcept { reports_acknowledgements_ = true; }

    // Packets with no number. They are dropped if the send queue is full, and a timer repeats them.
    void send_header(link& to, uint8_t kind, uint32_t sequence = 0) noexcept;
    void send_unreliable(link& to, uint8_t kind, uint64_t a, uint64_t b) noexcept;
    // At the end of this poll, unless a reply has carried the acknowledgement by then.
    void acknowledge_soon(traffic& flow) noexcept;

    // Whether a packet waits for room in the send queue, or a control message for its link's
    // window.
    bool has_unsent() noexcept;
    // At the end of a poll: sends what waited for room, and the acknowledgements that are due.
    void send_deferred() noexcept;

private:
    packet* packet_or_break_off(link& to) noexcept;
    MLX4_INLINE void transmit(traffic& flow, packet& item, bool is_urgent) noexcept;
    void stall() noexcept;

    std::vector<link_token> to_acknowledge_; // tokens, since a link may be lost within the poll
    bool is_stalled_ = false;
    bool may_have_unsent_control_ = false;
    bool reports_acknowledgements_ = false;
};

} // namespace mlx4
