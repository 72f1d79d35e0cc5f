// SPDX-License-Identifier: BSD-3-Clause
// Messages for which no credit holds a buffer: the SRQ grows as they come.
#include "iface/interface.h"
#include "tests/uct/qp_watch.h"
#include "tests/uct/traffic.h"

#include <thread>

namespace uct_test {
namespace {

using enum rank::activity;

class growing_srq : public traffic {
protected:
    static constexpr size_t long_size = 8256; // too long for an eager ring

    void open(size_t senders, size_t per_rank, const settings& chosen = {}) {
        receiver = &add(new_node(), chosen);
        add_senders(*receiver, senders, per_rank, chosen);
    }

    // The limit event is read by a real thread, so this lets real time pass too.
    [[nodiscard]] bool soon(const condition& done, milliseconds limit = 2s) {
        return run_until(
            [&] {
                std::this_thread::sleep_for(1ms);
                return done();
            },
            limit);
    }

    bool are_senders_flushed() const {
        return std::ranges::all_of(flows_,
                                   [](const flow& each) { return each.source.is_flushed(); });
    }

    uint64_t refused_growths() const {
        auto& iface = mlx4::abi::base_iface::from<mlx4::interface>(receiver->iface());
        return iface.counters().refused_srq_growths.get();
    }

    rank* receiver = nullptr;
};
MLX4_ON_RC_AND_XRC(growing_srq);

// No tick runs here, so the event's handler has to notice by itself.
TEST_P(growing_srq, goes_on_growing_when_it_is_emptied_before_its_limit_is_armed) {
    open(12, 1);
    receiver->doing = stopped;
    qp_watch::before_arming_limits([] {
        mlx4sim_advance(std::chrono::nanoseconds(1ms).count());
        while (mlx4sim_step() != 0) {
        }
    });
    for (flow& each : flows_) {
        EXPECT_EQ(each.burst(100, 3000), 100U);
    }
    EXPECT_TRUE(soon([&] { return are_senders_flushed(); }));
    qp_watch::before_arming_limits(nullptr);
    receiver->doing = running;
    EXPECT_TRUE(all_arrive());
}

TEST_P(growing_srq, grows_by_what_is_unread_and_a_headroom) {
    open(12, 1);
    receiver->doing = computing;
    const int64_t before = counter("pinned_bytes", receiver->node);
    for (flow& each : flows_) {
        EXPECT_EQ(each.burst(100, 3000), 100U);
    }
    ASSERT_TRUE(soon([&] { return are_senders_flushed(); }));
    EXPECT_LE(counter("pinned_bytes", receiver->node) - before, 1200 * 8448 + (2 << 20))
        << "the last step may be rounded up to a huge page";
    EXPECT_EQ(refused_growths(), 0U);
    receiver->doing = running;
    EXPECT_TRUE(all_arrive());
}

TEST_P(growing_srq, counts_a_refusal_and_grows_when_there_is_memory_again) {
    open(12, 1);
    receiver->doing = computing;
    refuse_registrations(receiver->node);
    for (flow& each : flows_) {
        EXPECT_EQ(each.burst(100, 3000), 100U);
    }
    ASSERT_TRUE(soon([&] { return refused_growths() > 0; }));
    EXPECT_FALSE(are_senders_flushed());
    allow_registrations(receiver->node);
    EXPECT_TRUE(soon([&] { return are_senders_flushed(); }));
    receiver->doing = running;
    EXPECT_TRUE(all_arrive());
}

class long_messages : public growing_srq {
protected:
    // Each sender sends one message a round.
    void expect_few_datagrams(size_t rounds, size_t length, milliseconds pause) {
        const int64_t before = counter("ud_wqes");
        for (size_t round = 1; round <= rounds; ++round) {
            run_for(pause);
            for (flow& each : flows_) {
                ASSERT_TRUE(each.try_send(length));
            }
            ASSERT_TRUE(all_arrive());
            settle();
            ASSERT_LE(2 * size_t(counter("ud_wqes") - before), round * flows_.size())
                << "in " << round << " rounds of " << length << " bytes";
        }
    }

