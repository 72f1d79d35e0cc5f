// SPDX-License-Identifier: BSD-3-Clause
// Takes WQEs from a send ring, and checks how software keeps that ring.
#pragma once

#include "sim/card/wqe.h"

#include <optional>

namespace mlx4sim {

// Reads the WQE that starts at a block. False if software still owns it.
bool read_wqe(const qp& queue, uint32_t index, wqe& out);

// Takes every WQE that software has handed over; after a BlueFlame copy, only up to that one.
void fetch_wqes(qp& queue, std::optional<uint32_t> pushed_index = std::nullopt);

// Makes a WQE the adapter's, as the newest of its queue. Null, after a violation, if there is no
// room.
work* adopt_wqe(qp& queue, const wqe& taken, bool pushed);

// Reads a WQE that the adapter owns once more. False, after a violation, if it has changed.
bool reread_wqe(const qp& queue, const work& item, wqe& out);

// Whether the block after the last fetched one has been handed over.
bool has_unfetched_wqe(const qp& queue);

// The same, given that block's first word.
inline bool is_handed_over(const qp& queue, uint32_t first_word) {
    return (first_word >> 31U != 0) == queue.send_ring.odd_lap(queue.sq.fetched);
}

// Reports a broken rule together with the decoded WQE.
void wqe_violation(const qp& queue, const wqe& culprit, const char* rule, const text& details);

} // namespace mlx4sim
