// SPDX-License-Identifier: BSD-3-Clause
// Puts our transports on the memory domains of UCX's "ib" component, as rc_mlx5 is.
//
// With domains of our own, UCP would see each port as two devices. It would register every buffer
// twice, and the two ends of a connection could pair the devices differently.
#pragma once

#include "abi/ucx.h"

#include <memory>

namespace mlx4 {

// How many transports our component has.
inline constexpr size_t transport_count = 3;

using config_ptr = std::unique_ptr<uct_md_config_t, decltype(&uct_config_release)>;

// The settings of a component's memory domains. Null if one is invalid, which UCX logs.
config_ptr read_md_config(uct_component_h component);

// Returns the "ib" component, which from now on offers the transports of `ours`. Returns null if
// UCX has not loaded it, and may then be called again.
uct_component_h share_stock_domains(uct_component_h ours) noexcept;

} // namespace mlx4
