// SPDX-License-Identifier: BSD-3-Clause
// What RC and XRC say to each other besides data. Control messages have three carriers:
//
//   a send on the QP    for those that keep their place among the endpoint's messages, and for RC's
//                       grants
//   the UD channel      for those that have no QP to take, or that the asynchronous thread answers
//   a single datagram   for cumulative ones that are frequent, and that the next one repairs
#pragma once

#include "protocol/channel/wire.h"

namespace mlx4 {

// The immediate of a send. Its first byte is the active message id with these flags. For XRC the
// rest is the sender's session handle, and a count; for RC its low half goes with asks_for_credit.
namespace immediate {

inline constexpr unsigned kind_shift = 24;
inline constexpr uint8_t id_mask = 0x1f;
inline constexpr uint8_t asks_for_credit = 0x20; // RC
inline constexpr uint8_t is_control = 0x40;      // not the user's; the id is a control::kind
inline constexpr uint8_t behind_ring = 0x80;     // follows what its sender wrote to its eager ring

constexpr be32 of_kind(uint8_t kind) noexcept {
    return be32::from_first_byte(kind);
}
constexpr uint8_t kind_of(be32 value) noexcept {
    return value.host() >> kind_shift;
}

// XRC's short and long sends go to two SRQs, and nothing promises that their CQEs keep one order.
// So a long send carries the count of all sends before it, and a short one the count of the long
// ones, which seldom changes. Only two bits are free for that.
inline constexpr std::array counts{be32(0), be32(1U << 29U), be32(1U << 23U),
                                   be32(1U << 29U | 1U << 23U)};
constexpr be32 of_count(unsigned count) noexcept {
    return counts[count % counts.size()];
}
inline constexpr be32 count_bits = of_count(~0U);
constexpr be32 with_count(be32 value, unsigned count) noexcept {
    return (value & be32(~count_bits.host())) | of_count(count);
}
// The handle's first byte holds one bit of the count, and the tag of control::open.
inline constexpr uint8_t tag_mask = 0x7f;

} // namespace immediate

// How 32-bit atomics reach an interface's memory. The target decides, so that one word never sees
// both ways.
enum class atomic32_path : uint8_t { none, cpu, masked };

// What a peer must know to connect, on either transport.
struct connection_terms {
    uint8_t reads_served;
    atomic32_path atomics;
    uint8_t runs_any_atomic; // in its own adapter, for a peer whose adapter lacks that one
    uint8_t has_other_ports; // in its worker, so one interface may have two endpoints to it
};

struct rc_ep_address {
    channel_address channel;
    connection_terms terms;
    be32 counter_rkey;
    be64 counter_address;
    be24 qpn;
    be24 id; // of the endpoint and of its order counter, and its first PSN
    be16 padding;
};

template <>
inline constexpr size_t wire_size<rc_ep_address> = offsetof(rc_ep_address, padding);

struct xrc_iface_address {
    channel_address channel;
    connection_terms terms;
    be32 reserved;
    be64 domain;
};

static_assert(wire_size<rc_ep_address> <= 63 && wire_size<xrc_iface_address> <= 63,
              "UCP packs no longer address");

// Every message on the channel starts with the id of the endpoint that it comes from or goes to.
namespace control {

enum class kind : uint8_t {
    // From an interface to an endpoint that sends to it. The first two are cumulative, so they may
    // be
    // sent unreliably.
    grant,
    ring_room,
    ring_status,
    atomic_reply,
    opened,
    // The other way.
    atomic_request,
    open,
    close,
    want,
    // Only as sends on the QP.
    ring_accepted,
    ring_released,
};

constexpr bool goes_to_endpoint(kind which) noexcept {
    return which < kind::atomic_request;
}

constexpr be32 immediate_of(kind which) noexcept {
    return immediate::of_kind(immediate::is_control | static_cast<uint8_t>(which));
}

// For grant (a packed credit_grant), ring_room (serial and segments_read), close (1 if the sender's
// QP was stopped) and want (the last grant seen).
struct word {
    be64 endpoint;
    be64 value;
};

// With its packet's header it fits the shortest request that a datagram can have.
struct atomic_request {
    static constexpr uint8_t fetches = 0x80; // a flag on `operation`

    be32 endpoint;
    uint8_t operation; // uct_atomic_op_t
    uint8_t bytes;
    // It runs once the target's order counter `counter` has reached `count`. With none, at once.
    be16 count;
    be32 counter;
    be32 rkey;
    be64 address;
    be64 value;
    be64 compare;
};

// The most atomics that one endpoint may have under way.
inline constexpr unsigned most_unanswered_atomics = 256;

// Answers several atomics of one endpoint, of which only the last may have fetched.
struct atomic_reply {
    be64 endpoint;
    be32 atomics; // 0 if the next one was refused
    be32 reserved;
    be64 previous;
};

// Starts a session, or moves it to another target QP.
struct open {
    be64 endpoint;
    port_address port;
    be32 initiator_qpn;
    be32 psn;
    be32 target_qpn;        // 0 asks for a new one
    be32 max_window;        // the sender's FC_WND_SIZE
    uint8_t tag;            // unique among the interfaces behind one connection
    uint8_t is_last_try;    // a lack of memory is final
    uint8_t stopped_old_qp; // the session's present target may hold a part of a message
    std::array<uint8_t, 5> reserved;
};

struct opened {
    enum outcome : uint32_t { ok, target_gone, refused, busy };

    be64 endpoint;
    be32 result;
    be32 target_qpn;
    be32 small_srqn;
    be32 large_srqn;
    be32 handle; // for the immediate
    // The session's order counter. Probes write to the word behind it.
    be32 counter_rkey;
    be64 counter_address;
    be32 counter_id;
    be32 reserved;
    be64 grant;
};

// All that a sender has to know of its eager ring. A later one replaces an earlier one.
struct ring_status {
    be64 endpoint;
    be64 address;
    be32 rkey;
    be32 size;
    be32 serial; // rises with each ring that the interface offers
    be32 segments_read;
    be32 is_recalled;
    be32 reserved;
};

static_assert(wire_format<open> && wire_format<opened> && wire_format<ring_status>);

} // namespace control
} // namespace mlx4
