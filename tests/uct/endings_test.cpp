// SPDX-License-Identifier: BSD-3-Clause
// How a connection ends: who hears of it, when, and what is freed.
#include "tests/uct/qp_watch.h"
#include "tests/uct/traffic.h"

namespace uct_test {
namespace {

class endings : public traffic {};
MLX4_ON_RC_AND_XRC(endings);

// In failover mode UCP repeats an operation that fails at once, until the handler has moved it.
TEST_P(endings, no_operation_returns_an_error_before_the_handler_has_run) {
    for (const bool says_goodbye : {true, false}) {
        rank& sender = add(0);
        rank& receiver = add(1);
        uct_ep_h ep = connect(sender, receiver);
        const uct_iov_t piece = sender.allocate(4096).piece(0, 1000);
        const std::vector<operation> operations{
            [&] { return send_short(ep, pattern(1)); },
            [&] { return send_packed(ep, pattern(1, 2000)); },
            [&] { return uct_ep_put_short(ep, nullptr, 0, 0, 0); },
            [&] { return uct_ep_get_zcopy(ep, &piece, 1, 8, 0, nullptr); },
            [&] { return uct_ep_atomic64_post(ep, UCT_ATOMIC_OP_ADD, 1, 8, 0); },
            [&] { return uct_ep_atomic32_post(ep, UCT_ATOMIC_OP_ADD, 1, 8, 0); },
            [&] { return uct_ep_flush(ep, 0, nullptr); }};
        const auto try_each = [&] {
            for (const operation& attempt : operations) {
                const ucs_status_t status = attempt();
                EXPECT_EQ(UCS_STATUS_IS_ERR(status) && status != UCS_ERR_NO_RESOURCE,
                          !sender.failures.empty())
                    << ucs_status_string(status) << ", operation " << &attempt - operations.data();
            }
        };
        // A completion runs before the handler, and may send too.
        continuation sends_again([&](ucs_status_t) { try_each(); });
        receiver.doing = rank::activity::stopped;
        if (says_goodbye) {
            remove(receiver);
            settle();
        } else {
            kill(receiver);
            ASSERT_EQ(uct_ep_put_zcopy(ep, &piece, 1, 8, 0, &sends_again), UCS_INPROGRESS);
        }
        EXPECT_TRUE(run_until([&] {
            try_each();
            return !sender.failures.empty() || HasFailure();
        }));
        settle();
        remove(sender);
        EXPECT_THAT(take_log(), SizeIs(1));
    }
}

class closing : public traffic {};
MLX4_ON_EVERY_TRANSPORT(closing);

TEST_P(closing, says_one_goodbye_to_a_peer_that_has_everything_and_does_not_wait_for_it) {
    rank& survivor = add(0, {{"MLX4_CLOSE_TIMEOUT", "300ms"}});
    rank& peer = add(1);
    memory& words = peer.allocate(4096);
    uct_ep_h ep = connect(survivor, peer);
    stream(ep, 3);
    if (!is("ud_mlx4")) { // RC uses the channel for nothing else
        EXPECT_EQ(uct_ep_atomic32_post(ep, UCT_ATOMIC_OP_ADD, 1, words.address(), words.key()),
                  UCS_OK);
    }
    EXPECT_EQ(flush(ep), UCS_OK);
    run_for(300ms);
    kill(peer);
    survivor.destroy(ep);
    settle();
    const int64_t before = counter("ud_wqes", 0);
    remove(survivor);
    EXPECT_EQ(counter("ud_wqes", 0) - before, 1);
}

// Credits and offers of a ring fall due at some counts, and then go to a peer that has left.
TEST_P(endings, a_rank_that_only_receives_outlives_its_sender_at_every_count) {
    const auto outlives = [&](size_t count, const settings& chosen) {
        SCOPED_TRACE(std::to_string(count) + " messages");
        rank& sender = add(0, chosen);
        rank& receiver = add(1, chosen);
        flow& only = add_flow(sender, receiver);
        ASSERT_TRUE(delivers(only, count - 1));
        ASSERT_TRUE(run_until([&] { return only.try_send(); }));
        receiver.doing = rank::activity::computing;
        ASSERT_EQ(flush(only.ep), UCS_OK);
        remove(sender);
        receiver.doing = rank::activity::running;
        run_for(400ms);
        EXPECT_TRUE(only.has_arrived());
        EXPECT_THAT(receiver.failures, IsEmpty());
        EXPECT_TRUE(receiver.is_flushed());
        remove(receiver);
    };
    for (size_t count = 1; count <= 70 && !HasFailure(); ++count) {
        outlives(count, {{"RC_FC_WND_SIZE", "16"}, {"IB_RX_QUEUE_LEN", "32"}});
    }
    for (const size_t round : {128, 256, 384, 512}) {
        for (size_t count = round - 2; count <= round + 1 && !HasFailure(); ++count) {
            outlives(count, {});
        }
    }
}

class xrc_endings : public traffic {
protected:
    static constexpr milliseconds channel_timeout = 3s;

