// SPDX-License-Identifier: BSD-3-Clause
// An endpoint's path through the eager ring that its peer may lend it.
//
// Its messages are RDMA writes on the endpoint's QP, so it has no requests of its own to wait for
// or to abort. protocol/eager_ring.h tells how they keep their order with the sends.
#pragma once

#include "ep/reliable/qp_path.h"

namespace mlx4 {

class ring_path {
public:
    MLX4_INLINE ring_writer& writer() noexcept { return writer_; }

    // After a write that left no room. Word that the next segment is free has usually come long
    // ago, and is fetched only now. Progress polls for it only if the ring is really full.
    void leave_segment(connected_ep& ep) noexcept {
        writer_.enter_next_segment();
        if (writer_.is_full()) {
            const async_guard guard(ep.owner().lock());
            ep.owner().control().poll_in_operation();
            take_room(guard);
            awaits_room_ = is_stopped_;
        }
    }
    bool awaits_reply() const noexcept { return awaits_room_; }
    // That word may be lost, so it is not polled for without end.
    void watch() noexcept { awaits_room_ = false; }

    // In any thread. A recall closes the gate at once, so that even a sender that never calls
    // progress stops writing to a receiver that sleeps.
    void on_status(lock_proof, connected_ep& ep, const control::ring_status& status) noexcept {
        status_ = status;
        if (status.is_recalled.host() != 0) {
            ep.state().gate().set(gate::ring_path, true);
        }
    }
    // In any thread. Returns whether the writer is stopped for want of it.
    bool on_room(lock_proof, uint64_t serial_and_segments) noexcept {
        room_ = serial_and_segments;
        return is_stopped_;
    }

    void read_news(lock_proof held, connected_ep& ep) noexcept {
        ep.state().gate().set(gate::ring_path, false);
        if (const auto status = std::exchange(status_, std::nullopt)) {
            writer_.on_status(*status);
        }
        take_room(held);
        awaits_room_ &= is_stopped_;
    }
    // It refuses nothing: without the ring a message becomes a send.
    void admit(connected_ep& ep) noexcept {
        if (ep.state().has(gate::ring_path)) [[unlikely]] {
            read_news(async_guard(ep.owner().lock()), ep);
        }
    }

    // An offer and a recall are each answered by a send, which takes a credit. From the first
    // answer to the last, every send is marked, and counted in the ring's footers.
    bool has_own_request(const auto& qp) const noexcept {
        return writer_.owes_answer() && qp.has_credit();
    }
    void post_own_request(connected_ep& ep, auto& qp) noexcept {
        const control::kind answer = writer_.take_answer();
        const bool has_ring = answer == control::kind::ring_accepted;
        ucs_debug("ep %p %s an eager ring", static_cast<void*>(static_cast<uct_ep_t*>(&ep)),
                  has_ring ? "accepts" : "releases");
        writer_.count_send();
        qp.mark_sends(true);
        const be32 credit = qp.spend_credit();
        engine::saved_request request = control_send(qp.route_of_send(0).with(credit), answer);
        qp.post(request, nullptr, origin::transport);
        qp.mark_sends(has_ring);
    }

private:
    void take_room(lock_proof) noexcept {
        if (const auto room = std::exchange(room_, std::nullopt)) {
            writer_.on_room(*room >> 32, static_cast<uint32_t>(*room));
        }
        is_stopped_ = writer_.is_full();
    }

    ring_writer writer_;
    bool awaits_room_ = false;

    // Under the lock: what the receiver has said, and the writer has not been told yet.
    std::optional<control::ring_status> status_;
    std::optional<uint64_t> room_;
    bool is_stopped_ = false; // the writer was full at the last take_room()
};

} // namespace mlx4
