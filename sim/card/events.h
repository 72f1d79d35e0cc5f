// SPDX-License-Identifier: BSD-3-Clause
// The card's interrupts. The kernel half implements these.
#pragma once

#include "sim/fabric/fabric.h"

namespace mlx4sim {

void raise_event(qp& queue, ibv_event_type type);
void raise_event(cq& queue, ibv_event_type type);
void raise_event(srq& queue, ibv_event_type type);
void raise_event(adapter& card, unsigned port_number, ibv_event_type type);
void raise_completion_event(cq& queue);

} // namespace mlx4sim
