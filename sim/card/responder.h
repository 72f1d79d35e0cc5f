// SPDX-License-Identifier: BSD-3-Clause
// What the far end of a connection does with a request.
#pragma once

#include "sim/card/dma.h"
#include "sim/card/wqe.h"

namespace mlx4sim {

enum class reply : uint8_t {
    ack,
    silence,
    unfinished, // a piece of an RDMA write has landed, and more is to come
    not_ready,
    invalid_request,
    access_error,
    operation_error,
    bad_response,
};

// The QP that a connected QP's packets reach at this moment, whatever its state; or null.
qp* peer_of(qp& requester);

// Delivers a request; `local` is its payload, or the place for an atomic's result. A read is only
// accepted here, and an atomic is left open.
reply respond(qp& requester, work& item, const request& asked, const scatter_list& local);

// Fetches the data of an accepted read.
reply answer_read(qp& requester, const request& asked, const scatter_list& local);

// Writes back the word of the adapter's open atomic, if it has one.
void close_atomic(adapter& card);

} // namespace mlx4sim
