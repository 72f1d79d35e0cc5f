// SPDX-License-Identifier: BSD-3-Clause
// Two UCP workers that only ever wait by ucp_worker_wait: a receiver for its first message, and a
// sender for a receiver that is late. Prints how often each woke while it had nothing to do.
#include <ucp/api/ucp.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

constexpr uint64_t flood = 3000; // more than any window
constexpr std::chrono::milliseconds pause(400);

void check(bool holds, const char* what) {
    if (!holds) {
        std::fprintf(stderr, "failed to %s\n", what);
        std::_Exit(EXIT_FAILURE);
    }
}

struct side {
    explicit side(ucp_context_h context) {
        const ucp_worker_params_t params{};
        check(ucp_worker_create(context, &params, &worker) == UCS_OK, "create a worker");
    }

    void finish(ucs_status_ptr_t request) {
        check(!UCS_PTR_IS_ERR(request), "start an operation");
        if (request == nullptr) {
            return;
        }
        while (ucp_request_check_status(request) == UCS_INPROGRESS) {
            if (ucp_worker_progress(worker) == 0 &&
                ucp_request_check_status(request) == UCS_INPROGRESS) {
                ++waits;
                check(ucp_worker_wait(worker) == UCS_OK, "wait");
            }
        }
        check(ucp_request_check_status(request) == UCS_OK, "finish an operation");
        ucp_request_free(request);
    }

    void send(ucp_ep_h ep, uint64_t value) {
        const ucp_request_param_t plain{};
        finish(ucp_tag_send_nbx(ep, &value, sizeof value, 0, &plain));
    }

    void receive(uint64_t expected) {
        const ucp_request_param_t plain{};
        uint64_t value = ~expected;
        finish(ucp_tag_recv_nbx(worker, &value, sizeof value, 0, 0, &plain));
        check(value == expected, "receive in order");
    }

    // How often `this` wakes in the second half of a pause of the caller's.
    unsigned wakeups_during_pause() const {
        std::this_thread::sleep_for(pause);
        const unsigned before = waits;
        std::this_thread::sleep_for(pause);
        return waits - before;
    }

    ucp_worker_h worker = nullptr;
    std::atomic<unsigned> waits{0};
};

} // namespace

int main() {
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    params.features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP;
    params.mt_workers_shared = 1;
    ucp_context_h context = nullptr;
    check(ucp_init(&params, nullptr, &context) == UCS_OK, "start UCP");
    side sender(context);
    side receiver(context);

    ucp_address_t* address = nullptr;
    size_t length = 0;
    check(ucp_worker_get_address(receiver.worker, &address, &length) == UCS_OK, "get an address");
    ucp_ep_params_t to{};
    to.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    to.address = address;
    ucp_ep_h ep = nullptr;
    check(ucp_ep_create(sender.worker, &to, &ep) == UCS_OK, "connect");

    std::atomic<uint64_t> sent{0};
    std::thread receiving([&] {
        receiver.receive(0);
        receiver.receive(1);
        std::printf("sender_wakeups %u\n", sender.wakeups_during_pause());
        check(sent < flood, "block the sender");
        for (uint64_t value = 2; value < flood; ++value) {
            receiver.receive(value);
        }
    });
    sender.send(ep, sent++);
    std::printf("receiver_wakeups %u\n", receiver.wakeups_during_pause());
    while (sent < flood) {
        sender.send(ep, sent++);
    }
    const ucp_request_param_t plain{};
    sender.finish(ucp_ep_flush_nbx(ep, &plain));
    receiving.join();
    std::fflush(stdout);
    std::_Exit(EXIT_SUCCESS); // closing is tested elsewhere, and needs both to make progress
}
