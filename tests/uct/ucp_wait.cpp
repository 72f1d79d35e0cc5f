// SPDX-License-Identifier: BSD-3-Clause
// Two UCP workers that only ever wait by ucp_worker_wait: a receiver for its first message, and a
// sender for a receiver that is late. Prints how often each woke while it had nothing to do.
#include "tests/uct/ucp_side.h"

#include <chrono>

namespace {

using namespace ucp_test;

constexpr uint64_t flood = 3000; // more than any window
constexpr std::chrono::milliseconds pause(400);

struct sleeper : side {
    explicit sleeper(ucp_context_h context) : side(context, true) {}

    void send(ucp_ep_h ep, uint64_t value) {
        finish(ucp_tag_send_nbx(ep, &value, sizeof value, 0, &plain));
    }

    void receive(uint64_t expected) {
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
};

} // namespace

int main() {
    ucp_context_h context = open_context(UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP);
    sleeper sender(context);
    sleeper receiver(context);

    const std::string address = receiver.address();
    ucp_ep_params_t to{};
    to.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    to.address = reinterpret_cast<const ucp_address_t*>(address.data());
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
    sender.finish(ucp_ep_flush_nbx(ep, &plain));
    receiving.join();
    std::fflush(stdout);
    std::_Exit(EXIT_SUCCESS); // closing is tested elsewhere, and needs both to make progress
}
