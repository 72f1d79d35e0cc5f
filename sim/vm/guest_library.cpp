// SPDX-License-Identifier: BSD-3-Clause
// libmlx4sim-guest.so, which gives a guest's programs the API of mlx4sim.h, and hooks nothing.
#include "sim/vm/guest_link.h"

namespace mlx4sim {

control_reply submit(const control_request& asked) {
    return submit_to_host(asked);
}

} // namespace mlx4sim
