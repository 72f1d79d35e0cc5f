// SPDX-License-Identifier: BSD-3-Clause
// Writes InfiniHost's CQEs, which software hands back one by one.
#pragma once

#include "sim/fabric/fabric.h"

namespace mlx4sim::mthca {

// What a CQE is to say.
struct completion {
    const uint8_t* connectx; // the same CQE, in a ConnectX's layout
    uint32_t wqe_index;      // in full
    uint32_t doorbells;      // that an error CQE covers beyond its own
};

void produce(cq& queue, const qp& origin, const completion& news);

// Goes on in another ring. Software moves the unread CQEs there, and needs no marker.
void switch_cq_ring(cq& queue, const ring& replacement);

} // namespace mlx4sim::mthca
