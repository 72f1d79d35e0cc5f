// SPDX-License-Identifier: BSD-3-Clause
// XRC's join, with no adapter.
#include "protocol/xrc_join.h"

#include <array>
#include <gtest/gtest.h>

namespace mlx4::xrc_test {
namespace {

using namespace std::chrono_literals;
using state = join_client::state;

TEST(xrc_join, asks_again_after_a_lost_queue_only_when_there_is_something_to_send) {
    join_client join;
    EXPECT_EQ(join.current(), state::idle);
    join.on_asked(0);
    join.on_queue_lost();
    EXPECT_EQ(join.current(), state::asked) << "its answer is still to come";
    join.on_joined();
    join.want();
    EXPECT_EQ(join.current(), state::joined);
    join.on_queue_lost();
    join.retry();
    EXPECT_EQ(join.current(), state::idle);
    join.want();
    EXPECT_EQ(join.current(), state::wanted);
}

TEST(xrc_join, bears_a_shortage_until_its_tries_span_its_patience) {
    join_client join;
    EXPECT_FALSE(join.is_last_try(1s, 0s)) << "the first try is never the last";
    for (int tries = 0; tries <= 30; ++tries) {
        EXPECT_FALSE(join.is_last_try(1s, 30s)) << tries;
        join.on_shortage();
        EXPECT_EQ(join.current(), state::backing_off);
        join.retry();
        EXPECT_EQ(join.current(), state::wanted);
    }
    EXPECT_TRUE(join.is_last_try(1s, 30s));
    join.on_joined();
    EXPECT_FALSE(join.is_last_try(1s, 30s));

    control::open request{};
    EXPECT_EQ(refusal_of(request, true), control::opened::busy);
    EXPECT_EQ(refusal_of(request, false), control::opened::refused);
    request.is_last_try = 1;
    EXPECT_EQ(refusal_of(request, true), control::opened::refused);
}

TEST(xrc_join, lets_one_member_ask_for_the_target_until_its_peer_proves_slow) {
    const std::array<int, 2> members{};
    const void* const first = members.data();
    const void* const second = &members[1];
    target_setup setup;
    EXPECT_TRUE(setup.may_ask(first, 0ms));
    EXPECT_FALSE(setup.may_ask(second, 500ms));
    EXPECT_TRUE(setup.may_ask(second, 1s));
    EXPECT_FALSE(setup.end_turn_of(first));
    setup.on_connected(0x200);
    EXPECT_TRUE(setup.may_ask(first, 1s)) << "anybody may hold a target that exists";
    setup.start_over();
    EXPECT_EQ(setup.target_qpn(), 0U);
    EXPECT_EQ(setup.generation(), 1U);
}

} // namespace
} // namespace mlx4::xrc_test
