// SPDX-License-Identifier: BSD-3-Clause
// Runs a QP's send WQEs: issues them in order, retries them and completes them.
#pragma once

#include "sim/fabric/fabric.h"

namespace mlx4sim {

// Does all that the send queue can do now, and asks to be woken for the rest.
void run_send_queue(qp& queue);

// Forgets every fetched WQE without a completion, and returns to the ring's start.
void reset_send_queue(qp& queue);

} // namespace mlx4sim
