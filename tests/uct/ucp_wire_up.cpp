// SPDX-License-Identifier: BSD-3-Clause
// ucp_wire_up dies|exits|answers: a peer ends while UCP wires an endpoint up to it, or just after.
//
// With the first two the peer never calls progress, and a send to it must fail. With the last it
// answers before it exits, and a process that handles no failures and never sends must go on.
#include "sim/mlx4sim.h"
#include "tests/uct/ucp_side.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>

namespace {

using namespace ucp_test;
using namespace std::chrono_literals;

[[noreturn]] void be_peer(int socket, bool answers) {
    mlx4sim_set_node(1);
    const side self(open_context(UCP_FEATURE_TAG), false);
    const std::string address = self.address();
    check(write(socket, address.data(), address.size()) > 0, "pass on the address");
    for (char word = 0; recv(socket, &word, 1, answers ? MSG_DONTWAIT : 0) != 1;) {
        ucp_worker_progress(self.worker);
        std::this_thread::sleep_for(1ms);
    }
    ucp_worker_destroy(self.worker);
    std::_Exit(EXIT_SUCCESS);
}

void progress_until(const side& self, auto&& done) {
    while (!done()) {
        ucp_worker_progress(self.worker);
        std::this_thread::sleep_for(1ms);
    }
}

} // namespace

int main(int argc, char** argv) {
    check(argc == 2, "find one argument");
    const std::string ending = argv[1];
    const bool answers = ending == "answers";
    std::array<int, 2> ends{};
    check(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0, "make a socket pair");
    const pid_t peer = fork();
    if (peer == 0) {
        be_peer(ends[1], answers);
    }

    side self(open_context(UCP_FEATURE_TAG), false);
    std::array<char, 4096> address{};
    check(read(ends[0], address.data(), address.size()) > 0, "learn the address");
    int failures = 0;
    ucp_ep_params_t params{};
    params.field_mask =
        UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
        (answers ? 0 : UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER);
    params.address = reinterpret_cast<ucp_address_t*>(address.data());
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {[](void* count, ucp_ep_h, ucs_status_t) { ++*static_cast<int*>(count); },
                          &failures};
    ucp_ep_h ep = nullptr;
    check(ucp_ep_create(self.worker, &params, &ep) == UCS_OK, "connect");
    ucs_status_ptr_t send = answers ? nullptr : ucp_tag_send_sync_nbx(ep, "word", 4, 0, &plain);
    progress_until(self, [&] { return mlx4sim_counter("xrc_wqes", answers ? 1 : 0) > 0; });

    check(ending == "dies" ? mlx4sim_inject(("kill pid=" + std::to_string(peer)).c_str()) == 0
                           : write(ends[0], "", 1) == 1,
          "end the peer");
    progress_until(self, [&] { return waitpid(peer, nullptr, WNOHANG) == peer; });
    if (answers) {
        progress_until(self, [turns = 0]() mutable { return ++turns > 100; });
    } else {
        progress_until(self, [&] { return failures > 0; });
        check(UCS_STATUS_IS_ERR(self.await(send)) && failures == 1, "fail the send, once");
    }
    std::_Exit(EXIT_SUCCESS);
}
