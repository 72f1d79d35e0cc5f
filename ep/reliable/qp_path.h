// SPDX-License-Identifier: BSD-3-Clause
// An endpoint's path through a QP, as far as it is the same for RC and XRC.
//
// On a QP all is in order, except that a request may overtake a read or an atomic unless it is
// fenced. This path owns the endpoint's fences, which outlive a change of QP.
#pragma once

#include "ep/reliable/connected_ep.h"
#include "protocol/credit_balance.h"

#include <variant>

namespace mlx4 {

// The first thing that could refuse an operation.
enum class obstacle : uint8_t {
    none,
    turn, // other endpoints, or the transport's own requests, come first
    // The endpoint's own events end these.
    connection,
    credits,
    channel,
    // Its queue's next completion ends this.
    send_queue,
    // Any completion may end these.
    completion_queue,
    buffers,
};

template <std::derived_from<send_queue> Queue>
class qp_path {
public:
    // For the fast path, which runs only while the endpoint is connected.

    MLX4_INLINE Queue& queue() const noexcept { return *queue_; }
    // Takes a slot in the queue's run and all that goes with it, or nothing.
    template <op_class Class>
    MLX4_INLINE bool try_claim(Queue& queue, send_resources& tx) noexcept {
        constexpr bool spends_credit = Class == op_class::message;
        if ((Class == op_class::packed && !credits_.has_any()) ||
            (spends_credit && !credits_.try_spend_quickly())) [[unlikely]] {
            return false;
        }
        if (queue.requests().try_claim()) [[likely]] {
            if (tx.cq_room().try_charge_above_reserve()) [[likely]] {
                return true;
            }
            queue.requests().undo_claim();
        }
        if constexpr (spends_credit) {
            credits_.undo_spending();
        }
        return false;
    }

    // For everything else.

    bool has_queue() const noexcept { return queue_ != nullptr; }
    bool has_credit() const noexcept { return credits_.has_any(); }
    // What keeps a request from being posted now, with `reserve` slots left free.
    obstacle obstacle_to_posting(unsigned reserve = send_queue::reserve) const noexcept {
        reliable_iface& home = ep_.owner();
        return ep_.state().has(gate::unconnected | gate::peer_gone) ? obstacle::connection
               : queue_->requests().room() <= reserve               ? obstacle::send_queue
               : !home.tx().has_cq_room_for(*queue_)                ? obstacle::completion_queue
               : !home.turns().lets_newcomers_send()                ? obstacle::turn
                                                                    : obstacle::none;
    }
    // While the endpoint has an eager ring, each send is marked as following what was written
    // there.
    void mark_sends(bool has_ring) noexcept {
        constexpr be32 mark = immediate::of_kind(immediate::behind_ring);
        route_.immediate = (route_.immediate & be32(~mark.host())) | (has_ring ? mark : be32(0));
    }

    // The peer's order counter for this endpoint: see iface/reliable/atomic_server.h.
    uint32_t counter_id() const noexcept { return counter_id_; }
    engine::remote_buffer counter() const noexcept { return counter_; }
    // The word behind it, which means nothing. Probes write there.
    engine::remote_buffer scratch() const noexcept {
        return {counter_.address + sizeof(uint32_t), counter_.key};
    }
    uint32_t peer_qpn() const noexcept { return peer_qpn_; } // for error messages

    // Whether an operation has lacked a credit or a connection since the last watch.
    bool was_refused() const noexcept { return was_refused_; }
    bool is_blocked() const noexcept {
        return was_refused_ || (!ep_.state().pending().empty() && !has_credit());
    }
    void forget_refusal() noexcept { was_refused_ = false; }

protected:
    explicit qp_path(connected_ep& ep) noexcept : ep_(ep) {}
    ~qp_path() = default;

    // A full queue needs no probe: its own requests fail if the peer is dead.
    bool has_room_for_probe() const noexcept {
        return ep_.is_live() && obstacle_to_posting(0) <= obstacle::turn;
    }

    credit_balance credits_;
    Queue* queue_ = nullptr;
    engine::request_route route_; // of a send
    connected_ep& ep_;
    bool fences_next_ = false;
    bool was_refused_ = false;
    uint32_t peer_qpn_ = 0;
    uint32_t counter_id_ = 0;
    engine::remote_buffer counter_{};
};

// A send of the transport's own, for the peer's endpoint or session.
inline engine::saved_request control_send(engine::request_route route,
                                          control::kind kind) noexcept {
    engine::saved_request request;
    request.route = route.with(control::immediate_of(kind));
    request.shape = request.writer().copy_fixed<engine::transfer::send>(std::monostate());
    return request;
}

} // namespace mlx4
