// SPDX-License-Identifier: BSD-3-Clause
// The card's bus under the stand-in kernel: DMA reaches processes, and events their channels.
#pragma once

#include "sim/card/bus.h"

namespace mlx4sim {

class process_bus final : public bus {
public:
    size_t transfer(direction way, address_space& memory, void* data,
                    std::span<const extent> parts) override;
    void raise_event(qp& queue, ibv_event_type type) override;
    void raise_event(cq& queue, ibv_event_type type) override;
    void raise_event(srq& queue, ibv_event_type type) override;
    void raise_event(adapter& card, unsigned port_number, ibv_event_type type) override;
    void raise_completion_event(cq& queue) override;
    bool is_stopped(const address_space& memory) override;
    text user_of(const uar& page) override;
};

} // namespace mlx4sim
