// SPDX-License-Identifier: BSD-3-Clause
// The settings of time-outs. All but the live cases go by the fixture's clock.
#include "tests/settings/fixture.h"

#include "abi/raw_async.h"

namespace uct_test {
namespace {

class timeouts : public setting {
protected:
    // Cuts the receiver off, and then sends it a message.
    void lose_a_message(const settings& chosen) {
        open_and_talk(chosen);
        inject("cut", receiver->node);
        EXPECT_TRUE(messages->try_send());
    }

    int milliseconds_until_failure() {
        int passed = 0;
        EXPECT_TRUE(run_until([&] { return ++passed, !sender->failures.empty(); }));
        return passed;
    }

    // The same, for a case that does not look at the failure's message.
    int milliseconds_to_fail_quietly() {
        const int passed = milliseconds_until_failure();
        EXPECT_THAT(take_log(), Not(IsEmpty()));
        return passed;
    }

    int64_t packets_in_a_second(const settings& chosen) {
        lose_a_message(chosen);
        const int64_t before = counter("ud_wqes", sender->node);
        run_for(1s);
        return counter("ud_wqes", sender->node) - before;
    }
};
class reliable_timeouts : public timeouts {};
class ud_timeouts : public timeouts {};
MLX4_ON_EVERY_TRANSPORT(timeouts);
MLX4_ON_RC_AND_XRC(reliable_timeouts);
MLX4_ON(ud_timeouts, "ud_mlx4");

TEST_P(timeouts, TIMEOUT) {
    lose_a_message(with("130ms"));
    const int sooner = milliseconds_to_fail_quietly();
    lose_a_message(with("520ms"));
    EXPECT_GT(milliseconds_to_fail_quietly(), 2 * sooner);
}

TEST_P(reliable_timeouts, RETRY_COUNT) {
    lose_a_message(with("1"));
    const int sooner = milliseconds_to_fail_quietly();
    lose_a_message({});
    EXPECT_GT(milliseconds_to_fail_quietly(), 2 * sooner);
}

TEST_P(reliable_timeouts, RNR_TIMEOUT) {
    constexpr int code_of_640_microseconds = 12;
    open_and_talk(with("640us"));
    EXPECT_EQ(last_calls.receive.min_rnr_timer, code_of_640_microseconds);
}

// The manual says that XRC always waits for ever, which is 7.
TEST_P(reliable_timeouts, RNR_RETRY_COUNT) {
    open_and_talk(with("2"));
    EXPECT_EQ(last_calls.send.rnr_retry, is("rc_mlx4") ? 2 : 7);
}

TEST_P(reliable_timeouts, CHANNEL_TIMEOUT) {
    const auto lose_an_atomic = [&](const char* timeout) {
        open_and_talk(with(timeout));
        inject("cut", receiver->node);
        post_atomic32();
    };
    lose_an_atomic("200ms");
    const int sooner = milliseconds_to_fail_quietly();
    lose_an_atomic("900ms");
    EXPECT_GT(milliseconds_to_fail_quietly(), sooner + 300);
}

TEST_P(ud_timeouts, TIMER_TICK) {
    const int64_t usual = packets_in_a_second({});
    EXPECT_LT(packets_in_a_second(with("200ms")), usual - 2);
}

TEST_P(ud_timeouts, TIMER_BACKOFF) {
    const int64_t usual = packets_in_a_second({});
    EXPECT_GT(packets_in_a_second(with("1")), 5 * usual);
}

TEST_P(live_only_ud, ASYNC_TIMER_TICK) {
    open_and_talk(with("7ms"));
    EXPECT_NEAR(last_calls.timer_interval / mlx4::abi::raw::clocks_per_second(), 7e-3, 1e-4);
}

// Something on the UD channel is unacknowledged, so the interface waits for as long as it may.
TEST_P(live_everywhere, CLOSE_TIMEOUT) {
    open_and_talk(with("200ms", {{"MLX4_CLOSE_TIMEOUT", "0"}}));
    inject("cut", receiver->node);
    if (is("ud_mlx4")) {
        EXPECT_TRUE(messages->try_send());
    } else {
        post_atomic32();
    }
    const auto start = std::chrono::steady_clock::now();
    remove(*sender);
    EXPECT_GE(std::chrono::steady_clock::now() - start, 200ms);
}

// The fixture records warnings and errors.
TEST_P(timeouts, FAILURE) {
    lose_a_message(with("diag"));
    milliseconds_until_failure();
    EXPECT_THAT(take_log(), IsEmpty());
    lose_a_message(with("warn", {{"FAILURE", "diag"}}));
    milliseconds_until_failure();
    EXPECT_THAT(take_log(), ElementsAre(HasSubstr("failed")));
}

} // namespace
} // namespace uct_test
