// SPDX-License-Identifier: BSD-3-Clause
// Where libmlx4 has put the work queues of a QP.
#pragma once

#include "engine/native/wqe.h"
#include "engine/qp.h"

#include <infiniband/mlx4dv.h>

namespace mlx4::engine {

// Slots that stay unused beyond the head, because the adapter prefetches them.
constexpr unsigned headroom_for(unsigned stride) noexcept {
    return prefetch_bytes / stride + 1;
}

// Throws.
mlx4dv_qp layout_of(ibv_qp* qp);

} // namespace mlx4::engine
