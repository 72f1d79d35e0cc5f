// SPDX-License-Identifier: BSD-3-Clause
// The functions of mlx4sim.h.
#define MLX4SIM_API __attribute__((visibility("default")))
#include "sim/mlx4sim.h"

#include "sim/control/inject.h"
#include "sim/control/tick.h"
#include "sim/fabric/network.h"
#include "sim/fabric/os.h"
#include "sim/preload/placement.h"

#include <utility>

using namespace mlx4sim;

namespace {

// Outside a run there is no fabric, and the result is `otherwise`.
template <class T>
T with_fabric(T otherwise, auto&& action) {
    if (!attach_fabric()) {
        return otherwise;
    }
    const fabric_lock lock;
    return action(shared());
}

void with_fabric(auto&& action) {
    with_fabric(0, [&](fabric& all) {
        action(all);
        return 0;
    });
}

int result_of(const text& error) {
    if (!error.empty()) {
        os::complain(error);
    }
    return error.empty() ? 0 : -1;
}

const text& not_in_a_run() {
    static const text error("this program is not running under 'mlx4sim run'");
    return error;
}

int64_t value_of(const counters& set, std::string_view name, size_t known = counter_count) {
    const auto index = static_cast<size_t>(std::ranges::find(counter_names, name) - counter_names);
    return index < known ? set.values[index] : -1;
}

bool in_range(int value, unsigned end) {
    return value >= 0 && static_cast<unsigned>(value) < end;
}

} // namespace

int mlx4sim_step() {
    return with_fabric(0, [](fabric& all) {
        all.held = all.stepped;
        return tick() ? 1 : 0;
    });
}

void mlx4sim_resume() {
    with_fabric([](fabric& all) {
        all.held = false;
        all.clock_offset = all.now - os::monotonic_ns();
    });
}

void mlx4sim_advance(uint64_t nanoseconds) {
    with_fabric([&](fabric& all) {
        all.now += nanoseconds;
        all.clock_offset += nanoseconds;
    });
}

void mlx4sim_seed(uint64_t seed) {
    with_fabric([&](fabric& all) { all.choices = all.junk = {seed}; });
}

void mlx4sim_jitter(int on) {
    with_fabric([&](fabric& all) { all.jitter = on != 0; });
}

void mlx4sim_set_node(int node) {
    choose_node(node);
}

int mlx4sim_set(const char* assignment) {
    return result_of(
        with_fabric(not_in_a_run(), [&](fabric&) { return apply_setting(assignment); }));
}

int mlx4sim_inject(const char* action) {
    const node* own = current_node();
    return result_of(attach_fabric()
                         ? inject(action, own != nullptr ? static_cast<int>(own->id) : 0)
                         : not_in_a_run());
}

int64_t mlx4sim_counter(const char* name, int node) {
    if (node != MLX4SIM_ALL && !in_range(node, max_nodes)) {
        return -1;
    }
    return with_fabric(int64_t{-1}, [&](fabric& all) {
        return value_of(node == MLX4SIM_ALL ? all.counted : all.nodes[node].counted, name);
    });
}

int64_t mlx4sim_port_counter(const char* name, int node, int adapter, int port) {
    if (!in_range(node, max_nodes) || !in_range(adapter, max_adapters) ||
        (port != MLX4SIM_ALL && !in_range(port - 1, ports_per_adapter))) {
        return -1;
    }
    return with_fabric(int64_t{-1}, [&](fabric& all) {
        const auto& card = adapter_of(all.nodes[node], static_cast<unsigned>(adapter));
        return port == MLX4SIM_ALL
                   ? value_of(card.counted, name)
                   : value_of(card.ports[port - 1].counted, name, port_counter_count);
    });
}

int mlx4sim_take_violations(char* report, size_t size) {
    return with_fabric(0, [&](fabric& all) {
        if (report != nullptr) {
            snprintf(report, size, "%s",
                     all.open_violations != 0 ? all.first_violation.c_str() : "");
        }
        return static_cast<int>(std::exchange(all.open_violations, 0));
    });
}
