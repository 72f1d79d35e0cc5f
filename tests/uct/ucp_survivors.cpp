// SPDX-License-Identifier: BSD-3-Clause
// With UCP's error handling on, a process streams to two neighbours on another node. One of them
// is killed in the middle of a transfer; the other must get every message.
#include "tests/uct/ucp_child.h"

#include <vector>

namespace {

using namespace ucp_test;

constexpr uint64_t rounds = 60;
constexpr uint64_t fatal_round = 20;

// Short, copied and rendezvous messages in turn.
std::vector<uint64_t> message(uint64_t round) {
    constexpr std::array<size_t, 3> words{1, 500, 40000};
    return std::vector<uint64_t>(words[round % words.size()], round);
}

void receive_all(line parent) {
    side self(open_context(UCP_FEATURE_TAG), false);
    parent.send(self.address());
    for (uint64_t round = 0; round < rounds; ++round) {
        std::vector<uint64_t> got(message(round).size(), ~round);
        self.finish(
            ucp_tag_recv_nbx(self.worker, got.data(), got.size() * sizeof got[0], 0, 0, &plain));
        check(got == message(round), "receive intact and in order");
    }
    self.progress_until([&] { return parent.has_message(); });
}

ucs_status_ptr_t send(const child& to, const std::vector<uint64_t>& words) {
    return ucp_tag_send_nbx(to.ep, words.data(), words.size() * sizeof words[0], 0, &plain);
}

} // namespace

int main() {
    child victim(receive_all);
    child survivor(receive_all);
    side self(open_context(UCP_FEATURE_TAG), false);
    victim.connect(self);
    survivor.connect(self);

    const std::vector<uint64_t> last_words = message(fatal_round);
    ucs_status_ptr_t doomed = nullptr;
    for (uint64_t round = 0; round < rounds; ++round) {
        if (round < fatal_round) {
            self.finish(send(victim, message(round)));
        } else if (round == fatal_round) {
            victim.inject("stop");
            doomed = send(victim, last_words);
            victim.inject("kill");
        }
        self.finish(send(survivor, message(round)));
    }
    check(UCS_STATUS_IS_ERR(self.await(doomed)), "fail the transfer to the dead peer");
    self.finish(ucp_ep_flush_nbx(survivor.ep, &plain));
    check(victim.failures == 1 && survivor.failures == 0, "report the one failure once");

    survivor.ask_to_exit();
    check(survivor.exits_cleanly(), "deliver everything to the survivor");
    std::_Exit(EXIT_SUCCESS);
}
