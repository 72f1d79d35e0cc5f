// SPDX-License-Identifier: BSD-3-Clause
// Connects the card and the API of mlx4sim.h to the stand-in kernel.
#define MLX4SIM_API __attribute__((visibility("default")))
#include "sim/mlx4sim.h"

#include "sim/control/requests.h"
#include "sim/kernel/process_bus.h"
#include "sim/kernel/stand_in.h"
#include "sim/preload/placement.h"

namespace mlx4sim {
namespace {

// Another library's constructor may call a hook before ours have run.
constinit process_bus processes_of_the_run;

} // namespace

constinit bus* host_bus = &processes_of_the_run;

control_reply submit(const control_request& asked) {
    if (!attach_fabric()) {
        return {.value = -1, .message = text("this program is not running under 'mlx4sim run'")};
    }
    stand_in front;
    if (asked.what != control_request::kind::inject) {
        return serve(front, asked);
    }
    const node* own = current_node();
    control_request placed = asked;
    placed.node = own != nullptr ? static_cast<int>(own->id) : 0;
    return serve(front, placed);
}

} // namespace mlx4sim

void mlx4sim_set_node(int node) {
    mlx4sim::choose_node(node);
}
