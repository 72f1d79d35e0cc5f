// SPDX-License-Identifier: BSD-3-Clause
// What the endpoints of all three transports have in common: a life cycle, a queue of pending
// requests, and the gate that follows from both.
//
// Failure, cancellation and destruction each close the gate at once. Progress then waits until the
// adapter is done with the endpoint's requests, calls every completion, and reports a failure,
// once.
#pragma once

#include "ep/gate.h"
#include "ep/pending_queue.h"
#include "iface/failure.h"

#include <optional>

namespace mlx4 {

class interface;

class ep_state {
public:
    enum class phase : uint8_t {
        open,
        invalidated, // fails in the next progress
        failing,     // draining; the error handler has not run yet
        canceling,   // draining; there will be no report
        closed,
        destroyed, // draining; progress then deletes it
    };

    MLX4_INLINE mlx4::gate& gate() noexcept { return gate_; }
    MLX4_INLINE bool is_open() const noexcept { return gate_.is_open(); }
    bool has(uint8_t reasons) const noexcept { return gate_.has(reasons); }

    // UCS_OK unless the endpoint has ended, or an operation would overtake a pending request. Until
    // the error handler has run the caller is told to wait: UCP would retry an error at once.
    ucs_status_t admit() const noexcept {
        if (has_ended()) [[unlikely]] {
            return phase_ == phase::failing ? UCS_ERR_NO_RESOURCE : cause_.status();
        }
        return pending_.empty() || is_dispatching_ ? UCS_OK : UCS_ERR_NO_RESOURCE;
    }

    phase current() const noexcept { return phase_; }
    bool has_ended() const noexcept { return phase_ >= phase::failing; }
    // Why it has ended, or else why its peer is gone.
    const failure& cause() const noexcept { return cause_; }

    // `cause` becomes a failure when the user next needs the peer. An earlier one stays.
    void lose_peer(const uct_ep_t& ep, const failure& cause) noexcept;
    // Goes to the phase `next`, unless it is past that. The first end decides the cause.
    void advance(const uct_ep_t& ep, phase next, const failure& cause = {}) noexcept;

    const pending_queue& pending() const noexcept { return pending_; }
    void add_pending(uct_pending_req_t& request, unsigned flags) noexcept;
    void purge_pending(uct_pending_purge_callback_t callback, void* arg) noexcept;
    // For an endpoint that is destroyed, whose user should have purged them.
    void discard_pending(const char* iface_name) noexcept;
    // Calls the oldest pending request. Returns whether that has sent anything.
    bool dispatch_pending() noexcept;

    // UCP cannot take back an atomic that waits when its endpoint fails: one that fetches never
    // completes, and UCP 1.13 aborts for any other. It does know how to fail one that was sent. So
    // a failing endpoint takes UCP's atomics, which are lost with the peer, and refuses the rest.
    bool loses_atomics_of(const interface& iface) const noexcept;
    // What am_bcopy returns for such an atomic if UCP sends it as a message, and else nothing.
    std::optional<ssize_t> lose_software_atomic(const interface& iface, uint8_t id) const noexcept;
    // Before the failure is reported, this takes the atomics from among the pending requests.
    void lose_pending_atomics(const interface& iface) noexcept;

private:
    mlx4::gate gate_;
    phase phase_ = phase::open;
    bool is_dispatching_ = false; // the oldest pending request, which may pass the others
    failure cause_;
    pending_queue pending_;
};

} // namespace mlx4
