// SPDX-License-Identifier: BSD-3-Clause
// What RC and XRC say to each other besides data: in a send's immediate, and on the UD channel.
#pragma once

#include "protocol/channel/wire.h"

namespace mlx4 {

// The immediate of a send. Its first byte is the active message id with these flags; for XRC the
// rest is the sender's session handle.
namespace immediate {

inline constexpr unsigned kind_shift = 24;
inline constexpr uint8_t id_mask = 0x1f;
inline constexpr uint8_t asks_for_credit = 0x20;
inline constexpr uint8_t grants_credit = 0x40; // RC only, in a message of its own

constexpr be32 of_kind(uint8_t kind) noexcept {
    return be32::from_first_byte(kind);
}
constexpr uint8_t kind_of(be32 value) noexcept {
    return value.host() >> kind_shift;
}

} // namespace immediate

// How 32-bit atomics reach an interface's memory. The target decides, so that one word never sees
// both ways.
enum class atomic32_path : uint8_t { none, cpu, masked };

// What a peer must know to connect, on either transport.
struct connection_terms {
    be32 segment_size;
    uint8_t reads_served;
    atomic32_path atomics;
    be16 reserved;
};

struct rc_ep_address {
    channel_address channel;
    connection_terms terms;
    be32 qpn;
    be32 psn;
};

struct xrc_iface_address {
    channel_address channel;
    connection_terms terms;
    be64 domain;
};

static_assert(wire_format<rc_ep_address> && wire_format<xrc_iface_address>);
static_assert(sizeof(xrc_iface_address) <= 63, "UCP packs no longer interface address");

// Every message on the channel starts with the id of the endpoint that it comes from or goes to.
namespace control {

enum class kind : uint8_t {
    // From an endpoint to the interface that it sends to.
    atomic_request,
    open,
    close,
    want,
    repay,
    // The other way.
    atomic_reply,
    opened,
    grant,
    recall,
};

constexpr bool goes_to_endpoint(kind which) noexcept {
    return which >= kind::atomic_reply;
}

struct atomic_request {
    be64 endpoint;
    be64 address;
    be32 rkey;
    be32 operation; // uct_atomic_op_t
    be32 value;
    be32 compare;
};

struct atomic_reply {
    be64 endpoint;
    be32 refused;
    be32 previous;
};

// Starts a session, or moves it to another target QP.
struct open {
    be64 endpoint;
    port_address port;
    be32 initiator_qpn;
    be32 psn;
    be32 target_qpn; // 0 asks for a new one
    be32 tag;        // unique among the interfaces behind one connection
};

struct opened {
    enum outcome : uint32_t { ok, target_gone, refused };

    be64 endpoint;
    be32 result;
    be32 target_qpn;
    be32 srqn;
    be32 handle; // for the immediate
    be32 credits;
    be32 reserved;
};

// For close, want, repay, grant and recall.
struct credit_note {
    be64 endpoint;
    be32 credits;    // want: all that were ever received; repay and grant: those that change hands
    be32 is_renewal; // grant: it answers asks_for_credit
};

} // namespace control
} // namespace mlx4
