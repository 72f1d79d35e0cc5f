// SPDX-License-Identifier: BSD-3-Clause
// The XRC target QPs that an interface holds open for its senders.
#pragma once

#include "iface/reliable/reliable_iface.h"
#include "iface/xrc/domain.h"

#include <list>

namespace mlx4 {

class xrc_targets {
public:
    // A handle, in a node that can be moved to the draining ones without allocating.
    struct held_qp {
        engine::qp_ptr qp;
        unsigned ticks_left = drain_ticks;
    };
    using handle = std::list<held_qp>;

    static constexpr unsigned drain_ticks = 2;

    xrc_targets(reliable_iface& iface, xrc_domain& domain) noexcept
        : iface_(iface), domain_(domain) {}

    // Creates the target or opens it again, as the request says. Empty if it is gone. Throws.
    handle open(lock_proof, const control::open& request);
    // For a target whose sender's QP is dead. One that is destroyed in the middle of a message
    // takes that buffer with it, so it is moved to ERR, which returns the buffer, and closed later.
    void drain(lock_proof, handle target) noexcept;
    void tick(lock_proof) noexcept;

private:
    reliable_iface& iface_;
    xrc_domain& domain_;
    handle draining_;
};

} // namespace mlx4
