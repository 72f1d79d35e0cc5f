// SPDX-License-Identifier: BSD-3-Clause
// The timing model: predicts what a request would cost a real adapter, and only counts that.
#pragma once

#include "sim/card/wqe.h"

namespace mlx4sim {

// The point on the critical path at which a request that is posted to this QP now begins.
double path_time_of(const qp& queue);

// For a QP that is being destroyed.
void evict_from_caches(const qp& queue);

// Adds a request that has just run to the counters of the adapters that it passed through.
void price_request(qp& queue, const work& item, const request& asked);

} // namespace mlx4sim
