// SPDX-License-Identifier: BSD-3-Clause
// A process on mlx4_0 streams to two neighbours on mlx4_1, with UCP's error handling on. Midway,
// one neighbour is killed; or, given a shell command that takes their adapter away, both lose it.
#include "sim/mlx4sim.h"
#include "tests/uct/ucp_side.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <map>
#include <vector>

namespace {

using namespace ucp_test;

constexpr uint64_t rounds = 30;
constexpr uint64_t fatal_round = 10;

// Short, copied and rendezvous messages in turn.
std::vector<uint64_t> message(uint64_t round) {
    constexpr std::array<size_t, 3> words{1, 500, 40000};
    return std::vector<uint64_t>(words[round % words.size()], round);
}

// A worker, and its endpoints to the processes behind some sockets.
class process {
public:
    explicit process(const char* device) : context_(open_on(device)), self(context_, false) {}

    ~process() {
        ucp_worker_destroy(self.worker);
        ucp_cleanup(context_);
    }
    process(const process&) = delete;
    process& operator=(const process&) = delete;

    ucp_ep_h connect(int socket) {
        const std::string own = self.address();
        std::array<char, 4096> address{};
        check(write(socket, own.data(), own.size()) > 0 &&
                  read(socket, address.data(), address.size()) > 0,
              "exchange addresses");
        ucp_ep_params_t params{};
        params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.address = reinterpret_cast<ucp_address_t*>(address.data());
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler = {note_failure, this};
        ucp_ep_h ep = nullptr;
        check(ucp_ep_create(self.worker, &params, &ep) == UCS_OK, "connect");
        return ep;
    }

    // UCP 1.13 never completes a synchronous send that starts on an endpoint that has failed.
    ucs_status_t send(ucp_ep_h ep, uint64_t round) {
        if (const auto known = failed_.find(ep); known != failed_.end()) {
            return known->second;
        }
        const std::vector<uint64_t> words = message(round);
        return self.await(
            ucp_tag_send_sync_nbx(ep, words.data(), words.size() * sizeof words[0], 0, &plain));
    }

    // False if an endpoint fails first.
    bool receive(uint64_t round) {
        std::vector<uint64_t> got(message(round).size(), ~round);
        void* request =
            ucp_tag_recv_nbx(self.worker, got.data(), got.size() * sizeof got[0], 0, 0, &plain);
        while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS) {
            if (failures != 0) {
                ucp_request_cancel(self.worker, request);
            }
            progress();
        }
        const bool arrived = self.await(request) == UCS_OK;
        check(!arrived || got == message(round), "receive intact and in order");
        return arrived;
    }

    void progress() const {
        if (ucp_worker_progress(self.worker) == 0) {
            std::this_thread::yield();
        }
    }

    void close(ucp_ep_h ep) {
        ucp_request_param_t force{};
        force.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
        force.flags = UCP_EP_CLOSE_FLAG_FORCE;
        self.await(ucp_ep_close_nbx(ep, &force));
    }

private:
    static ucp_context_h open_on(const char* device) {
        setenv("UCX_NET_DEVICES", device, 1);
        return open_context(UCP_FEATURE_TAG);
    }

    static void note_failure(void* self, ucp_ep_h ep, ucs_status_t status) {
        ++static_cast<process*>(self)->failures;
        static_cast<process*>(self)->failed_[ep] = status;
    }

    ucp_context_h context_;
    std::map<ucp_ep_h, ucs_status_t> failed_;

public:
    side self;
    int failures = 0;
};

// Whether every other thread of this process sleeps at some moment. One that spins never does.
bool other_threads_sleep() {
    constexpr const char* none_running =
        "for try in $(seq 100); do "
        "grep -q '^State:.R' /proc/$PPID/task/*/status || exit 0; sleep 0.05; "
        "done; exit 1";
    return system(none_running) == 0;
}

void be_neighbour(int socket, bool loses_adapter) {
    process own("mlx4_1:1");
    ucp_ep_h ep = own.connect(socket);
    uint64_t received = 0;
    while (received < rounds && own.receive(received)) {
        ++received;
    }
    if (loses_adapter) {
        check(received >= fatal_round && own.failures == 1, "report the lost adapter once");
        char word = 0;
        check(read(socket, &word, 1) == 1, "hear that the adapter is gone");
        check(other_threads_sleep(), "stay idle without the adapter");
    } else {
        check(received == rounds, "receive everything");
        for (char word = 0; recv(socket, &word, 1, MSG_DONTWAIT) != 1;) {
            own.progress();
        }
    }
    own.close(ep);
}

struct neighbour {
    // Before this process has opened anything.
    explicit neighbour(bool loses_adapter) {
        std::array<int, 2> ends{};
        check(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0, "make a socket pair");
        if ((pid = fork()) == 0) {
            be_neighbour(ends[1], loses_adapter);
            std::_Exit(EXIT_SUCCESS);
        }
        socket = ends[0];
    }

    bool ends_well() const {
        int status = -1;
        return write(socket, "", 1) == 1 && waitpid(pid, &status, 0) == pid && status == 0;
    }

    pid_t pid = -1;
    int socket = -1;
};

std::array<int64_t, 4> objects_of_mlx4_1() {
    return {mlx4sim_counter("qps", 1), mlx4sim_counter("srqs", 1), mlx4sim_counter("cqs", 1),
            mlx4sim_counter("mrs", 1)};
}

} // namespace

int main(int argc, char** argv) {
    const char* removal = argc > 1 ? argv[1] : nullptr;
    const auto objects_before = objects_of_mlx4_1();
    const neighbour first(removal != nullptr);
    const neighbour second(removal != nullptr);
    process own("mlx4_0:1");
    const std::array eps{own.connect(first.socket), own.connect(second.socket)};
    std::array<ucs_status_t, 2> outcomes{UCS_OK, UCS_OK};

    // The first neighbour is the first to be reached, so on XRC it has made the target QP.
    for (uint64_t round = 0; round < rounds; ++round) {
        if (round == fatal_round) {
            check(outcomes == std::array{UCS_OK, UCS_OK}, "send before the loss");
            check((removal != nullptr ? system(removal) : kill(first.pid, SIGKILL)) == 0,
                  "cause the loss");
        }
        for (size_t peer = 0; peer < eps.size(); ++peer) {
            outcomes[peer] = outcomes[peer] == UCS_OK ? own.send(eps[peer], round) : outcomes[peer];
        }
    }
    const int lost = removal != nullptr ? 2 : 1;
    check(outcomes[0] != UCS_OK && (outcomes[1] != UCS_OK) == (lost == 2),
          "fail the sends to the lost alone");
    while (own.failures < lost) {
        own.progress();
    }
    check(own.failures == lost, "report each failure once");
    check(second.ends_well(), "let the second neighbour end well");
    if (removal != nullptr) {
        check(first.ends_well(), "let the first neighbour end well");
    } else {
        waitpid(first.pid, nullptr, 0);
        check(objects_of_mlx4_1() == objects_before,
              "free all that the neighbours had on the adapter");
    }
    own.close(eps[0]);
    own.close(eps[1]);
    std::puts("all checks passed");
}
