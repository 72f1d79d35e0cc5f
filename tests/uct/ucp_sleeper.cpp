// A server that polls through a burst of messages, which earns its client an eager ring, and then
// sleeps in ucp_worker_wait while the client makes no call. Prints how often the process's threads
// woke in a second, beginning a second later. Each further message must wake the server.
//
// With the argument "own-epoll" the server's worker is given the application's epoll descriptor.
#include "tests/uct/ucp_side.h"

#include <sys/epoll.h>
#include <sys/resource.h>

#include <chrono>

namespace {

using namespace ucp_test;
using namespace std::chrono_literals;

constexpr uint64_t burst = 1000;
constexpr uint64_t later_messages = 3;

long context_switches() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
}

} // namespace

int main(int count, char** arguments) {
    ucp_context_h context = open_context(UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP);
    ucp_worker_params_t params{};
    if (count > 1 && std::string(arguments[1]) == "own-epoll") {
        params.field_mask = UCP_WORKER_PARAM_FIELD_EVENT_FD;
        params.event_fd = epoll_create1(0);
    }
    side client(context, false);
    side server(context, false, params);

    const std::string address = server.address();
    ucp_ep_params_t to{};
    to.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    to.address = reinterpret_cast<const ucp_address_t*>(address.data());
    ucp_ep_h ep = nullptr;
    check(ucp_ep_create(client.worker, &to, &ep) == UCS_OK, "connect");

    std::atomic<uint64_t> received{0};
    std::thread serving([&] {
        for (uint64_t value = 0; received < burst + later_messages; ++received) {
            server.sleeps = received >= burst;
            server.finish(ucp_tag_recv_nbx(server.worker, &value, sizeof value, 0, 0, &plain));
            check(value == received, "receive in order");
        }
    });
    for (uint64_t value = 0; value < burst + later_messages; ++value) {
        if (value == burst) {
            std::this_thread::sleep_for(1s);
            const long before = context_switches();
            std::this_thread::sleep_for(1s);
            std::printf("wakeups %ld\n", context_switches() - before);
        }
        client.finish(ucp_tag_send_nbx(ep, &value, sizeof value, 0, &plain));
        while (received <= value) {
            value < burst - 1 ? void(ucp_worker_progress(client.worker))
                              : std::this_thread::sleep_for(50ms);
            std::this_thread::yield();
        }
    }
    serving.join();
    std::fflush(stdout);
    std::_Exit(EXIT_SUCCESS);
}
