// SPDX-License-Identifier: BSD-3-Clause
// Keeps an endpoint's operations in the order that one RC QP would give them. It is the only owner
// of the endpoint's fences, and outlives a change of queue.
//
// On the QP all is in order, except that a request may overtake a read or an atomic unless it has
// the fence bit. 32-bit atomics take another path, to the peer's CPU, so each change between the
// two paths waits until the earlier one has drained.
#pragma once

#include "ep/reliable/gate.h"
#include "iface/reliable/send_queue.h"

namespace mlx4 {

class order {
public:
    // What a refused operation has to wait for.
    enum class wait : uint8_t { nothing, queue };

    explicit order(gate& owner) noexcept : gate_(owner) {}

    // The user's fence. `queue` may be null.
    void fence(const endpoint& ep, send_queue* queue) noexcept {
        if (queue != nullptr && queue->may_have_unfenced_fetch(ep)) {
            gate_.set(gate::fence_due, true);
        }
    }
    // Around each WQE that is replayed. Which of them had a fence behind it was the old queue's
    // knowledge, so each gets one, and so does the first new WQE.
    void fence_replay() noexcept { gate_.set(gate::fence_due, true); }
    // For each WQE of the endpoint's that is in no run.
    void apply_fence(engine::ctrl_seg& ctrl) noexcept {
        if (gate_.has(gate::fence_due)) {
            ctrl.qpn_size = ctrl.qpn_size | be32(engine::ctrl_seg::fence);
            gate_.set(gate::fence_due, false);
        }
    }

    // From the QP to the CPU.
    bool lets_cpu_atomic_go(bool queue_is_busy) noexcept {
        waits_for_ = queue_is_busy ? wait::queue : wait::nothing;
        return !queue_is_busy;
    }
    // And back.
    void on_cpu_atomics(bool are_outstanding) noexcept {
        gate_.set(gate::behind_cpu_atomics, are_outstanding);
    }

    void on_drained(wait path) noexcept {
        waits_for_ = waits_for_ == path ? wait::nothing : waits_for_;
    }
    wait waits_for() const noexcept { return waits_for_; }

private:
    gate& gate_;
    wait waits_for_ = wait::nothing;
};

} // namespace mlx4