    // A rank on the receiver's node, which the first sender reaches through the same QP.
    flow& add_neighbour() { return add_flow(flows_[0].source, add(receiver->node)); }

    // The receiver has no large buffer left, so the first sender's QP stands still.
    void stall() {
        receiver->doing = computing;
        const int64_t before = counter("rnr_naks");
        EXPECT_EQ(flows_[0].burst(12, long_size), 12U);
        settle();
        EXPECT_GT(counter("rnr_naks"), before);
    }
};
MLX4_ON(long_messages, "xrc_mlx4");

TEST_P(long_messages, cost_at_most_half_a_datagram_each_after_any_pause) {
    open(6, 1);
    run_for(20ms); // for the acknowledgements of the handshakes
    for (const milliseconds pause : {1500ms, 0ms, 300ms, 4000ms}) {
        expect_few_datagrams(3, long_size, pause);
    }
}

TEST_P(long_messages, cost_at_most_half_a_datagram_each_from_hundreds_of_senders) {
    open(300, 30);
    for (const size_t length : {257, 1025, 8256}) {
        expect_few_datagrams(12, length, length == 257 ? 300ms : 0ms);
    }
}

TEST_P(long_messages, cost_at_most_half_a_datagram_each_from_4096_senders) {
    open(4096, 128);
    expect_few_datagrams(7, 2000, 0ms);
}

TEST_P(long_messages, arrive_at_once_though_their_sender_never_runs_again) {
    open(8, 1);
    flow& last = flows_.back();
    receiver->doing = computing;
    EXPECT_EQ(last.burst(200, long_size), 200U);
    last.source.doing = stopped;
    settle();
    receiver->doing = running;
    settle();
    EXPECT_TRUE(last.has_arrived());
}

TEST_P(long_messages, of_an_incast_leave_the_way_to_a_neighbour_open) {
    for (const bool was_descheduled : {false, true}) {
        flows_.clear();
        open(300, 75);
        flow& to_neighbour = add_neighbour();
        const int64_t before = counter("ud_wqes");
        receiver->doing = was_descheduled ? stopped : computing;
        std::vector<size_t> left(300, 8);
        const auto post = [&] {
            for (size_t i = 0; i < left.size(); ++i) {
                left[i] -= flows_[i].burst(left[i], long_size);
            }
            return std::ranges::max(left) == 0;
        };
        post();
        settle();
        receiver->doing = computing;
        ASSERT_TRUE(soon(post));
        ASSERT_TRUE(soon([&] { return to_neighbour.try_send(); }));
        EXPECT_TRUE(soon([&] { return to_neighbour.has_arrived(); }));
        EXPECT_LE(counter("ud_wqes") - before, 36);
        receiver->doing = running;
        ASSERT_TRUE(all_arrive());
    }
}

// A rank that cannot pin stands for a stopped one, whose thread for events would run on here.
TEST_P(long_messages, find_some_hundreds_of_buffers_posted_and_short_ones_never_wait) {
    for (const size_t senders : {1, 40, 300}) {
        flows_.clear();
        open(senders, std::min<size_t>(senders, 20));
        flow& to_neighbour = add_neighbour();
        receiver->doing = stopped;
        refuse_registrations(receiver->node);
        const int64_t before = counter("rnr_naks");
        for (size_t i = 0; i < 250; ++i) {
            ASSERT_TRUE(run_until([&] { return flows_[i % senders].try_send(long_size); }, 10ms));
        }
        for (int round = 0; round < 30; ++round) {
            for (size_t i = 0; i < senders; ++i) {
                flows_[i].burst(100, 256);
            }
            settle();
        }
        EXPECT_TRUE(delivers(to_neighbour, 1));
        EXPECT_EQ(counter("rnr_naks"), before) << senders << " senders";
        allow_registrations(receiver->node);
        receiver->doing = running;
        ASSERT_TRUE(all_arrive());
    }
}

TEST_P(long_messages, that_are_read_at_once_never_find_even_a_short_srq_empty) {
    receiver = &add(1, {{"IB_RX_QUEUE_LEN", "16"}});
    rank& sender = add(0);
    EXPECT_TRUE(delivers(add_flow(*receiver, sender), 1)); // so it has polled before it has SRQs
    flow& stream = add_flow(sender, *receiver);
    const int64_t before = counter("rnr_naks");
    for (int round = 0; round < 100; ++round) {
        ASSERT_TRUE(delivers(stream, 2, long_size));
    }
    EXPECT_EQ(counter("rnr_naks"), before);
}

TEST_P(long_messages, wait_for_a_buffer_for_ever_whatever_the_retry_count) {
    open(1, 1, {{"IB_RX_QUEUE_LEN", "8"}, {"RC_RNR_RETRY_COUNT", "1"}});
    stall();
    run_for(1s);
    receiver->doing = running;
    EXPECT_TRUE(all_arrive());
    expect_no_failure();
}

TEST_P(long_messages, that_wait_fail_no_neighbour_when_their_endpoint_is_destroyed) {
    open(1, 1, {{"IB_RX_QUEUE_LEN", "8"}, {"RC_TIMEOUT", "2ms"}});
    flow& to_neighbour = add_neighbour();
    rank& sender = flows_[0].source;
    uct_ep_h leaving = connect(sender, *receiver);
    const uct_iov_t piece = sender.allocate(long_size).piece(0, long_size);
    stall();
    completion canceled;
    ASSERT_EQ(uct_ep_am_zcopy(leaving, rank::am_id, nullptr, 0, &piece, 1, 0, &canceled),
              UCS_INPROGRESS);
    ASSERT_EQ(to_neighbour.burst(5), 5U);
    mlx4sim_resume();
    sender.destroy(leaving);
    EXPECT_TRUE(canceled.failed());
    receiver->doing = running;
    EXPECT_TRUE(all_arrive());
    EXPECT_TRUE(all_deliver(20, {8, long_size}));
    expect_no_failure();
}

TEST_P(long_messages, keep_their_place_among_short_ones_when_a_cqe_overtakes_others) {
    open(1, 1, {{"MLX4_EAGER_RINGS", "0"}});
    connect(*receiver, flows_[0].source);
    ibv_cq* const cq = qp_watch::newest(IBV_QPT_XRC_SEND)->send_cq;
    for (const auto& [earlier, last] : {std::pair<size_t, size_t>{8, long_size}, {long_size, 8}}) {
        for (unsigned distance = 1; distance <= 3; ++distance) {
            ASSERT_EQ(flows_[0].burst(distance, earlier), distance);
            ASSERT_TRUE(flows_[0].try_send(last));
            while (mlx4sim_step() != 0) {
            }
            qp_watch::let_newest_cqe_overtake(cq, distance);
            ASSERT_TRUE(all_arrive());
            settle();
        }
    }
}

TEST_P(long_messages, cost_an_idle_rank_at_most_6_mib_and_no_more_while_it_keeps_up) {
    open(1, 1);
    add_flow(*receiver, flows_[0].source);
    run_for(500ms);
    EXPECT_LE(counter("pinned_bytes", receiver->node), 6 << 20);

    ASSERT_TRUE(delivers(flows_[0], 1, long_size));
    const int64_t before = counter("pinned_bytes", receiver->node);
    for (int round = 0; round < 100; ++round) {
        ASSERT_TRUE(delivers(flows_[0], 10, long_size));
    }
    EXPECT_EQ(counter("pinned_bytes", receiver->node), before);
}

} // namespace
} // namespace uct_test
