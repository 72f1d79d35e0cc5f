// SPDX-License-Identifier: BSD-3-Clause
// The links between InfiniHost's receive WQEs, and Tavor's count of them.
#pragma once

#include "sim/card/completion.h"
#include "sim/card/mthca/link.h"

namespace mlx4sim::mthca {

// Tavor's receive doorbell has announced `number` more WQEs.
void announce_receives(qp& queue, const link& first, uint32_t number);
void announce_receives(srq& list, const link& first, uint32_t number);

// Takes the oldest WQE from a QP's own ring, and names it in its CQE.
void consume_receive(qp& queue, const uint8_t* header, cqe& entry);

// The index of the WQE that follows this one in an SRQ's list; past the end if its link is bad.
uint16_t successor(const srq& list, const uint8_t* header);

} // namespace mlx4sim::mthca
