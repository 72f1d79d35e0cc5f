// SPDX-License-Identifier: BSD-3-Clause
// Which attributes each transition of each kind of QP takes.
#pragma once

#include <cstdint>
#include <infiniband/verbs.h>

namespace mlx4sim {

// False if the transition does not exist, or the mask lacks an attribute or has a foreign one.
bool transition_is_valid(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, uint32_t mask);

} // namespace mlx4sim
