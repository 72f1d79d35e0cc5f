// SPDX-License-Identifier: BSD-3-Clause
// Fuzzes what a connected peer can do on its QP: any bytes in its eager ring, and any send.
#include "ep/rc/own_qp.h"
#include "ep/xrc/shared_qp.h"
#include "tests/fuzz/input.h"

namespace uct_test::fuzz {
namespace {

namespace eager_ring = mlx4::eager_ring;

// A message's slot that the reader accepts, if `sends_before` is right.
bytes ring_slot(uint32_t sends_before, input& from) {
    const unsigned length = below(eager_ring::longest_in(eager_ring::least_size) + 1, from);
    const eager_ring::footer footer{
        eager_ring::little_endian(sends_before),
        eager_ring::little_endian(eager_ring::footer::valid |
                                  rank::am_id << eager_ring::footer::id_shift | length)};
    const bytes whole(reinterpret_cast<const char*>(&footer), sizeof footer);
    return bytes(eager_ring::slot_size(length) - sizeof footer, 'm') +
           (below(4, from) == 1 ? damage(whole, from) : whole);
}

// An endpoint to the victim itself, whose WQEs are made up here.
template <typename Ep>
class forger {
public:
    explicit forger(victim& self) : self_(self), ep_(static_cast<Ep&>(*self.connect(self))) {
        for (unsigned left = 4 * mlx4::ring_policy::least_report; !ep_.ring().has_room(); --left) {
            require(left > 0, "a busy sender got no eager ring");
            send_short(&ep_, pattern(1));
            self.run(1);
        }
    }

    void send_properly(input& from) {
        for (unsigned left = below(20, from); left > 0; --left) {
            send_packed(&ep_, pattern(1, below(self_.attr.cap.am.max_bcopy, from)));
        }
    }

    // At the place of the next message, or a little below it.
    void write_to_ring(input& from) {
        mlx4::ring_writer& ring = ep_.ring();
        if (!ring.has_room()) {
            return;
        }
        const bytes slot = ring_slot(eager_ring::little_endian(ring.footer_for(0, 0).sends_before) +
                                         (below(4, from) == 1 ? below(4, from) : 0),
                                     from);
        source_.write(0, slot);
        const uct_iov_t piece = source_.piece(0, slot.size());
        const uint64_t address = ring.claim(slot.size()) + eager_ring::lead -
                                 (below(8, from) == 1 ? below(64, from) : 0);
        uct_ep_put_zcopy(&ep_, &piece, 1, address, ring.rkey().raw(), nullptr);
        if (!ring.has_room()) {
            ring.enter_next_segment();
        }
    }

    // With any flags and id, so also each control message. Its bytes start as a status of a ring.
    void send_anything(input& from) {
        using mlx4::be32;
        if (ep_.admit({mlx4::op_class::transfer}) != UCS_OK) {
            return;
        }
        mlx4::control::ring_status status{};
        status.address = mlx4::be64(source_.address());
        status.size = be32(eager_ring::least_size);
        status.serial = be32(below(4, from));
        status.segments_read = be32(below(4, from));
        status.is_recalled = be32(below(2, from));
        bytes content = damage(to_bytes(status), from);
        content.resize(below(4, from) == 1 ? below(sizeof status, from) : sizeof status);

        const be32 immediate = mlx4::immediate::of_kind(from.ConsumeIntegral<uint8_t>()) |
                               be32(below(4, from) == 1 ? from.ConsumeIntegral<uint16_t>() : 0);
        mlx4::engine::saved_request request;
        request.route = ep_.qp().route_of_send(0);
        request.route.immediate =
            immediate | (request.route.immediate & be32(mlx4::engine::number_mask));
        request.writer().copy<mlx4::engine::transfer::send>(
            content.data(), content.size(), [&](auto shape) { request.shape = shape; });
        ep_.qp().post(request, nullptr, mlx4::origin::user);
    }

private:
    victim& self_;
    memory& source_ = self_.allocate(eager_ring::least_size);
    Ep& ep_;
};

template <typename Ep>
void forge(const char* transport, input& from) {
    victim self(transport);
    forger<Ep> peer(self);
    for (unsigned step = 0; step < most_steps && from.remaining_bytes() > 0; ++step) {
        const unsigned choice = below(8, from);
        if (choice < 2) {
            peer.send_properly(from);
        } else if (choice < 4) {
            peer.write_to_ring(from);
        } else if (choice < 7) {
            peer.send_anything(from);
        } else {
            uct_iface_event_arm(self.iface(), UCT_EVENT_RECV);
        }
        if (from.ConsumeBool()) {
            self.run(from.PickValueInArray({0, 1, 200}));
        }
    }
    self.run(1);
}

} // namespace

// The reader alone, on the heap, where a look beyond its ring shows.
void ring_contents(input& from) {
    std::vector<std::byte> ring(eager_ring::least_size + 16 * below(64, from));
    mlx4::ring_reader reader(ring);
    const size_t segment = ring.size() / 2;
    size_t top = segment;
    for (uint32_t sends = 0; from.remaining_bytes() > 0;) {
        const bytes slot = ring_slot(sends + (below(8, from) == 1 ? 1 : 0), from);
        std::memcpy(&ring.at(top - slot.size()), slot.data(), slot.size());
        mlx4::ring_reader::message next{};
        while (reader.peek(next) == mlx4::ring_reader::head::ready) {
            const std::byte* const start = &ring[reader.segments_read() % 2 * segment];
            require(next.data >= start && next.data + next.length < ring.data() + top,
                    "a message lies outside the unread part of its segment");
            require(next.id < UCT_AM_ID_MAX, "a message has no handler's id");
            reader.consume(next);
            top = next.data - ring.data();
            if (reader.leave_full_segment()) {
                top = (reader.segments_read() % 2 + 1) * segment;
                std::ranges::fill(ring, std::byte{0});
            }
        }
        if (reader.peek(next) == mlx4::ring_reader::head::behind_a_send) {
            reader.count_send();
            ++sends;
        }
    }
}

void forged_requests(input& from) {
    from.ConsumeBool() ? forge<mlx4::xrc_ep>("xrc_mlx4", from)
                       : forge<mlx4::rc_ep>("rc_mlx4", from);
}

} // namespace uct_test::fuzz
