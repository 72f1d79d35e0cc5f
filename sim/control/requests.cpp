// SPDX-License-Identifier: BSD-3-Clause
// Serves the calls of mlx4sim.h.
#include "sim/control/requests.h"

#include "sim/control/inject.h"
#include "sim/fabric/network.h"
#include "sim/fabric/os.h"
#include "sim/mlx4sim.h"

namespace mlx4sim {
namespace {

int64_t value_of(const counters& set, std::string_view name, size_t known = counter_count) {
    const auto index = static_cast<size_t>(std::ranges::find(counter_names, name) - counter_names);
    return index < known ? set.values[index] : -1;
}

bool in_range(int value, unsigned end) {
    return value >= 0 && static_cast<unsigned>(value) < end;
}

int64_t read_node_counter(const control_request& asked) {
    if (asked.node == MLX4SIM_ALL) {
        return value_of(shared().counted, asked.words.c_str());
    }
    return in_range(asked.node, max_nodes)
               ? value_of(shared().nodes[asked.node].counted, asked.words.c_str())
               : -1;
}

int64_t read_port_counter(const control_request& asked) {
    if (!in_range(asked.node, max_nodes) || !in_range(asked.adapter, max_adapters) ||
        (asked.port != MLX4SIM_ALL && !in_range(asked.port - 1, ports_per_adapter))) {
        return -1;
    }
    const adapter& card =
        adapter_of(shared().nodes[asked.node], static_cast<unsigned>(asked.adapter));
    return asked.port == MLX4SIM_ALL ? value_of(card.counted, asked.words.c_str())
                                     : value_of(card.ports[asked.port - 1].counted,
                                                asked.words.c_str(), port_counter_count);
}

} // namespace

control_reply serve(front_end& front, const control_request& asked) {
    using enum control_request::kind;
    const fabric_lock lock;
    fabric& all = shared();
    control_reply reply;
    switch (asked.what) {
    case step: {
        const uint64_t before = all.progress;
        all.held = all.held || all.stepped;
        front.tick();
        reply.value = all.progress != before ? 1 : 0;
        break;
    }
    case hold:
        all.held = true;
        break;
    case resume:
        all.held = false;
        all.clock_offset = all.now - os::monotonic_ns();
        break;
    case advance:
        all.now += asked.value;
        all.clock_offset += asked.value;
        all.path.lull();
        break;
    case seed:
        all.choices = all.junk = {asked.value};
        break;
    case jitter:
        all.jitter = asked.value != 0;
        break;
    case set:
        reply.message = front.change_setting(asked.words.c_str());
        break;
    case inject:
        reply.message = inject_fault(front, asked.words.c_str(), asked.node, reply.signal);
        break;
    case node_counter:
        reply.value = read_node_counter(asked);
        break;
    case port_counter:
        reply.value = read_port_counter(asked);
        break;
    case take_violations:
        reply.value = static_cast<int64_t>(std::exchange(all.open_violations, 0));
        reply.message = reply.value != 0 ? all.first_violation : text();
        break;
    }
    return reply;
}

} // namespace mlx4sim
