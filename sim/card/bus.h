// SPDX-License-Identifier: BSD-3-Clause
// All that the card knows of its host: memory to read and write, and somewhere to send events.
#pragma once

#include "sim/fabric/fabric.h"

#include <span>

namespace mlx4sim {

enum class direction : uint8_t { read, write };

struct extent {
    uint64_t address;
    uint64_t length;
};

// Each front end implements this. The card calls it with the fabric's lock held.
class bus {
public:
    // Moves bytes between `data` and at most two extents, the first extent first. Returns the bytes
    // moved, which fall short at a page that is not there. May find that `memory` is gone.
    virtual size_t transfer(direction way, address_space& memory, void* data,
                            std::span<const extent> parts) = 0;

    virtual void raise_event(qp& queue, ibv_event_type type) = 0;
    virtual void raise_event(cq& queue, ibv_event_type type) = 0;
    virtual void raise_event(srq& queue, ibv_event_type type) = 0;
    // `port_number` is 0 for an event of the whole adapter.
    virtual void raise_event(adapter& card, unsigned port_number, ibv_event_type type) = 0;
    virtual void raise_completion_event(cq& queue) = 0;

    // For the rules: whether the software that writes this memory is stopped, and so cannot ring;
    // and how a report names the user of a doorbell page.
    virtual bool is_stopped(const address_space& memory) = 0;
    virtual text user_of(const uar& page) = 0;

protected:
    ~bus() = default;
};

// The program that contains the card defines this, and points it at its front end.
extern bus* host_bus;

} // namespace mlx4sim
