// SPDX-License-Identifier: BSD-3-Clause
// A peer in a process of its own on another node, which a test can stop and kill.
#pragma once

#include "sim/mlx4sim.h"
#include "tests/uct/ucp_side.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <functional>

namespace ucp_test {

// One end of the socket between a child and its parent.
struct line {
    void send(std::string_view bytes) const {
        check(write(socket, bytes.data(), bytes.size()) > 0, "write to the other process");
    }

    std::string receive() const {
        std::array<char, 4096> bytes{};
        const ssize_t length = read(socket, bytes.data(), bytes.size());
        check(length > 0, "hear from the other process");
        return {bytes.data(), static_cast<size_t>(length)};
    }

    bool has_message() const {
        char first = 0;
        return recv(socket, &first, 1, MSG_DONTWAIT | MSG_PEEK) >= 0;
    }

    int socket = -1;
};

struct child : line {
    // Before this process has opened anything. The child must first send its worker's address.
    explicit child(const std::function<void(line)>& run) {
        std::array<int, 2> ends{};
        check(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0, "make a socket pair");
        if ((pid = fork()) == 0) {
            mlx4sim_set_node(1);
            run(line{ends[1]});
            std::_Exit(EXIT_SUCCESS);
        }
        socket = ends[0];
    }

    void connect(const side& from, bool handles_failures = true) {
        const std::string address = receive();
        ucp_ep_params_t params{};
        params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        params.address = reinterpret_cast<const ucp_address_t*>(address.data());
        if (handles_failures) {
            params.field_mask |=
                UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
            params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
            params.err_handler = {
                [](void* self, ucp_ep_h, ucs_status_t) { ++static_cast<child*>(self)->failures; },
                this};
        }
        check(ucp_ep_create(from.worker, &params, &ep) == UCS_OK, "connect");
    }

    void inject(const std::string& action) const {
        check(mlx4sim_inject((action + " pid=" + std::to_string(pid)).c_str()) == 0, "signal");
    }

    void ask_to_exit() const { send("exit"); }

    bool exits_cleanly() const {
        int status = -1;
        return waitpid(pid, &status, 0) == pid && status == 0;
    }

    pid_t pid = -1;
    ucp_ep_h ep = nullptr;
    int failures = 0;
};

} // namespace ucp_test
