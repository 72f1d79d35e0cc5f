// SPDX-License-Identifier: BSD-3-Clause
// Starts a worker with one setting changed by the program, and lists its resources, and how many
// device contexts the process then holds.
// usage: ucp_modified_settings NAME VALUE
#include "sim/mlx4sim.h"
#include "tests/uct/ucp_side.h"

int main(int argc, char** argv) {
    using ucp_test::check;
    ucp_config_t* config = nullptr;
    check(argc == 3 && ucp_config_read(nullptr, nullptr, &config) == UCS_OK &&
              ucp_config_modify(config, argv[1], argv[2]) == UCS_OK,
          "change the setting");
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_TAG;
    ucp_context_h context = nullptr;
    check(ucp_init(&params, config, &context) == UCS_OK, "start UCP");
    ucp_config_release(config);
    const ucp_test::side user(context, false);
    ucp_context_print_info(context, stdout);
    std::printf("%ld device contexts\n", mlx4sim_counter("contexts", MLX4SIM_ALL));
    ucp_worker_destroy(user.worker);
    ucp_cleanup(context);
}
