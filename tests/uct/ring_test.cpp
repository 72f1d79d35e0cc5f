// SPDX-License-Identifier: BSD-3-Clause
// The eager ring keeps every promise of the other paths, and goes where the traffic is.
#include "iface/reliable/reliable_iface.h"
#include "tests/uct/traffic.h"

#include <poll.h>

namespace uct_test {
namespace {

class rings : public traffic {
protected:
    flow& open(const settings& chosen = {}) {
        receiver = &add(1, with_rings(chosen));
        return warm(add_flow(add(0), *receiver));
    }
    static settings with_rings(settings chosen) {
        chosen.insert({"MLX4_EAGER_RINGS", "4"});
        return chosen;
    }
    flow& warm(flow& sender) {
        EXPECT_TRUE(delivers(sender, 100));
        settle();
        EXPECT_TRUE(takes_ring(sender));
        return sender;
    }

    static uint64_t ring_messages(const rank& at) {
        auto& iface = mlx4::abi::base_iface::from<mlx4::reliable_iface>(at.iface());
        iface.update_counters();
        return iface.counters().ring_messages.get();
    }
    bool takes_ring(flow& sender, size_t length = 16) {
        const uint64_t before = ring_messages(*receiver);
        EXPECT_TRUE(delivers(sender, 1, length));
        return ring_messages(*receiver) > before;
    }
    // One message at a time, as in a ping-pong.
    void chat(flow& sender, size_t count, size_t length = 16) {
        for (; count > 0 && !HasFailure(); --count) {
            EXPECT_TRUE(delivers(sender, 1, length));
        }
    }

    void fall_asleep() {
        EXPECT_TRUE(run_until(
            [&] { return uct_iface_event_arm(receiver->iface(), UCT_EVENT_RECV) == UCS_OK; }));
        receiver->doing = rank::activity::computing;
    }

