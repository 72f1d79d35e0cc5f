// SPDX-License-Identifier: BSD-3-Clause
// Finds the owner of a CQE. Like request_poster, it is no part of the module.
#pragma once

#include "engine/native/cqe.h"
#include "engine/owner_table.h"

namespace mlx4::engine {

// The owners of all that completes on one CQ. An XRC receive belongs to its SRQ, since the target
// QP that its CQE names is nobody's.
template <typename Owner>
struct completion_routes {
    owner_table<Owner> qps;
    owner_table<Owner> xrc_srqs;

    // Null for an unknown queue; report that with describe().
    Owner* owner_of(const cqe& entry) const noexcept {
        return entry.is_xrc_receive() ? xrc_srqs.find(entry.srqn()) : qps.find(entry.qpn());
    }
};

} // namespace mlx4::engine
