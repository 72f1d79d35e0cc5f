// SPDX-License-Identifier: BSD-3-Clause
// With UCP's error handling on, a process streams to two neighbours on another node. One of them
// is killed in the middle of a transfer; the other must get every message.
#include "sim/mlx4sim.h"
#include "tests/uct/ucp_side.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <string>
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

[[noreturn]] void receive_all(int socket) {
    mlx4sim_set_node(1);
    side self(open_context(UCP_FEATURE_TAG), false);
    const std::string address = self.address();
    check(write(socket, address.data(), address.size()) > 0, "pass on the address");
    for (uint64_t round = 0; round < rounds; ++round) {
        std::vector<uint64_t> got(message(round).size(), ~round);
        self.finish(
            ucp_tag_recv_nbx(self.worker, got.data(), got.size() * sizeof got[0], 0, 0, &plain));
        check(got == message(round), "receive intact and in order");
    }
    for (char word = 0; recv(socket, &word, 1, MSG_DONTWAIT) != 1;) {
        ucp_worker_progress(self.worker);
    }
    std::_Exit(EXIT_SUCCESS);
}

struct peer {
    // Before this process has opened anything.
    peer() {
        std::array<int, 2> ends{};
        check(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0, "make a socket pair");
        if ((pid = fork()) == 0) {
            receive_all(ends[1]);
        }
        socket = ends[0];
    }

    void connect(const side& from) {
        std::array<char, 4096> address{};
        check(read(socket, address.data(), address.size()) > 0, "learn an address");
        ucp_ep_params_t params{};
        params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.address = reinterpret_cast<ucp_address_t*>(address.data());
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler = {
            [](void* self, ucp_ep_h, ucs_status_t) { ++static_cast<peer*>(self)->failures; }, this};
        check(ucp_ep_create(from.worker, &params, &ep) == UCS_OK, "connect");
    }

    ucs_status_ptr_t send(const std::vector<uint64_t>& words) const {
        return ucp_tag_send_nbx(ep, words.data(), words.size() * sizeof words[0], 0, &plain);
    }

    void inject(const std::string& action) const {
        check(mlx4sim_inject((action + " pid=" + std::to_string(pid)).c_str()) == 0, "signal");
    }

    pid_t pid = -1;
    int socket = -1;
    ucp_ep_h ep = nullptr;
    int failures = 0;
};

} // namespace

int main() {
    peer victim;
    peer survivor;
    side self(open_context(UCP_FEATURE_TAG), false);
    victim.connect(self);
    survivor.connect(self);

    const std::vector<uint64_t> last_words = message(fatal_round);
    ucs_status_ptr_t doomed = nullptr;
    for (uint64_t round = 0; round < rounds; ++round) {
        if (round < fatal_round) {
            self.finish(victim.send(message(round)));
        } else if (round == fatal_round) {
            victim.inject("stop");
            doomed = victim.send(last_words);
            victim.inject("kill");
        }
        self.finish(survivor.send(message(round)));
    }
    check(UCS_STATUS_IS_ERR(self.await(doomed)), "fail the transfer to the dead peer");
    self.finish(ucp_ep_flush_nbx(survivor.ep, &plain));
    check(victim.failures == 1 && survivor.failures == 0, "report the one failure once");

    int status = -1;
    check(write(survivor.socket, "", 1) == 1 && waitpid(survivor.pid, &status, 0) > 0 &&
              status == 0,
          "deliver everything to the survivor");
    std::_Exit(EXIT_SUCCESS);
}
