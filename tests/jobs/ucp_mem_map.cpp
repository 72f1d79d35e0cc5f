// SPDX-License-Identifier: BSD-3-Clause
// Has UCP allocate 64 MiB, so that a test can see how much the adapter pins for it.
#include "tests/jobs/check.h"

#include <ucp/api/ucp.h>

int main() {
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_RMA;
    ucp_context_h context = nullptr;
    CHECK_EQ(ucp_init(&params, nullptr, &context), UCS_OK);

    ucp_mem_map_params_t request{};
    request.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    request.length = size_t{64} << 20;
    request.flags = UCP_MEM_MAP_ALLOCATE;
    ucp_mem_h memory = nullptr;
    CHECK_EQ(ucp_mem_map(context, &request, &memory), UCS_OK);
    CHECK_EQ(ucp_mem_unmap(context, memory), UCS_OK);
    ucp_context_print_info(context, stdout);
    ucp_cleanup(context);
}
