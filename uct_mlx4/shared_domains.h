// SPDX-License-Identifier: BSD-3-Clause
// Puts our transports on the memory domains of UCX's "ib" component, as rc_mlx5 is.
//
// With domains of our own, UCP would see each port as two devices. It would register every buffer
// twice, and the two ends of a connection could pair the devices differently.
#pragma once

#include "abi/ucx.h"

#include <string>
#include <vector>

namespace mlx4 {

// How many our component has.
inline constexpr size_t transport_count = 3;

// The adapters whose domains we take over or open. Throws.
std::vector<std::string> mlx4_adapters();

// Returns the "ib" component, which from now on offers the transports of `ours`. Returns null if
// UCX has not loaded it, and may then be called again.
uct_component_h share_stock_domains(uct_component_h ours) noexcept;

} // namespace mlx4
