// SPDX-License-Identifier: BSD-3-Clause
// The packets of the UD channel.
#pragma once

#include "protocol/port_address.h"

#include <bit>

namespace mlx4 {

// Where a channel is, and which one: QP numbers are reused, but an id never is.
struct channel_address {
    port_address port;
    be64 id;
    be32 qpn;
    be32 host; // a hash of its name, which comes with a greeting
};

// An id begins with the number of its process, for messages. Linux's take at most 22 bits.
inline constexpr unsigned random_id_bits = 42;

constexpr uint64_t make_channel_id(uint32_t process, uint64_t random) noexcept {
    return uint64_t{process} << random_id_bits | random >> (64 - random_id_bits);
}
constexpr uint32_t process_of(uint64_t channel_id) noexcept {
    return channel_id >> random_id_bits;
}

namespace packet_kind {

// Numbered, and delivered once and in order. Below `fragment` are the kinds of the channel's
// client: for ud_mlx4, the active message ids.
inline constexpr uint8_t fragment = 32; // a piece of a message that is longer than the path's MTU
inline constexpr uint8_t ping = 33;     // empty; only there to be acknowledged

// Not numbered.
inline constexpr uint8_t ack = 40;
inline constexpr uint8_t gap = 41;    // what lies between `ack` and `sequence` is missing
inline constexpr uint8_t resume = 42; // what was refused would now be accepted

// Not numbered, and followed by an introduction. A greeting, which is a hello or a welcome, ends
// with the name of the sender's host.
inline constexpr uint8_t hello = 48;   // wants a welcome
inline constexpr uint8_t welcome = 49; // `sequence`, here and in a hello, is the first number
inline constexpr uint8_t probe = 50;   // wants an ack, or a reset if the link is unknown
inline constexpr uint8_t goodbye = 51; // wants a reset
inline constexpr uint8_t reset = 52;   // the sender has no such link

// Not numbered, nor acknowledged: the first of the client's kinds for an unreliable_packet.
inline constexpr uint8_t unreliable = 64;
inline constexpr uint8_t unreliable_kinds = 8;

inline constexpr uint8_t wants_ack = 0x80; // a flag on the numbered kinds

} // namespace packet_kind

// Names a link in the channel that gave it out: an index for speed, and a random tag that keeps out
// packets for an earlier link or an earlier owner of the QP.
struct link_token {
    static constexpr uint32_t index_mask = 0xffffff;

    uint8_t version;
    uint8_t kind;
    be16 tag;
    be32 tag_index;

    uint32_t index() const noexcept { return tag_index.host() & index_mask; }

    // Whole words, since the compiler would otherwise move each field by itself.
    uint64_t with_kind(uint8_t packet_kind) const noexcept {
        constexpr unsigned shift = std::endian::native == std::endian::little ? 8 : 48;
        uint64_t word;
        std::memcpy(&word, this, sizeof word);
        return word | uint64_t{packet_kind} << shift;
    }

    bool names(const link_token& link) const noexcept {
        constexpr auto kind_bits = std::bit_cast<uint64_t>(std::array<uint8_t, 8>{0, 0xff});
        return ((std::bit_cast<uint64_t>(*this) ^ std::bit_cast<uint64_t>(link)) & ~kind_bits) == 0;
    }
};

struct packet_header {
    link_token to;
    be32 sequence;
    be32 ack; // the next number that the sender expects
};

struct unreliable_packet {
    link_token to;
    be64 a;
    be64 b;
};

struct introduction {
    channel_address sender;
    be64 receiver_id;
    link_token sender_token;
    be32 incarnation; // rises with each link that the sender makes
    be32 reserved;
};

inline constexpr size_t max_host_name = 64;

struct introduced_packet {
    packet_header header;
    introduction body;
};

struct fragment_header {
    uint8_t kind;
    uint8_t reserved;
    be16 offset;
    be16 total;
    be16 reserved2;

    // Whether `length` bytes follow the `received` of a message that has at least two fragments.
    bool continues(unsigned received, unsigned length, unsigned longest) const noexcept {
        return offset.host() == received && kind < packet_kind::fragment &&
               total.host() <= longest && received + length <= total.host() && length > 0 &&
               length < total.host();
    }
};

static_assert(wire_format<packet_header> && sizeof(packet_header) == 16);
static_assert(wire_format<introduction> && wire_format<fragment_header>);

// Whether sequence number `a` comes before `b`. They wrap.
constexpr bool precedes(uint32_t a, uint32_t b) noexcept {
    return static_cast<int32_t>(a - b) < 0;
}

} // namespace mlx4
