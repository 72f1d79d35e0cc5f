// SPDX-License-Identifier: BSD-3-Clause
// The unconnected services: UD with multicast, and raw Ethernet.
#pragma once

#include "sim/card/completion.h"
#include "sim/card/dma.h"
#include "sim/card/wqe.h"

namespace mlx4sim {

syndrome send_datagram(qp& from, const request& asked, const scatter_list& payload);
syndrome send_frame(qp& from, const request& asked, const scatter_list& payload);

// Delivers the reordered datagrams that nothing has overtaken in time.
void deliver_delayed_datagrams();

} // namespace mlx4sim
