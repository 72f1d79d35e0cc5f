// SPDX-License-Identifier: BSD-3-Clause
// ucp_wire_up dies|exits|answers: a peer ends while UCP wires an endpoint up to it, or just after.
//
// With the first two the peer never calls progress, and a send to it must fail. With the last it
// answers before it exits, and a process that handles no failures and never sends must go on.
#include "tests/uct/ucp_child.h"

using namespace ucp_test;

int main(int argc, char** argv) {
    check(argc == 2, "find one argument");
    const std::string ending = argv[1];
    const bool answers = ending == "answers";
    child peer([&](line parent) {
        const side self(open_context(UCP_FEATURE_TAG), false);
        parent.send(self.address());
        self.progress_until([&] { return !answers || parent.has_message(); });
        parent.receive();
        ucp_worker_destroy(self.worker);
    });

    side self(open_context(UCP_FEATURE_TAG), false);
    peer.connect(self, !answers);
    ucs_status_ptr_t send =
        answers ? nullptr : ucp_tag_send_sync_nbx(peer.ep, "word", 4, 0, &plain);
    self.progress_until([&] { return mlx4sim_counter("xrc_wqes", answers ? 1 : 0) > 0; });

    ending == "dies" ? peer.inject("kill") : peer.ask_to_exit();
    self.progress_until([&] { return waitpid(peer.pid, nullptr, WNOHANG) == peer.pid; });
    if (answers) {
        self.progress_until([turns = 0]() mutable { return ++turns > 100; });
    } else {
        self.progress_until([&] { return peer.failures > 0; });
        check(UCS_STATUS_IS_ERR(self.await(send)) && peer.failures == 1, "fail the send, once");
    }
    std::_Exit(EXIT_SUCCESS);
}
