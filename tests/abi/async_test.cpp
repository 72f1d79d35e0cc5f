// SPDX-License-Identifier: BSD-3-Clause
// Our lock is the one that libucs takes before it calls a handler, in each of its modes.
#include "abi/async.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

namespace {

using namespace std::chrono_literals;

class async_lock : public testing::TestWithParam<ucs_async_mode_t> {};

TEST_P(async_lock, holds_a_timer_off_until_it_is_released) {
    ucs_async_context_t* handle = nullptr;
    ASSERT_EQ(ucs_async_context_create(GetParam(), &handle), UCS_OK);
    const std::unique_ptr<ucs_async_context_t, void (*)(ucs_async_context_t*)> owner(
        handle, ucs_async_context_destroy);
    mlx4::abi::async_context context(handle);
    ASSERT_EQ(context.mode(), GetParam());

    std::atomic<int> ticks = 0;
    const auto on_tick = [](int, ucs_event_set_types_t, void* arg) {
        ++*static_cast<std::atomic<int>*>(arg);
    };
    const auto wait_a_period = [&] {
        std::this_thread::sleep_for(1ms);
        if (GetParam() == UCS_ASYNC_MODE_POLL) {
            ucs_async_poll(handle);
        }
    };

    std::unique_lock outer(context);
    const auto timer = mlx4::abi::async_handler::timer(context, 1ms, on_tick, &ticks);
    { const std::lock_guard nested(context); }
    for (int i = 0; i < 30; ++i) {
        wait_a_period();
    }
    EXPECT_EQ(ticks, 0);

    outer.unlock();
    while (ticks == 0) { // the harness limits the time
        wait_a_period();
    }
}

INSTANTIATE_TEST_SUITE_P(modes, async_lock,
                         testing::Values(UCS_ASYNC_MODE_THREAD_SPINLOCK,
                                         UCS_ASYNC_MODE_THREAD_MUTEX, UCS_ASYNC_MODE_POLL));

// A pipe with no writer is what the descriptors of a removed adapter are: ready for ever, and
// empty.
TEST(async_handler, does_not_spin_on_a_descriptor_that_has_hung_up) {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    std::atomic<int> calls = 0;
    auto handler = mlx4::abi::async_handler::on_readable(
        nullptr, ends[0],
        [](int, ucs_event_set_types_t, void* arg) { ++*static_cast<std::atomic<int>*>(arg); },
        &calls);
    close(ends[1]);
    while (calls == 0) { // the harness limits the time
        std::this_thread::sleep_for(1ms);
    }
    std::this_thread::sleep_for(50ms);
    handler = {};
    close(ends[0]);
    EXPECT_EQ(calls, 1);
}

} // namespace
