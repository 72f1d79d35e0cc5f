// SPDX-License-Identifier: BSD-3-Clause
// Connects two workers again and again, and prints the firmware commands for one end of a
// connection. That is the least that was seen, since some connections also make a pool grow.
#include "sim/mlx4sim.h"
#include "tests/uct/ucp_side.h"

#include <algorithm>

using namespace ucp_test;

int main() {
    constexpr int connections = 8;
    ucp_context_h context = open_context(UCP_FEATURE_TAG);
    const side near(context, false);
    const side far(context, false);
    const std::string address = far.address();
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());

    int64_t least = INT64_MAX;
    for (int made = 0; made < connections; ++made) {
        const int64_t before = mlx4sim_counter("firmware_commands", MLX4SIM_ALL);
        ucp_ep_h ep = nullptr;
        check(ucp_ep_create(near.worker, &params, &ep) == UCS_OK, "create an endpoint");
        ucs_status_ptr_t flush = ucp_ep_flush_nbx(ep, &plain);
        while (UCS_PTR_IS_PTR(flush) && ucp_request_check_status(flush) == UCS_INPROGRESS) {
            ucp_worker_progress(near.worker);
            ucp_worker_progress(far.worker);
        }
        least = std::min(least, mlx4sim_counter("firmware_commands", MLX4SIM_ALL) - before);
    }
    std::printf("%g commands\n", static_cast<double>(least) / 2);
    std::fflush(stdout);
    std::_Exit(EXIT_SUCCESS);
}
