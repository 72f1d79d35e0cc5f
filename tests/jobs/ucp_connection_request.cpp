// SPDX-License-Identifier: BSD-3-Clause
// A client asks a listener on loopback for a connection, and the request must arrive. With
// UCX_TCP_CM_PRIV_DATA_LEN=54, UCX's TCP connection manager has as little room for it as rdmacm.
// The argument is "peer" for an endpoint that handles its peer's failure, or "none".
#include "tests/jobs/check.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <ucp/api/ucp.h>

#include <string_view>

// UCP offers the transports of the device that the route leaves by, which for rdmacm is the
// adapter.
extern "C" void ucp_context_dev_tl_bitmap(void* context, const char* /*device*/, void* bitmap) {
    auto* real = reinterpret_cast<decltype(&ucp_context_dev_tl_bitmap)>(dlsym(RTLD_NEXT, __func__));
    real(context, "mlx4_0:1", bitmap);
}

namespace {

ucs_status_t outcome = UCS_INPROGRESS;

ucp_worker_h start_worker() {
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_TAG;
    ucp_context_h context = nullptr;
    CHECK_EQ(ucp_init(&params, nullptr, &context), UCS_OK);
    const ucp_worker_params_t defaults{};
    ucp_worker_h worker = nullptr;
    CHECK_EQ(ucp_worker_create(context, &defaults, &worker), UCS_OK);
    return worker;
}

sockaddr_storage listen_on_loopback(ucp_worker_h worker) {
    sockaddr_in any_port{};
    any_port.sin_family = AF_INET;
    any_port.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    ucp_listener_params_t params{};
    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.sockaddr = {reinterpret_cast<sockaddr*>(&any_port), sizeof any_port};
    params.conn_handler.cb = [](ucp_conn_request_h, void*) { outcome = UCS_OK; };
    ucp_listener_h listener = nullptr;
    CHECK_EQ(ucp_listener_create(worker, &params, &listener), UCS_OK);
    ucp_listener_attr_t bound{};
    bound.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
    CHECK_EQ(ucp_listener_query(listener, &bound), UCS_OK);
    return bound.sockaddr;
}

void connect_to(const sockaddr_storage& server, ucp_worker_h worker, bool handle_failure) {
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr = {reinterpret_cast<const sockaddr*>(&server), sizeof(sockaddr_in)};
    params.err_mode = handle_failure ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE;
    params.err_handler.cb = [](void*, ucp_ep_h, ucs_status_t status) { outcome = status; };
    ucp_ep_h ep = nullptr;
    CHECK_EQ(ucp_ep_create(worker, &params, &ep), UCS_OK);
}

} // namespace

int main(int argc, char** argv) {
    CHECK_EQ(argc, 2);
    ucp_worker_h worker = start_worker();
    connect_to(listen_on_loopback(worker), worker, std::string_view(argv[1]) == "peer");
    while (outcome == UCS_INPROGRESS) {
        ucp_worker_progress(worker);
    }
    CHECK_EQ(outcome, UCS_OK);
    std::puts("all checks passed");
    std::fflush(stdout);
    // The request is never accepted, because only rdmacm could supply the adapter's address.
    std::_Exit(EXIT_SUCCESS);
}
