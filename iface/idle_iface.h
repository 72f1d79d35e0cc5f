// SPDX-License-Identifier: BSD-3-Clause
// An interface with no capabilities, for a port that we leave to stock's transports. UCP gives up
// a whole worker if one interface fails to open, but it passes over one like this.
#pragma once

#include "iface/interface.h"

namespace mlx4 {

// Throws.
uct_iface_h open_idle_iface(const iface_request& request, const abi::iface_config& config);

} // namespace mlx4
