// SPDX-License-Identifier: BSD-3-Clause
// Messages flow while their sender, their receiver or a third rank computes or is stopped.
#include "tests/uct/traffic.h"

#include <thread>

namespace uct_test {
namespace {

using enum rank::activity;

class computing_ranks : public traffic {
protected:
    // No message, few, and enough to earn an eager ring and to renew the credits.
    static constexpr std::array<size_t, 3> histories{0, 5, 700};
    static constexpr size_t burst = 200;

    flow& flow_after(size_t history) {
        rank& sender = add(0);
        receiver = &add(1);
        flow& made = add_flow(sender, *receiver);
        EXPECT_TRUE(delivers(made, history));
        settle();
        return made;
    }

    rank* receiver = nullptr;
};
MLX4_ON_RC_AND_XRC(computing_ranks);

TEST_P(computing_ranks, get_their_200_small_messages_out_before_they_compute) {
    for (const size_t history : histories) {
        flow& posted = flow_after(history);
        const int64_t before = counter("rnr_naks");
        EXPECT_EQ(posted.burst(burst, 16), burst) << "after " << history;
        posted.source.doing = stopped;
        settle();
        EXPECT_TRUE(posted.has_arrived()) << "after " << history;
        EXPECT_EQ(counter("rnr_naks"), before) << "after " << history;
        posted.source.doing = running;
    }
}

TEST_P(computing_ranks, take_200_small_messages_and_can_be_read_behind_them) {
    for (const size_t history : histories) {
        flow& posted = flow_after(history);
        memory& far = receiver->allocate(1 << 20);
        const uct_iov_t near = posted.source.allocate(1 << 20).piece(0, 1 << 20);
        const int64_t before = counter("rnr_naks");
        receiver->doing = computing;
        EXPECT_EQ(posted.burst(burst, 16), burst) << "after " << history;
        completion read;
        EXPECT_EQ(uct_ep_get_zcopy(posted.ep, &near, 1, far.address(), far.key(), &read),
                  UCS_INPROGRESS);
        settle();
        EXPECT_TRUE(read.succeeded()) << "after " << history;
        EXPECT_EQ(counter("rnr_naks"), before) << "after " << history;
        receiver->doing = running;
        ASSERT_TRUE(run_until([&] { return posted.has_arrived() && read.calls > 0; }));
    }
}

TEST_P(computing_ranks, take_200_small_messages_from_each_of_several_senders) {
    receiver = &add(1);
    add_senders(*receiver, 6, 1);
    receiver->doing = computing;
    for (flow& each : flows_) {
        EXPECT_EQ(each.burst(burst), burst);
    }
    // RC adds buffers on an event of the device, which a real thread reads.
    EXPECT_TRUE(run_until(
        [&] {
            std::this_thread::sleep_for(1ms);
            return std::ranges::all_of(flows_, [](flow& each) { return each.source.is_flushed(); });
        },
        5s));
    receiver->doing = running;
    EXPECT_TRUE(all_arrive());
}

TEST_P(computing_ranks, take_a_first_message_of_any_length) {
    receiver = &add(1);
    const std::vector<size_t> lengths = every_kind_of_length(*receiver);
    add_senders(*receiver, lengths.size(), 1);
    receiver->doing = computing;
    for (size_t i = 0; i < lengths.size(); ++i) {
        EXPECT_TRUE(flows_[i].try_send(lengths[i])) << lengths[i] << " bytes";
        flows_[i].source.doing = computing;
    }
    settle();
    receiver->doing = running;
    EXPECT_TRUE(all_arrive());
}

TEST_P(computing_ranks, get_all_of_a_halo_exchange_out_before_each_step) {
    constexpr int nodes = 8;
    constexpr size_t messages_per_peer = 4;
    for (int i = 0; i < 2 * nodes; ++i) {
        add(i % nodes);
    }
    for (rank& from : ranks_) {
        for (rank& to : ranks_) {
            if (from.node != to.node) {
                begin_flow(from, to);
            }
        }
    }
    await_connections();
    size_t stayed = 0;
    for (int step = 0; step < 40; ++step) {
        for (flow& each : flows_) {
            stayed += messages_per_peer - each.burst(messages_per_peer, 64);
        }
        ASSERT_TRUE(all_arrive());
    }
    EXPECT_EQ(stayed, 0U);
}

TEST_P(computing_ranks, delay_only_their_own_traffic_however_many_they_are) {
    rank& sender = add(0);
    flow& to_listener = add_flow(sender, add(1));
    // 70 endpoints. A rank with few buffers, or a stopped one, leaves RC's requests in the adapter.
    for (int i = 0; i < 14; ++i) {
        rank& peer = add(1, i % 3 == 0 ? settings{{"IB_RX_QUEUE_LEN", "256"}} : settings{});
        for (int endpoints = 0; endpoints < 5; ++endpoints) {
            add_flow(sender, peer);
        }
        peer.doing = i % 3 == 1 ? stopped : computing;
    }
    for (int round = 0; round < 6; ++round) {
        for (size_t i = 1; i < flows_.size(); ++i) {
            flows_[i].burst(90);
            flows_[i].burst(10, 1500);
        }
        settle();
    }
    for (const size_t length : every_kind_of_length(sender)) {
        ASSERT_TRUE(run_until([&] { return to_listener.try_send(length); }, 100ms)) << length;
        ASSERT_TRUE(run_until([&] { return to_listener.has_arrived(); }, 100ms)) << length;
    }
    for (rank& each : ranks_) {
        each.doing = running;
    }
    EXPECT_TRUE(all_arrive());
}

// Two ranks with endpoints to each other, and the default time-outs.
class long_pause : public traffic {
protected:
    static constexpr milliseconds pause = 40s;

