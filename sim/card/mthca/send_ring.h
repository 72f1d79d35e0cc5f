// SPDX-License-Identifier: BSD-3-Clause
// Follows InfiniHost's chains of send WQEs, and puts each into the form that the requester runs.
#pragma once

#include "sim/card/completion.h"
#include "sim/card/mthca/link.h"

#include <optional>

namespace mlx4sim::mthca {

// What the header of the previous WQE says about this one.
link link_to(const qp& queue, uint32_t index);

// Reads a WQE as a ConnectX would have it. False if the link leads to none, or the memory is gone.
bool read_wqe(const qp& queue, uint32_t index, const link& to, wqe& out);
// The same for a WQE that the adapter owns, whose link software may have overwritten by now.
bool reread_wqe(const qp& queue, const work& item, wqe& out);

// Takes the WQEs of one doorbell. Tavor's gives no `number`: its batch ends where the chain does.
void fetch_batch(qp& queue, const link& first, std::optional<uint32_t> number);

// Whether software has posted a WQE that no doorbell has announced.
bool has_unfetched_wqe(const qp& queue);

// Whether the QP is an InfiniHost's, and the request one that only a ConnectX can run.
bool refuses(const qp& queue, const work& item);

// Adds what an InfiniHost's error CQE says about a failed send beyond its syndrome.
void explain_failure(const qp& queue, const work& item, syndrome why, cqe& entry);

} // namespace mlx4sim::mthca
