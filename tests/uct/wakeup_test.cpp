// SPDX-License-Identifier: BSD-3-Clause
// A sleeping user is woken by callback and by descriptor, in each asynchronous mode that we serve.
#include "iface/interface.h"
#include "tests/uct/cluster.h"

#include <poll.h>

#include <thread>

namespace uct_test {
namespace {

class live_wakeup : public live_cluster {
protected:
    // Connects a sender to a sleeper that runs in `mode`, and arms the sleeper.
    void open(ucs_async_mode_t mode) {
        uct_iface_params_t params{};
        params.field_mask =
            UCT_IFACE_PARAM_FIELD_ASYNC_EVENT_CB | UCT_IFACE_PARAM_FIELD_ASYNC_EVENT_ARG;
        params.async_event_arg = &callbacks;
        params.async_event_cb = [](void* count, unsigned) {
            ++*static_cast<std::atomic<int>*>(count);
        };
        sender = &add(0);
        sleeper = &ranks_.emplace_back(GetParam(), 1, settings{{"MLX4_CLOSE_TIMEOUT", "0"}}, mode,
                                       params);
        ep = sender->connect(*sleeper);
        stream_until_received();
        ASSERT_EQ(uct_iface_event_fd_get(sleeper->iface(), &readable.fd), UCS_OK);
        ASSERT_TRUE(run_until(
            [&] { return uct_iface_event_arm(sleeper->iface(), UCT_EVENT_RECV) == UCS_OK; }));
        sleeper->doing = rank::activity::computing;
    }

    void stream_until_received() {
        bool was_sent = false;
        ASSERT_TRUE(run_until([&] {
            if (inside(*sleeper).lock().mode() == UCS_ASYNC_MODE_POLL) {
                sleeper->run_async_handlers();
            }
            was_sent = was_sent || send_short(ep, pattern(1)) == UCS_OK;
            return !sleeper->received.empty();
        }));
    }

    static mlx4::interface& inside(const rank& who) {
        return mlx4::abi::base_iface::from<mlx4::interface>(who.iface());
    }

    rank* sender = nullptr;
    rank* sleeper = nullptr;
    uct_ep_h ep = nullptr;
    std::atomic<int> callbacks = 0;
    pollfd readable{.fd = -1, .events = POLLIN, .revents = 0};
};
MLX4_ON_EVERY_TRANSPORT(live_wakeup);

// A signal handler could interrupt the registrations and allocations that ours make.
TEST_P(live_wakeup, by_signal_is_left_to_stock_with_one_warning) {
    const rank worker(GetParam(), 1, {}, UCS_ASYNC_MODE_SIGNAL);
    EXPECT_EQ(worker.attr.cap.flags, UCT_IFACE_FLAG_CONNECT_TO_SOCKADDR);
    EXPECT_EQ(counter("qps"), 0);
    EXPECT_THAT(take_log(), ElementsAre(AllOf(HasSubstr(GetParam()), HasSubstr("signal mode"),
                                              HasSubstr("UCS_ASYNC_MODE_THREAD"))));
}

TEST_P(live_wakeup, comes_by_callback_and_descriptor_from_a_thread) {
    for (const ucs_async_mode_t mode :
         {UCS_ASYNC_MODE_THREAD_SPINLOCK, UCS_ASYNC_MODE_THREAD_MUTEX}) {
        open(mode);
        stream(ep, 1);
        EXPECT_TRUE(run_until([&] { return callbacks > 0 && poll(&readable, 1, 0) == 1; })) << mode;
        ranks_.clear();
        callbacks = 0;
    }
}

TEST_P(live_wakeup, waits_for_the_workers_lock_and_then_comes_by_thread) {
    open(UCS_ASYNC_MODE_THREAD_SPINLOCK);
    {
        const mlx4::async_guard held(inside(*sleeper).lock());
        const int before = callbacks;
        stream(ep, 1);
        run_for(20ms);
        EXPECT_EQ(callbacks, before);
    }
    EXPECT_TRUE(run_until([&] { return callbacks > 0; }));
}

TEST_P(live_wakeup, comes_by_descriptor_in_poll_mode_though_no_handler_runs) {
    open(UCS_ASYNC_MODE_POLL);
    stream(ep, 1);
    EXPECT_TRUE(run_until([&] { return poll(&readable, 1, 0) == 1; }, 5s));
}

} // namespace
} // namespace uct_test