    rank* receiver = nullptr;
};
MLX4_ON_RC_AND_XRC(rings);

TEST_P(rings, carry_each_short_length_with_hardly_a_cqe) {
    flow& sender = open();
    const size_t longest = sender.source.attr.cap.am.max_short;
    for (const auto [first, last, messages_per_cqe] : {std::array<size_t, 3>{8, 1040, 15},
                                                       {1041, longest - 500, 5},
                                                       {longest - 499, longest, 4}}) {
        const int64_t cqes = counter("cqes");
        for (size_t length = first; length <= last; ++length) {
            ASSERT_TRUE(takes_ring(sender, length)) << length;
        }
        EXPECT_LT(counter("cqes") - cqes, last / messages_per_cqe - first / messages_per_cqe);
    }
}

TEST_P(rings, that_are_small_leave_longer_messages_to_the_srq) {
    flow& sender = open({{"RC_MLX4_EAGER_RING_SIZE", "8k"}, {"XRC_MLX4_EAGER_RING_SIZE", "8k"}});
    EXPECT_TRUE(takes_ring(sender, 2047));
    settle();
    EXPECT_FALSE(takes_ring(sender, 2048));
}

TEST_P(rings, are_not_offered_if_the_setting_says_so) {
    receiver = &add(1, {{"MLX4_EAGER_RINGS", "0"}});
    chat(add_flow(add(0), *receiver), 300);
    EXPECT_EQ(ring_messages(*receiver), 0U);
}

TEST_P(rings, keep_the_order_with_every_other_path_while_writes_land_in_pieces) {
    flow& sender = open({{"RC_MLX4_EAGER_RING_SIZE", "8k"}, {"XRC_MLX4_EAGER_RING_SIZE", "8k"}});
    for (uint64_t seed = 1; seed <= 4; ++seed) {
        mlx4sim_jitter(seed);
        const uint64_t before = ring_messages(*receiver);
        ASSERT_TRUE(all_deliver(1500, every_kind_of_length(sender.source))) << seed;
        EXPECT_GT(ring_messages(*receiver) - before, 20U) << seed;
    }
}

TEST_P(rings, show_a_message_only_after_the_put_before_it) {
    flow& sender = open();
    memory& far = receiver->allocate(4096);
    memory& near = sender.source.allocate(4096);
    const uct_iov_t whole = near.piece(0, 4096);
    mlx4sim_jitter(3);
    for (uint64_t round = 0; round < 50; ++round) {
        near.write(0, pattern(round, 4096));
        bytes seen;
        receiver->on_message = [&](const bytes&) { seen = far.read(0, 4096); };
        ASSERT_EQ(uct_ep_put_zcopy(sender.ep, &whole, 1, far.address(), far.key(), nullptr),
                  UCS_INPROGRESS);
        ASSERT_EQ(send_short(sender.ep, pattern(round)), UCS_OK);
        ASSERT_EQ(flush(sender.ep), UCS_OK);
        ASSERT_TRUE(run_until([&] { return !seen.empty(); }));
        ASSERT_TRUE(seen == pattern(round, 4096)) << round;
    }
}

TEST_P(rings, overflow_into_the_srq_when_full_and_are_used_again_when_read) {
    flow& sender = open({{"RC_MLX4_EAGER_RING_SIZE", "8k"}, {"XRC_MLX4_EAGER_RING_SIZE", "8k"}});
    receiver->doing = rank::activity::computing;
    const uint64_t before = ring_messages(*receiver);
    ASSERT_EQ(sender.burst(100, 200), 100U);
    ASSERT_EQ(flush(sender.ep), UCS_OK);
    receiver->doing = rank::activity::running;
    ASSERT_TRUE(all_arrive());
    EXPECT_THAT(ring_messages(*receiver) - before, AllOf(testing::Gt(10U), testing::Lt(40U)));
    settle();
    EXPECT_TRUE(takes_ring(sender));
}

TEST_P(rings, are_used_again_though_word_of_their_room_was_lost) {
    flow& sender = open({{"RC_MLX4_EAGER_RING_SIZE", "8k"}, {"XRC_MLX4_EAGER_RING_SIZE", "8k"}});
    mlx4sim_set("ud_loss=1");
    chat(sender, 30, 200);
    mlx4sim_set("ud_loss=0");
    chat(sender, 200, 200);
    EXPECT_TRUE(takes_ring(sender));
}

TEST_P(rings, deliver_what_was_flushed_though_the_sender_is_gone) {
    for (const bool is_killed : {false, true}) {
        flow& sender = open();
        receiver->doing = rank::activity::computing;
        for (const size_t length : {16, 8256, 16, 16}) {
            ASSERT_TRUE(sender.try_send(length));
        }
        ASSERT_EQ(flush(sender.ep), UCS_OK);
        is_killed ? kill(sender.source) : remove(sender.source);
        run_for(is_killed ? 15s : 1s);
        receiver->doing = rank::activity::running;
        EXPECT_TRUE(run_until([&] { return sender.has_arrived(); })) << is_killed;
        expect_no_failure();
    }
}

TEST_P(rings, fail_their_sender_when_the_receiver_is_killed) {
    flow& sender = open();
    kill(*receiver);
    ASSERT_TRUE(sender.try_send(16));
    EXPECT_NE(flush(sender.ep), UCS_OK);
    EXPECT_TRUE(run_until([&] { return sender.source.failures.size() == 1; }));
    EXPECT_THAT(take_log(), SizeIs(1));
}

TEST_P(rings, wake_an_armed_receiver_whether_or_not_the_sender_has_heard_of_the_recall) {
    for (const bool has_heard : {false, true}) {
        flow& sender = open();
        pollfd readable{.fd = -1, .events = POLLIN, .revents = 0};
        ASSERT_EQ(uct_iface_event_fd_get(receiver->iface(), &readable.fd), UCS_OK);
        sender.source.doing = has_heard ? rank::activity::running : rank::activity::stopped;
        for (int round = 0; round < 3; ++round) {
            settle();
            ASSERT_TRUE(run_until(
                [&] { return uct_iface_event_arm(receiver->iface(), UCT_EVENT_RECV) == UCS_OK; }));
        }
        receiver->doing = rank::activity::computing;
        run_for(5ms);
        ASSERT_EQ(poll(&readable, 1, 0), 0) << has_heard;
        const uint64_t before = ring_messages(*receiver);
        ASSERT_TRUE(sender.try_send(16));
        EXPECT_TRUE(run_until([&] { return poll(&readable, 1, 0) == 1; }, 50ms)) << has_heard;
        receiver->doing = sender.source.doing = rank::activity::running;
        ASSERT_TRUE(all_arrive());
        EXPECT_EQ(ring_messages(*receiver) - before, has_heard ? 0U : 1U);
    }
}

TEST_P(rings, of_a_sleeper_are_left_by_a_sender_that_only_computes) {
    flow& sender = open();
    sender.source.doing = rank::activity::computing;
    fall_asleep();
    run_for(2s);
    const uint64_t before = ring_messages(*receiver);
    const int64_t events = counter("completion_events", receiver->node);
    ASSERT_TRUE(sender.try_send(16));
    settle();
    EXPECT_GT(counter("completion_events", receiver->node), events);
    receiver->doing = sender.source.doing = rank::activity::running;
    ASSERT_TRUE(all_arrive());
    EXPECT_EQ(ring_messages(*receiver), before);
}

TEST_P(rings, of_a_sleeper_are_freed_when_their_sender_goes_without_releasing_them) {
    for (const bool is_killed : {false, true}) {
        if (is_killed && is("xrc_mlx4")) {
            break; // which cannot tell a dead sender from a stopped one
        }
        flow& sender = open();
        sender.source.doing = rank::activity::computing;
        fall_asleep();
        run_for(300ms);
        const int64_t regions = counter("mrs", receiver->node);
        is_killed ? kill(sender.source) : remove(sender.source);
        receiver->doing = rank::activity::running;
        EXPECT_TRUE(run_until([&] {
            uct_iface_event_arm(receiver->iface(), UCT_EVENT_RECV);
            return counter("mrs", receiver->node) < regions;
        })) << is_killed;
        expect_no_failure();
    }
}

TEST_P(rings, do_not_let_a_receiver_sleep_on_a_message) {
    flow& sender = open();
    receiver->doing = rank::activity::computing;
    ASSERT_TRUE(sender.try_send(16));
    ASSERT_EQ(flush(sender.ep), UCS_OK);
    EXPECT_EQ(uct_iface_event_arm(receiver->iface(), UCT_EVENT_RECV), UCS_ERR_BUSY);
}

TEST_P(rings, follow_the_busy_senders_within_bounded_memory) {
    constexpr int64_t ring_size = 1 << 20;
    receiver = &add(1, {{"MLX4_EAGER_RINGS", "2"},
                        {"RC_MLX4_EAGER_RING_SIZE", "1m"},
                        {"XRC_MLX4_EAGER_RING_SIZE", "1m"}});
    add_senders(*receiver, 6, 1);
    for (size_t first = 0; first < flows_.size(); first += 2) {
        for (int round = 0; round < 30; ++round) {
            ASSERT_TRUE(delivers(flows_[first], 100) && delivers(flows_[first + 1], 100));
        }
        EXPECT_TRUE(takes_ring(flows_[first]) && takes_ring(flows_[first + 1])) << first;
    }
    EXPECT_FALSE(takes_ring(flows_[0]));
    const int64_t with_rings = counter("pinned_bytes", 1);
    ASSERT_TRUE(run_until([&] {
        uct_iface_event_arm(receiver->iface(), UCT_EVENT_RECV); // which recalls them
        return counter("pinned_bytes", 1) <= with_rings - 2 * ring_size;
    }));
    settle();
    EXPECT_EQ(counter("pinned_bytes", 1), with_rings - 2 * ring_size);
}

TEST_P(rings, are_done_without_while_no_memory_can_be_registered) {
    const int node = new_node();
    receiver = &add(node, with_rings({}));
    flow& sender = add_flow(add(0), *receiver);
    refuse_registrations(node);
    chat(sender, 300);
    EXPECT_EQ(ring_messages(*receiver), 0U);
    allow_registrations(node);
    chat(sender, 600);
    EXPECT_TRUE(takes_ring(sender));
}

using xrc_rings = rings;
MLX4_ON(xrc_rings, "xrc_mlx4");

TEST_P(xrc_rings, lose_and_repeat_nothing_when_a_neighbours_bad_key_forces_a_replay) {
    flow& sender = open();
    rank& neighbour = add(1);
    memory& revoked = neighbour.allocate(4096);
    revoked.deregister();
    uct_ep_h doomed = connect(sender.source, neighbour);
    const uint64_t word = 1;
    ASSERT_EQ(sender.burst(5, 16), 5U);
    ASSERT_EQ(uct_ep_put_short(doomed, &word, sizeof word, revoked.address(), revoked.key()),
              UCS_OK);
    const uint64_t before = ring_messages(*receiver);
    for (const size_t length : {16, 500, 8256, 16}) {
        ASSERT_TRUE(sender.try_send(length));
    }
    ASSERT_TRUE(all_arrive());
    EXPECT_EQ(ring_messages(*receiver) - before, 8U);
    ASSERT_THAT(sender.source.failures, SizeIs(1));
    EXPECT_EQ(sender.source.failures[0].ep, doomed);
    EXPECT_THAT(take_log(), SizeIs(1));
    EXPECT_TRUE(takes_ring(sender));
}

TEST_P(xrc_rings, deliver_what_lies_behind_long_messages_though_the_sender_is_gone) {
    for (const bool leaves : {false, true}) {
        flow& sender = open();
        receiver->doing = rank::activity::computing;
        for (int i = 0; i < 10; ++i) {
            ASSERT_TRUE(sender.try_send(8256) && sender.try_send(16));
        }
        ASSERT_EQ(flush(sender.ep), UCS_OK);
        leaves ? remove(sender.source) : sender.source.destroy(sender.ep);
        settle();
        receiver->doing = rank::activity::running;
        EXPECT_TRUE(run_until([&] { return sender.has_arrived(); })) << leaves;
        expect_no_failure();
    }
}

} // namespace
} // namespace uct_test
