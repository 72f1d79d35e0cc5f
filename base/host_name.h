// SPDX-License-Identifier: BSD-3-Clause
// The name by which an administrator knows this node.
#pragma once

#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <string>

namespace mlx4 {

// Slurm's name for the node, which is the one that its commands take, or else the host name.
inline std::string host_name() {
    if (const char* node = std::getenv("SLURMD_NODENAME"); node != nullptr && *node != '\0') {
        return node;
    }
    char name[HOST_NAME_MAX + 1] = {};
    gethostname(name, HOST_NAME_MAX);
    return name;
}

} // namespace mlx4
