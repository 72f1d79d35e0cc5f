// SPDX-License-Identifier: BSD-3-Clause
// Shows a test the plug-in's QPs: the linker's --wrap sends their changes of state through here.
#pragma once

#include "engine/native/wqe.h"

#include <infiniband/verbs.h>

#include <functional>
#include <vector>

namespace uct_test::qp_watch {

// The QP of that type that last went to RTS, and still exists.
ibv_qp* newest(ibv_qp_type type);

// The state in which each XRC target QP was destroyed, since the last call.
std::vector<ibv_qp_state> take_ends_of_targets();

// Has `act` called just before each arming of an SRQ's limit, in whichever thread arms it.
void before_arming_limits(std::function<void()> act);

// Moves the newest entry of a CQ in its first lap ahead of the `distance` unread ones before it.
void let_newest_cqe_overtake(ibv_cq* cq, unsigned distance);

// A copy of one slot of a send ring.
struct slot : std::vector<uint8_t> {
    using vector::vector;

    const mlx4::engine::ctrl_seg& control() const {
        return *reinterpret_cast<const mlx4::engine::ctrl_seg*>(data());
    }
};

std::vector<slot> send_queue_of(ibv_qp* qp);

} // namespace uct_test::qp_watch
