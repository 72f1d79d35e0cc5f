// SPDX-License-Identifier: BSD-3-Clause
// Which node the calling thread is on.
#include "sim/preload/placement.h"

#include "sim/kernel/sysfs.h"

namespace mlx4sim {
namespace {

std::atomic<int> chosen_node = -1;
thread_local node* visited_node = nullptr;

} // namespace

node* current_node() {
    if (visited_node != nullptr || !attach_fabric()) {
        return visited_node;
    }
    const int id = chosen_node >= 0 ? chosen_node.load() : node_from_environment();
    if (id < 0 || id >= static_cast<int>(max_nodes)) {
        return nullptr;
    }
    const fabric_lock lock;
    return &booted_node(static_cast<unsigned>(id));
}

void choose_node(int id) {
    chosen_node = id;
}

on_node_of::on_node_of(const context* ctx) : before_(visited_node) {
    if (ctx != nullptr) {
        visited_node = ctx->card->host;
    }
}

on_node_of::~on_node_of() {
    visited_node = before_;
}

} // namespace mlx4sim
