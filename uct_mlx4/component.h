// SPDX-License-Identifier: BSD-3-Clause
// The component "mlx4": its memory domains and its three transports.
#pragma once

#include <set>
#include <string>

namespace mlx4 {

// Registers the component and its transports with libuct. Call it once.
void register_component() noexcept;

// Moves the transports to the memory domains of UCX's "ib" component, if UCX has loaded that. It
// also happens when UCX first asks for our adapters.
void join_stock_component() noexcept;

// The names of the transports that have a port on this node's mlx4 adapters.
std::set<std::string> available_transports();

} // namespace mlx4
