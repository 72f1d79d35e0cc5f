// SPDX-License-Identifier: BSD-3-Clause
// The reliability protocol of the UD channel, as ud_mlx4 shows it.
#include "tests/uct/cluster.h"

#include <malloc.h>

namespace uct_test {
namespace {

class ud : public cluster {
protected:
    void open(const settings& chosen = {}) {
        sender = &add(0, chosen);
        receiver = &add(1, chosen);
        ep = connect(*sender, *receiver);
    }

    static int64_t packets_from(const rank& who) { return counter("ud_wqes", who.node); }

    unsigned fill_window() {
        unsigned count = 0;
        while (send_short(ep, pattern(count)) == UCS_OK) {
            ++count;
        }
        return count;
    }

    rank* sender = nullptr;
    rank* receiver = nullptr;
    uct_ep_h ep = nullptr;
};
MLX4_ON(ud, "ud_mlx4");

// Sequence numbers start just before they wrap, so this and every other test crosses the wrap.
TEST_P(ud, delivers_once_and_in_order_through_loss_duplication_and_reordering) {
    sender = &add(0);
    receiver = &add(1);
    for (const char* fault : {"ud_loss=0.15", "ud_dup=0.15", "ud_reorder=0.15"}) {
        mlx4sim_set(fault);
    }
    ep = sender->connect(*receiver);
    uct_ep_h back = receiver->connect(*sender);
    std::vector<bytes> forth;
    std::vector<bytes> replies;
    for (size_t round = 0; round < 100; ++round) {
        std::ranges::copy(stream(ep, 30, 8 + round * 40), std::back_inserter(forth));
        std::ranges::copy(stream(back, round % 7), std::back_inserter(replies));
    }
    ASSERT_EQ(flush(ep), UCS_OK);
    ASSERT_EQ(flush(back), UCS_OK);
    settle();
    EXPECT_TRUE(receiver->received == forth);
    EXPECT_TRUE(sender->received == replies);
}

TEST_P(ud, repairs_a_gap_with_one_packet_and_no_timer) {
    open();
    inject("drop-ud nth=2", sender->node);
    const int64_t before = packets_from(*sender);
    const std::vector<bytes> sent = stream(ep, 5);
    settle();
    EXPECT_EQ(receiver->received, sent);
    EXPECT_EQ(packets_from(*sender) - before, 6);
}

// The numbers start within 64 of their wrap, so some link loses the last packet before it.
TEST_P(ud, repairs_a_gap_at_the_wrap_of_its_sequence_numbers_with_no_timer) {
    for (int offset = 0; offset < 2; ++offset) {
        seed_everything(7);
        open();
        std::vector<bytes> sent = stream(ep, offset);
        while (sent.size() < 70) {
            inject("drop-ud nth=1", sender->node);
            std::ranges::copy(stream(ep, 2), std::back_inserter(sent));
            settle();
            ASSERT_EQ(receiver->received.size(), sent.size());
        }
        EXPECT_EQ(receiver->received, sent);
    }
}

TEST_P(ud, resends_a_lost_last_packet_after_the_timer_tick) {
    open({{"UD_TIMER_TICK", "50ms"}});
    inject("drop-ud nth=1", sender->node);
    stream(ep, 1);
    run_for(45ms);
    EXPECT_THAT(receiver->received, IsEmpty());
    run_for(10ms);
    EXPECT_THAT(receiver->received, SizeIs(1));
}

TEST_P(ud, backs_off_while_the_peer_is_silent) {
    open({{"UD_TIMEOUT", "60s"}});
    receiver->doing = rank::activity::stopped;
    stream(ep, 1);
    const auto packets_in = [&](milliseconds time) {
        const int64_t before = packets_from(*sender);
        run_for(time);
        return packets_from(*sender) - before;
    };
    EXPECT_GE(packets_in(200ms), 5);
    run_for(2s);
    EXPECT_LE(packets_in(1s), 2) << "one resend and one probe";
    receiver->doing = rank::activity::running;
    EXPECT_EQ(flush(ep), UCS_OK);
    EXPECT_THAT(receiver->received, SizeIs(1));
}

TEST_P(ud, widens_its_window_under_load_and_narrows_it_after_loss) {
    open();
    const unsigned first = fill_window();
    stream(ep, 5000);
    ASSERT_EQ(flush(ep), UCS_OK);
    const unsigned wide = fill_window();
    EXPECT_GT(wide, 2 * first);
    ASSERT_EQ(flush(ep), UCS_OK);
    inject("drop-ud nth=1", sender->node);
    stream(ep, 2);
    ASSERT_EQ(flush(ep), UCS_OK);
    EXPECT_EQ(fill_window(), wide / 2);
}

TEST_P(ud, carries_acknowledgements_on_replies) {
    constexpr int rounds = 200;
    open();
    uct_ep_h back = connect(*receiver, *sender);
    receiver->on_message = [&](const bytes& message) {
        EXPECT_EQ(send_short(back, message), UCS_OK);
    };
    const int64_t before = counter("ud_wqes");
    for (int round = 0; round < rounds; ++round) {
        ASSERT_EQ(send_short(ep, pattern(round)), UCS_OK);
        mlx4sim_step();
        receiver->progress();
        mlx4sim_step();
        sender->progress();
    }
    EXPECT_THAT(sender->received, SizeIs(rounds));
    EXPECT_EQ(counter("ud_wqes") - before, 2 * rounds);
}

TEST_P(ud, connects_when_both_sides_begin_whichever_packet_is_lost) {
    for (int lost = 1; lost <= 6; ++lost) {
        rank& left = add(0);
        rank& right = add(1);
        ASSERT_EQ(mlx4sim_inject(("drop-ud nth=" + std::to_string(lost)).c_str()), 0);
        uct_ep_h to_right = left.connect(right);
        uct_ep_h to_left = right.connect(left);
        const std::vector<bytes> forth = stream(to_right, 3);
        const std::vector<bytes> back = stream(to_left, 3);
        ASSERT_EQ(flush(to_right), UCS_OK);
        ASSERT_EQ(flush(to_left), UCS_OK);
        EXPECT_EQ(right.received, forth);
        EXPECT_EQ(left.received, back);
    }
}

TEST_P(ud, takes_a_peer_that_computes_for_minutes_for_slow_and_not_dead) {
    open({{"IB_RX_QUEUE_LEN", "16"}});
    receiver->doing = rank::activity::computing;
    const unsigned sent = fill_window();
    run_for(30s); // ten times the time-out
    EXPECT_THAT(receiver->received, IsEmpty());
    receiver->doing = rank::activity::running;
    EXPECT_EQ(flush(ep), UCS_OK);
    EXPECT_THAT(receiver->received, SizeIs(sent));
}

TEST_P(ud, ignores_what_is_meant_for_an_earlier_owner_of_its_qp) {
    open();
    bytes stale = receiver->iface_address();
    stale[24] ^= 1; // the channel's id follows the port's address
    uct_ep_h misled = sender->create_endpoint(stale);
    stream(misled, 1);
    ASSERT_TRUE(run_until([&] { return !sender->failures.empty(); }, 10ms));
    EXPECT_THAT(take_log(), ElementsAre(HasSubstr("the peer has exited")));
    EXPECT_THAT(receiver->received, IsEmpty());
}

TEST_P(ud, ignores_packets_of_a_link_that_it_has_given_up) {
    open();
    uct_ep_h back = connect(*receiver, *sender);
    // The receiver gives up on a sender that is only stopped, which does not hear of it.
    sender->doing = rank::activity::stopped;
    mlx4sim_set("ud_loss=1");
    stream(back, 1);
    ASSERT_TRUE(run_until([&] { return !receiver->failures.empty(); }));
    settle();
    mlx4sim_set("ud_loss=0");
    sender->doing = rank::activity::running;

    stream(ep, 3);
    EXPECT_EQ(flush(ep), UCS_ERR_CONNECTION_RESET);
    EXPECT_THAT(receiver->received, IsEmpty());
    uct_ep_h fresh = connect(*sender, *receiver);
    const std::vector<bytes> sent = stream(fresh, 3);
    EXPECT_EQ(flush(fresh), UCS_OK);
    EXPECT_EQ(receiver->received, sent);
    EXPECT_THAT(take_log(), SizeIs(2));
}

TEST_P(ud, splits_messages_for_a_peer_with_a_smaller_mtu) {
    sender = &add(0);
    receiver = &add(new_node({"mtu=512"}));
    ep = connect(*sender, *receiver);
    mlx4sim_set("ud_loss=0.05");
    mlx4sim_set("ud_reorder=0.05");
    std::vector<bytes> sent;
    for (const size_t length : {495, 496, 497, 976, 977, 2000, 4080}) {
        std::ranges::copy(stream(ep, 5, length), std::back_inserter(sent));
    }
    ASSERT_EQ(flush(ep), UCS_OK);
    EXPECT_TRUE(receiver->received == sent);
}

TEST_P(ud, fails_only_the_link_whose_buffer_is_not_registered) {
    open();
    rank& bystander = add(2);
    uct_ep_h other = connect(*sender, bystander);
    uct_iov_t piece = sender->allocate(4096).piece(0, 100);
    piece.buffer = &piece;
    completion done;
    ASSERT_EQ(uct_ep_am_zcopy(ep, rank::am_id, nullptr, 0, &piece, 1, 0, &done), UCS_INPROGRESS);
    const std::vector<bytes> sent = stream(other, 10);
    EXPECT_EQ(flush(other), UCS_OK);
    EXPECT_EQ(bystander.received, sent);
    EXPECT_TRUE(done.failed());
    EXPECT_THAT(take_log(), ElementsAre(HasSubstr("local protection error")));
}

TEST_P(ud, needs_at_most_256_bytes_for_an_idle_endpoint_with_a_peer_of_its_own) {
    constexpr size_t endpoints = 45; // UCX cannot poll many more interfaces
    if (mallinfo2().uordblks == 0) {
        GTEST_SKIP() << "a sanitizer has replaced malloc, whose statistics this needs";
    }
    std::vector<bytes> addresses;
    for (size_t i = 0; i < endpoints; ++i) {
        addresses.push_back(add(1).iface_address());
    }
    rank& hub = add(0);
    std::vector<uct_ep_h> eps;
    for (const bytes& address : addresses) {
        eps.push_back(hub.create_endpoint(address));
        settle();
    }
    run_for(50ms);
    // What closing frees, beyond what closing an interface with no endpoint does.
    const auto freed_by_closing = [&](rank& leaving) {
        const size_t before = mallinfo2().uordblks;
        remove(leaving);
        return before - mallinfo2().uordblks;
    };
    const size_t with_endpoints = freed_by_closing(hub) - endpoints * sizeof(uct_ep_h);
    const size_t each = (with_endpoints - freed_by_closing(add(0))) / endpoints;
    EXPECT_LE(each, 256U);
    EXPECT_GE(each, 100U) << "the measurement must have seen them";
}

} // namespace
} // namespace uct_test
