// SPDX-License-Identifier: BSD-3-Clause
// The component "mlx4": its memory domains and its three transports.
#pragma once

#include <set>
#include <string>

namespace mlx4 {

// Makes them known to libuct. Call it once.
void register_component() noexcept;

// The names of our transports that have a port on this node.
std::set<std::string> available_transports();

} // namespace mlx4
