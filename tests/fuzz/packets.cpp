// SPDX-License-Identifier: BSD-3-Clause
// Fuzzes what a peer sends on the UD channel. An input is a list of packets and local actions.
#include "md/remote_key.h"
#include "protocol/eager_ring.h"
#include "tests/fuzz/rogue.h"

namespace uct_test::fuzz {
namespace {

using mlx4::be16;
using mlx4::be32;
using mlx4::be64;
namespace control = mlx4::control;
namespace packet_kind = mlx4::packet_kind;

constexpr size_t longest_packet = 4096;

bytes any_payload(input& from) {
    bytes payload = from.ConsumeRandomLengthString(sizeof(mlx4::introduction));
    payload.resize(from.ConsumeBool() ? below(longest_packet, from) : payload.size());
    return payload;
}

// The victim's own use of its endpoint to the rogue.
void act_locally(victim& self, rogue& peer, const bytes& address, uct_ep_h& ep, input& from) {
    switch (below(6, from)) {
    case 0:
        self.destroy(ep);
        ep = self.create_endpoint(address);
        break;
    case 1:
        uct_ep_flush(ep, 0, nullptr);
        break;
    case 2:
        uct_ep_check(ep, 0, nullptr);
        self.release_kept();
        break;
    case 3:
        peer.listen(from.PickValueInArray({1, 20, 200, 2000}));
        break;
    default:
        for (unsigned left = below(20, from); left > 0; --left) {
            send_packed(ep, pattern(1, from.ConsumeBool() ? self.attr.cap.am.max_bcopy : 8));
        }
    }
    peer.listen();
}

void send_any_packet(rogue& peer, input& from) {
    mlx4::packet_header header = peer.header(from.ConsumeIntegral<uint8_t>());
    switch (below(5, from)) {
    case 0:
        peer.send(any_payload(from));
        break;
    case 1:
        peer.send(damage(to_bytes(peer.introduction(packet_kind::hello + below(6, from))), from));
        break;
    case 2:
        header.sequence = be32(header.sequence.host() + from.ConsumeIntegral<int8_t>());
        header.ack = be32(header.ack.host() + from.ConsumeIntegral<int8_t>());
        peer.send(damage(to_bytes(header), from) + any_payload(from));
        break;
    case 3: {
        const mlx4::fragment_header piece{rank::am_id, 0, be16(below(4, from) * 1024),
                                          be16(below(5, from) * 1024), be16(0)};
        peer.send_in_order(packet_kind::fragment, damage(to_bytes(piece), from) + bytes(1024, 'f'));
        break;
    }
    default:
        peer.send_in_order(header.to.kind & (packet_kind::wants_ack | 0x1f), any_payload(from));
    }
}

void send_control(rogue& peer, control::kind kind, const auto& message, input& from) {
    bytes content = damage(to_bytes(message), from);
    content.resize(below(8, from) == 1 ? below(2 * sizeof message, from) : sizeof message);
    peer.send_in_order(static_cast<uint8_t>(kind), content);
}

template <typename Message>
Message last_heard(rogue& peer, control::kind kind) {
    return from_bytes<Message>(peer.heard[static_cast<uint8_t>(kind)]);
}

void send_xrc_control(rogue& peer, input& from) {
    using kinds = control::kind;
    const auto its_open = last_heard<control::open>(peer, kinds::open);
    const auto its_opened = last_heard<control::opened>(peer, kinds::opened);
    const auto kind =
        static_cast<kinds>(below(static_cast<unsigned>(kinds::ring_released) + 1, from));
    const be64 endpoint =
        control::goes_to_endpoint(kind) ? its_open.endpoint : be64(below(4, from));
    const be32 number(from.ConsumeIntegral<uint8_t>());
    // Its own numbers, sent back to it, connect it to itself: then its messages do arrive.
    if (kind == kinds::open) {
        control::open request = its_open;
        request.endpoint = endpoint;
        request.port = peer.address().port;
        request.target_qpn = from.ConsumeBool() ? its_opened.target_qpn : be32(0);
        request.max_window = number;
        send_control(peer, kind, request, from);
    } else if (kind == kinds::opened) {
        control::opened reply = its_opened;
        reply.endpoint = endpoint;
        send_control(peer, kind, reply, from);
    } else if (kind == kinds::ring_status) {
        auto status = last_heard<control::ring_status>(peer, kind);
        status.endpoint = endpoint;
        status.size = be32(mlx4::eager_ring::least_size);
        status.serial = be32(below(4, from));
        send_control(peer, kind, status, from);
    } else if (const be64 value(its_opened.grant.host() * below(3, from) + number.host());
               kind <= kinds::ring_room && from.ConsumeBool()) {
        const auto header = peer.header(packet_kind::unreliable + static_cast<uint8_t>(kind));
        peer.send(damage(to_bytes(header.to) + to_bytes(control::word{endpoint, value}), from));
    } else {
        send_control(peer, kind, control::word{endpoint, value}, from);
    }
}

} // namespace

void ud_packets(input& from) {
    victim self("ud_mlx4");
    rogue peer(self, from_bytes<mlx4::channel_address>(self.iface_address()));
    const bytes address = to_bytes(peer.address());
    uct_ep_h ep = self.create_endpoint(address);
    for (unsigned step = 0; step < most_steps && from.remaining_bytes() > 0; ++step) {
        below(4, from) == 0 ? act_locally(self, peer, address, ep, from)
                            : send_any_packet(peer, from);
    }
}

void xrc_control(input& from) {
    victim self("xrc_mlx4");
    auto theirs = from_bytes<mlx4::xrc_iface_address>(self.iface_address());
    rogue peer(self, theirs.channel);
    theirs.channel = peer.address();
    const bytes address = to_bytes(theirs);
    uct_ep_h ep = self.create_endpoint(address);
    start_joining(ep);
    peer.listen();
    for (unsigned step = 0; step < most_steps && from.remaining_bytes() > 0; ++step) {
        const unsigned choice = below(8, from);
        choice < 2    ? act_locally(self, peer, address, ep, from)
        : choice == 2 ? send_any_packet(peer, from)
                      : send_xrc_control(peer, from);
    }
}

void remote_atomics(input& from) {
    constexpr size_t registered = 62;
    constexpr size_t usable = registered / sizeof(uint32_t) * sizeof(uint32_t);
    constexpr size_t watched = 4096;
    victim self("xrc_mlx4");
    auto theirs = from_bytes<mlx4::xrc_iface_address>(self.iface_address());
    rogue peer(self, theirs.channel);
    theirs.channel = peer.address();
    uct_ep_h ep = self.create_endpoint(to_bytes(theirs));
    start_joining(ep);
    peer.listen();
    const memory& words = self.allocate(registered);
    std::array<uint32_t, most_steps> results{};
    for (unsigned step = 0; step < most_steps && from.remaining_bytes() > 0; ++step) {
        const be64 endpoint = last_heard<control::open>(peer, control::kind::open).endpoint;
        const be64 value(from.ConsumeIntegral<uint64_t>());
        const unsigned choice = below(4, from);
        if (choice == 0) {
            static completion ignored(INT_MAX);
            ignored.count = INT_MAX;
            uct_ep_atomic32_fetch(ep, UCT_ATOMIC_OP_ADD, 1, &results[step], 0, 0, &ignored);
            peer.listen();
        } else if (choice == 1) {
            send_control(peer, control::kind::atomic_reply,
                         control::atomic_reply{endpoint, mlx4::be32(1), mlx4::be32(0), value},
                         from);
        } else {
            const be64 address(words.address() + from.ConsumeIntegral<int8_t>());
            send_control(peer, control::kind::atomic_request,
                         control::atomic_request{
                             mlx4::be32(endpoint.host()), static_cast<uint8_t>(below(8, from)),
                             sizeof(uint32_t), mlx4::be16(below(2, from)),
                             last_heard<control::opened>(peer, control::kind::opened).counter_id,
                             mlx4::key_of(words.key()), address, value, be64(0)},
                         from);
        }
    }
    self.destroy(ep);
    require(words.read(usable, watched - usable) == bytes(watched - usable, '\0'),
            "an atomic changed bytes that are not registered");
}

} // namespace uct_test::fuzz
