// SPDX-License-Identifier: BSD-3-Clause
// A client connects to a listener through UCX's connection manager, has checked messages of every
// size echoed, and closes. The server takes CLIENTS of them, one after the other.
//
//   ucp_client_server server ADDRESS CLIENTS
//   ucp_client_server client ADDRESS
#include "tests/jobs/check.h"
#include "tests/uct/ucp_side.h"

#include <arpa/inet.h>

#include <deque>

namespace {

using ucp_test::check;
using ucp_test::plain;
using ucp_test::side;

constexpr int largest = 128 << 10;
constexpr uint16_t port = 13337;
constexpr ucp_tag_t exact = ~ucp_tag_t{0};

ucp_ep_h create_ep(side& own, ucp_ep_params_t params, bool& has_ended) {
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {
        [](void* flag, ucp_ep_h, ucs_status_t) { *static_cast<bool*>(flag) = true; }, &has_ended};
    ucp_ep_h ep = nullptr;
    check(ucp_ep_create(own.worker, &params, &ep) == UCS_OK, "create an endpoint");
    return ep;
}

void send(side& own, ucp_ep_h ep, int size, unsigned seed) {
    const bytes message = pattern(size, seed);
    own.finish(ucp_tag_send_nbx(ep, message.data(), size, size, &plain));
}

void receive(side& own, int size, unsigned seed) {
    bytes message(size);
    own.finish(ucp_tag_recv_nbx(own.worker, message.data(), size, size, exact, &plain));
    verify(message, seed);
}

void progress_until(side& own, auto&& is_done) {
    while (!is_done()) {
        if (ucp_worker_progress(own.worker) == 0 && !is_done()) {
            check(ucp_worker_wait(own.worker) == UCS_OK, "wait");
        }
    }
}

void serve(side& own, ucs_sock_addr_t address, int clients) {
    static std::deque<ucp_conn_request_h> requests;
    ucp_listener_params_t params{};
    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.sockaddr = address;
    params.conn_handler.cb = [](ucp_conn_request_h request, void*) { requests.push_back(request); };
    ucp_listener_h listener = nullptr;
    check(ucp_listener_create(own.worker, &params, &listener) == UCS_OK, "listen");
    for (; clients > 0; --clients) {
        progress_until(own, [] { return !requests.empty(); });
        ucp_ep_params_t accepted{};
        accepted.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
        accepted.conn_request = requests.front();
        requests.pop_front();
        bool has_left = false;
        ucp_ep_h ep = create_ep(own, accepted, has_left);
        for (const int size : sizes_up_to(largest)) {
            receive(own, size, 1);
            send(own, ep, size, 2);
        }
        progress_until(own, [&] { return has_left; });
        ucp_request_param_t at_once{};
        at_once.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
        at_once.flags = UCP_EP_CLOSE_FLAG_FORCE;
        own.await(ucp_ep_close_nbx(ep, &at_once));
    }
    ucp_listener_destroy(listener);
}

void call(side& own, ucs_sock_addr_t address) {
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr = address;
    bool has_failed = false;
    ucp_ep_h ep = create_ep(own, params, has_failed);
    for (const int size : sizes_up_to(largest)) {
        send(own, ep, size, 1);
        receive(own, size, 2);
    }
    check(!has_failed, "keep the connection");
    own.finish(ucp_ep_close_nbx(ep, &plain));
}

} // namespace

int main(int count, char** arguments) {
    sockaddr_in server{};
    server.sin_family = AF_INET;
    server.sin_port = htons(port);
    check(count >= 3 && inet_pton(AF_INET, arguments[2], &server.sin_addr) == 1,
          "find a role and an address");
    const ucs_sock_addr_t address{reinterpret_cast<sockaddr*>(&server), sizeof server};
    ucp_context_h context = ucp_test::open_context(UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP);
    side own(context, true);
    count == 4 ? serve(own, address, std::stoi(arguments[3])) : call(own, address);
    ucp_worker_destroy(own.worker);
    ucp_cleanup(context);
    std::printf("%s: all checks passed\n", arguments[1]);
}
