// SPDX-License-Identifier: BSD-3-Clause
// Which node the calling thread is on.
#pragma once

#include "sim/kernel/objects.h"

namespace mlx4sim {

// The node whose devices this thread sees, booted; null outside a run or on no valid node.
node* current_node();

// For the whole process. Negative: as the environment says.
void choose_node(int id);

// Puts this thread on a context's node for a while. Null changes nothing.
class on_node_of {
public:
    explicit on_node_of(const context* ctx);
    ~on_node_of();
    on_node_of(const on_node_of&) = delete;
    on_node_of& operator=(const on_node_of&) = delete;

private:
    node* before_;
};

} // namespace mlx4sim
