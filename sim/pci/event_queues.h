// SPDX-License-Identifier: BSD-3-Clause
// Event queues: how the driver hears of completions, errors and finished commands.
#pragma once

#include "sim/pci/config_space.h"
#include "sim/pci/host_memory.h"

namespace mlx4sim {

enum class event_type : uint8_t {
    completion = 0x00,
    established = 0x02,
    sq_drained = 0x03,
    cq_error = 0x04,
    qp_fatal = 0x05,
    port_change = 0x09,
    command = 0x0a,
    invalid_request = 0x10,
    access_error = 0x11,
    srq_error = 0x12,
    last_wqe = 0x13,
    srq_limit = 0x14,
    port_management = 0x1d,
};

struct event {
    event_type type;
    uint8_t subtype = 0;
    uint8_t data[24] = {};
};

class event_queues {
public:
    static constexpr uint32_t entry_size = 32;

    event_queues(const host_memory& memory, config_space& config)
        : memory_(memory), config_(config) {}

    // These two return false if the number is taken, or is not.
    bool create(uint32_t number, const ring& buffer, unsigned vector);
    bool destroy(uint32_t number) { return queues_.erase(number) != 0; }
    void destroy_all() { queues_.clear(); }

    // Chooses the types, one bit each, that go to a queue. Completions go to their CQ's.
    bool subscribe(uint32_t number, uint64_t types, bool wanted);

    void post(const event& news);
    void post_to(uint32_t number, const event& news);

    // `value` is the consumer index, and a request for the next interrupt.
    void ring_doorbell(uint32_t number, uint32_t value);

private:
    struct queue {
        ring buffer;
        unsigned vector;
        uint64_t types = 0;
        uint32_t produced = 0;
        bool armed = true;
    };

    void fire_if_armed(queue& target);

    const host_memory& memory_;
    config_space& config_;
    std::map<uint32_t, queue> queues_;
};

} // namespace mlx4sim
