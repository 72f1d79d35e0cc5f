// SPDX-License-Identifier: BSD-3-Clause
// A library that uses UCP, as a Python module does. It builds against any UCX from 1.8 on.
#include <ucp/api/ucp.h>

#include <inttypes.h>
#include <stdio.h>

static ucp_context_h context;

// Starts a context and a worker, connects the worker to itself, and prints the context's resources.
// Returns 0, or the step that failed.
int start(void) {
    const ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                   .features = UCP_FEATURE_TAG};
    if (ucp_init(&features, NULL, &context) != UCS_OK) {
        return 1;
    }
    const ucp_worker_params_t defaults = {0};
    ucp_worker_h worker = NULL;
    ucp_address_t* address = NULL;
    size_t length = 0;
    if (ucp_worker_create(context, &defaults, &worker) != UCS_OK ||
        ucp_worker_get_address(worker, &address, &length) != UCS_OK) {
        return 2;
    }
    const ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                  .address = address};
    ucp_ep_h ep = NULL;
    if (ucp_ep_create(worker, &peer, &ep) != UCS_OK || ucp_worker_flush(worker) != UCS_OK) {
        return 3;
    }
    printf("UCX %s\n", ucp_get_version_string());
    ucp_context_print_info(context, stdout);
    return fflush(stdout);
}

#if UCP_API_MINOR <= 10
uint64_t ucp_context_dev_tl_bitmap(ucp_context_h context, const char* device);

int print_bitmap(void) {
    printf("bitmap %" PRIx64 "\n", ucp_context_dev_tl_bitmap(context, "memory"));
    return fflush(stdout);
}
#endif