    // An XRC rank without connections has its UD QP alone.
    static bool has_no_connection(const rank& one) { return counter("qps", one.node) == 1; }
};
MLX4_ON(xrc_endings, "xrc_mlx4");

TEST_P(xrc_endings, a_sender_that_is_stopped_for_long_keeps_its_session) {
    for (const size_t history : {1, 100}) { // the second earns an eager ring
        rank& sender = add(0);
        rank& receiver = add(1);
        flow& only = add_flow(sender, receiver);
        ASSERT_TRUE(delivers(only, history));
        sender.doing = rank::activity::stopped;
        uct_iface_event_arm(receiver.iface(), UCT_EVENT_RECV); // which asks for the ring back
        run_for(6 * channel_timeout);
        sender.doing = rank::activity::running;
        EXPECT_TRUE(delivers(only, 1000));
    }
    expect_no_failure();
}

TEST_P(xrc_endings, a_stopped_sender_keeps_its_session_while_others_take_further_srqs) {
    rank& receiver = add(1, {{"XRC_MLX4_RX_SMALL_QUEUE_LEN", "32"}});
    flow& first = add_flow(add(0), receiver);
    first.source.doing = rank::activity::stopped;
    add_senders(receiver, 12, 6);
    run_for(6 * channel_timeout);
    first.source.doing = rank::activity::running;
    EXPECT_TRUE(all_deliver(100, {8, 3000}));
    expect_no_failure();
}

TEST_P(xrc_endings, a_receiver_frees_a_dead_senders_target_when_a_new_sender_needs_it) {
    rank& receiver = add(new_node({"max_qps=4"}));
    rank& late = add(2); // before the others go, so that it does not get the number of their QPs
    for (int dead = 0; dead < 3; ++dead) {
        ASSERT_TRUE(delivers(add_flow(add(0), receiver), 10));
    }
    for (flow& each : flows_) {
        kill(each.source);
    }
    run_for(100ms);
    ASSERT_EQ(counter("qps", receiver.node), 4);
    EXPECT_TRUE(delivers(begin_flow(late, receiver), 10));
    expect_no_failure();
}

// UCP signals its wire-up request, and then neither sends nor checks until the answer comes.
TEST_P(xrc_endings, an_endpoint_whose_signalled_message_may_be_unanswered_fails_with_its_peer) {
    for (const bool says_goodbye : {true, false}) {
        rank& sender = add(0);
        rank& receiver = add(1);
        uct_ep_h waiting = connect(sender, receiver);
        uct_ep_h answered = connect(sender, receiver);
        receiver.doing = rank::activity::computing;
        bytes request = pattern(1);
        for (uct_ep_h ep : {waiting, answered}) {
            ASSERT_EQ(
                uct_ep_am_bcopy(ep, rank::am_id, pack_bytes, &request, UCT_SEND_FLAG_SIGNALED), 8);
        }
        stream(answered, 1);
        ASSERT_EQ(flush(answered), UCS_OK);
        receiver.doing = rank::activity::stopped;
        run_for(2 * channel_timeout);
        ASSERT_THAT(sender.failures, IsEmpty());
        says_goodbye ? remove(receiver) : kill(receiver);
        run_for(channel_timeout);
        ASSERT_THAT(sender.failures, SizeIs(1)) << says_goodbye;
        EXPECT_EQ(sender.failures[0].ep, waiting);
        EXPECT_THAT(take_log(), SizeIs(1));
    }
}

TEST_P(xrc_endings, a_receiver_frees_the_target_of_a_sender_that_it_finds_dead) {
    rank& receiver = add(new_node());
    rank& sender = add(0);
    ASSERT_TRUE(delivers(add_flow(sender, receiver), 100));
    uct_ep_h back = connect(receiver, sender);
    kill(sender);
    EXPECT_EQ(uct_ep_check(back, 0, nullptr), UCS_OK);
    run_for(2 * channel_timeout);
    receiver.destroy(back);
    settle();
    EXPECT_TRUE(has_no_connection(receiver));
    EXPECT_THAT(take_log(), SizeIs(receiver.failures.size()));
}

TEST_P(xrc_endings, dead_senders_leave_their_buffers_to_their_successors) {
    rank& receiver =
        add(new_node(), {{"XRC_MLX4_RX_SMALL_QUEUE_LEN", "64"}, {"MLX4_CHANNEL_TIMEOUT", "300ms"}});
    std::vector<std::array<int64_t, 3>> holdings;
    for (int generation = 0; generation < 8; ++generation) {
        rank& sender = add(0);
        for (int i = 0; i < 4; ++i) {
            ASSERT_TRUE(delivers(add_flow(sender, receiver), 50, 3000));
        }
        kill(sender);
        run_for(2s);
        holdings.push_back({counter("qps", receiver.node), counter("srqs", receiver.node),
                            counter("pinned_bytes", receiver.node)});
    }
    EXPECT_EQ(holdings.back(), holdings[3]);
}

TEST_P(xrc_endings, a_sender_that_is_idle_and_computes_keeps_its_session) {
    rank& sender = add(0);
    flow& idle = add_flow(sender, add(1));
    sender.doing = rank::activity::computing;
    run_for(6 * channel_timeout);
    EXPECT_TRUE(idle.try_send());
    EXPECT_TRUE(all_arrive());
    expect_no_failure();
}

// In ERR the adapter completes the receive WQE that a half-received message has taken.
TEST_P(xrc_endings, a_target_is_drained_before_it_is_destroyed) {
    rank& receiver = add(new_node());
    for (const bool says_goodbye : {true, false}) {
        rank& sender = add(0);
        ASSERT_TRUE(delivers(add_flow(sender, receiver), 3));
        uct_ep_h back = connect(receiver, sender);
        says_goodbye ? remove(sender) : kill(sender);
        qp_watch::take_ends_of_targets(); // those of the sender
        EXPECT_EQ(uct_ep_check(back, 0, nullptr), UCS_OK);
        ASSERT_TRUE(run_until([&] { return has_no_connection(receiver); }));
        EXPECT_THAT(take_log(), SizeIs(1));
        EXPECT_THAT(qp_watch::take_ends_of_targets(), ElementsAre(IBV_QPS_ERR));
    }
}

} // namespace
} // namespace uct_test
