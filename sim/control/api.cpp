// SPDX-License-Identifier: BSD-3-Clause
// The functions of mlx4sim.h, but for mlx4sim_set_node().
#define MLX4SIM_API __attribute__((visibility("default")))
#include "sim/mlx4sim.h"

#include "sim/control/requests.h"
#include "sim/control/signals.h"

using namespace mlx4sim;

namespace {

using call = control_request::kind;

int result_of(const text& error) {
    if (!error.empty()) {
        os::complain(error);
    }
    return error.empty() ? 0 : -1;
}

} // namespace

int mlx4sim_step() {
    return submit({.what = call::step}).value > 0 ? 1 : 0;
}

void mlx4sim_hold() {
    submit({.what = call::hold});
}

void mlx4sim_resume() {
    submit({.what = call::resume});
}

void mlx4sim_advance(uint64_t nanoseconds) {
    submit({.what = call::advance, .value = nanoseconds});
}

void mlx4sim_seed(uint64_t seed) {
    submit({.what = call::seed, .value = seed});
}

void mlx4sim_jitter(int on) {
    submit({.what = call::jitter, .value = on != 0 ? 1U : 0U});
}

int mlx4sim_set(const char* assignment) {
    return result_of(submit({.what = call::set, .words = text("%s", assignment)}).message);
}

int mlx4sim_inject(const char* action) {
    const control_reply reply = submit({.what = call::inject, .words = text("%s", action)});
    return result_of(reply.signal.pid != 0 ? deliver(reply.signal) : reply.message);
}

int64_t mlx4sim_counter(const char* name, int node) {
    return submit({.what = call::node_counter, .node = node, .words = text("%s", name)}).value;
}

int64_t mlx4sim_port_counter(const char* name, int node, int adapter, int port) {
    return submit({.what = call::port_counter,
                   .node = node,
                   .adapter = adapter,
                   .port = port,
                   .words = text("%s", name)})
        .value;
}

int mlx4sim_take_violations(char* report, size_t size) {
    const control_reply reply = submit({.what = call::take_violations});
    if (report != nullptr) {
        snprintf(report, size, "%s", reply.value > 0 ? reply.message.c_str() : "");
    }
    return static_cast<int>(std::max<int64_t>(reply.value, 0));
}
