// SPDX-License-Identifier: BSD-3-Clause
// The component "mlx4": its memory domains and its three transports.
#pragma once

namespace mlx4 {

// Makes them known to libuct. Call it once.
void register_component() noexcept;

} // namespace mlx4
