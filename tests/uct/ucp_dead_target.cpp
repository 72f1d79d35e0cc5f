// SPDX-License-Identifier: BSD-3-Clause
// ucp_dead_target dies|exits MESSAGES PAUSE_MS: atomics of each kind are aimed at a peer that has
// ended, behind so many messages and a pause without progress. Each must come to an end.
#include "tests/uct/ucp_child.h"

#include <cstring>
#include <vector>

namespace {

using namespace ucp_test;
using namespace std::chrono_literals;

constexpr uint64_t features = UCP_FEATURE_TAG | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;

// The child is a fork, so this has one address in both processes.
uint64_t counter = 0;

void be_target(line parent) {
    ucp_context_h context = open_context(features);
    const side self(context, false);
    const region registered = register_memory(context, &counter, sizeof counter);
    parent.send(self.address());
    parent.send(registered.key);
    self.progress_until([&] { return parent.has_message(); });
    ucp_worker_destroy(self.worker);
}

} // namespace

int main(int argc, char** argv) {
    check(argc == 4, "find three arguments");
    child target(be_target);
    side self(open_context(features), false);
    target.connect(self);
    ucp_rkey_h key = nullptr;
    check(ucp_ep_rkey_unpack(target.ep, target.receive().data(), &key) == UCS_OK, "unpack a key");
    uint64_t old = 0;
    self.finish(add_one(target.ep, &counter, key, sizeof(uint32_t), &old));
    self.finish(add_one(target.ep, &counter, key, sizeof(uint64_t), &old));
    check(old == 1, "add to a living peer");

    const bool dies = std::strcmp(argv[1], "dies") == 0;
    dies ? target.inject("kill") : target.ask_to_exit();
    check(target.exits_cleanly() != dies, "end the peer");

    std::vector<ucs_status_ptr_t> others(std::stoul(argv[2]));
    for (ucs_status_ptr_t& request : others) {
        request = ucp_tag_send_nbx(target.ep, "word", 4, 0, &plain);
    }
    std::this_thread::sleep_for(std::stoi(argv[3]) * 1ms);
    std::vector<ucs_status_ptr_t> fetches;
    for (const size_t bytes : {sizeof(uint64_t), sizeof(uint32_t)}) {
        fetches.push_back(add_one(target.ep, &counter, key, bytes, &old));
        others.push_back(add_one(target.ep, &counter, key, bytes, nullptr));
    }

    self.progress_until([&] { return target.failures > 0; });
    // What has not ended some turns after the error handler never will.
    self.progress_until([turns = 0]() mutable { return ++turns > 200; });
    const auto status_of = [](ucs_status_ptr_t request) {
        return UCS_PTR_IS_PTR(request) ? ucp_request_check_status(request)
                                       : UCS_PTR_STATUS(request);
    };
    for (ucs_status_ptr_t request : fetches) {
        check(UCS_STATUS_IS_ERR(status_of(request)), "fail a fetching atomic");
    }
    for (ucs_status_ptr_t request : others) {
        check(status_of(request) != UCS_INPROGRESS, "end a message or a posted atomic");
    }
    check(target.failures == 1, "report the failure once");
    std::_Exit(EXIT_SUCCESS);
}