    void SetUp() override {
        traffic::SetUp();
        const settings defaults{{"MLX4_CHANNEL_TIMEOUT", "30s"}, {"RC_TIMEOUT", "1s"}};
        active = &add(0, defaults);
        paused = &add(1, defaults);
        there = &add_flow(*active, *paused);
        back = &add_flow(*paused, *active);
    }

    // The active rank wants to send more than any window holds, and checks its peer as UCP does.
    void send_through_pause() {
        size_t left = 3000;
        request waiting([&] {
            left -= there->burst(left);
            return left == 0 ? UCS_OK : UCS_ERR_NO_RESOURCE;
        });
        paused->doing = stopped;
        ASSERT_EQ(waiting.send(), UCS_ERR_NO_RESOURCE);
        ASSERT_EQ(uct_ep_pending_add(there->ep, &waiting, 0), UCS_OK);
        for (int checks = 0; checks < 8; ++checks) {
            EXPECT_EQ(uct_ep_check(there->ep, 0, nullptr), UCS_OK);
            run_for(pause / 8);
        }
        uct_ep_pending_purge(
            there->ep, [](uct_pending_req_t*, void*) {}, nullptr);
        paused->doing = running;
    }

    void expect_both_go_on() {
        expect_no_failure();
        EXPECT_TRUE(all_deliver(1000, {8, 3000}));
        run_for(1s);
        expect_no_failure();
    }

    rank* active = nullptr;
    rank* paused = nullptr;
    flow* there = nullptr;
    flow* back = nullptr;
};
MLX4_ON_RC_AND_XRC(long_pause);

TEST_P(long_pause, of_a_stopped_rank_fails_nothing) {
    send_through_pause();
    expect_both_go_on();
}

// UCP keeps its asynchronous thread out during some of its callbacks.
TEST_P(long_pause, in_a_callback_fails_nothing) {
    const auto check_message = paused->on_message;
    bool has_paused = false;
    paused->on_message = [&](const bytes& message) {
        check_message(message);
        if (!std::exchange(has_paused, true)) {
            send_through_pause();
        }
    };
    ASSERT_TRUE(there->try_send());
    ASSERT_TRUE(run_until([&] { return has_paused; }));
    expect_both_go_on();
}

TEST_P(long_pause, only_delays_a_32_bit_atomic) {
    memory& words = paused->allocate(4096);
    paused->doing = stopped;
    ASSERT_EQ(retry([&] {
                  return uct_ep_atomic32_post(there->ep, UCT_ATOMIC_OP_ADD, 1, words.address(),
                                              words.key());
              }),
              UCS_OK);
    run_for(pause);
    paused->doing = running;
    ASSERT_EQ(flush(there->ep), UCS_OK);
    EXPECT_EQ(words.word<uint32_t>(0), 1U);
    expect_both_go_on();
}

} // namespace
} // namespace uct_test
