// SPDX-License-Identifier: BSD-3-Clause
// The reliability protocol of the UD channel, as ud_mlx4 shows it.
#include "iface/interface.h"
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

    static mlx4::iface_counters& counters_of(const rank& who) {
        return mlx4::abi::base_iface::from<mlx4::interface>(who.iface()).counters();
    }

    static void let_register(const rank& who, bool allowed) {
        const std::string limit = allowed ? "unlimited" : "1";
        ASSERT_EQ(mlx4sim_set(("node" + std::to_string(who.node) + ".mtt_bytes=" + limit).c_str()),
                  0);
    }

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

TEST_P(ud, asks_for_no_completion_of_each_long_message) {
    open({{"UD_MAX_WINDOW", "32"}}); // so that no burst is dropped, for a resend does ask
    constexpr unsigned messages = 640;
    for (const size_t length : {256, 1000, 4000}) {
        const int64_t before = counter("send_cqes", sender->node);
        stream(ep, messages, length);
        ASSERT_EQ(flush(ep), UCS_OK);
        EXPECT_LT(counter("send_cqes", sender->node) - before, messages / 16) << length;
    }
}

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
    EXPECT_EQ(counters_of(*sender).packets_resent.get(), 1U);
    EXPECT_EQ(counters_of(*sender).qps_created.get(), 1U);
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
    open({{"UD_MLX4_RX_MAX_POLL", "256"}}); // so that the receiver keeps up, with one call a turn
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

TEST_P(ud, keeps_its_links_and_its_window_when_nothing_can_be_registered) {
    sender = &add(new_node());
    receiver = &add(new_node({"mtu=256"}));
    ep = connect(*sender, *receiver);
    uct_ep_h idle = connect(*sender, *receiver);
    let_register(*sender, false);
    EXPECT_EQ(fill_window(), 32U);
    EXPECT_EQ(uct_ep_check(idle, 0, nullptr), UCS_OK);
    ASSERT_EQ(flush(ep), UCS_OK);
    receiver->received.clear();
    const std::vector<bytes> in_fragments = stream(ep, 20, 4000);
    ASSERT_EQ(flush(ep), UCS_OK);
    EXPECT_TRUE(receiver->received == in_fragments);
    EXPECT_THAT(sender->failures, IsEmpty());
    EXPECT_GT(counters_of(*sender).refused_registrations.get(), 0U);
}

TEST_P(ud, lets_a_sender_sleep_while_it_waits_for_buffers_and_tries_again_by_timer) {
    sender = &add(new_node(), {{"UD_TIMER_TICK", "1s"}}); // a resend would narrow the window
    receiver = &add(1);
    ep = connect(*sender, *receiver);
    receiver->doing = rank::activity::stopped;
    let_register(*sender, false);
    bool was_sent = false;
    request waiting([&] {
        const ucs_status_t status = send_packed(ep, pattern(1, 1000));
        was_sent = status == UCS_OK;
        return status;
    });
    while (waiting.send() == UCS_OK) {
    }
    ASSERT_EQ(uct_ep_pending_add(ep, &waiting, 0), UCS_OK);
    sender->progress();
    EXPECT_EQ(uct_iface_event_arm(sender->iface(), UCT_EVENT_SEND_COMP), UCS_OK);
    EXPECT_EQ(counters_of(*sender).waits_for(mlx4::wait_reason::buffers).get(), 1U);
    let_register(*sender, true);
    EXPECT_TRUE(run_until([&] { return was_sent; }, 200ms));
    receiver->doing = rank::activity::running;
    EXPECT_EQ(flush(ep), UCS_OK);
}

// UCP takes that for the end of a get that it emulates, and has yet to send.
TEST_P(ud, does_not_call_the_interface_flushed_while_a_request_is_left_to_progress) {
    open();
    sender->doing = rank::activity::computing;
    const unsigned sent = fill_window();
    request waiting([&] { return send_short(ep, pattern(sent)); });
    ASSERT_EQ(uct_ep_pending_add(ep, &waiting, 0), UCS_OK);
    run_for(1s);
    ASSERT_THAT(receiver->received, SizeIs(sent));
    EXPECT_EQ(uct_iface_flush(sender->iface(), 0, nullptr), UCS_INPROGRESS);
    sender->doing = rank::activity::running;
    EXPECT_TRUE(run_until([&] { return uct_iface_flush(sender->iface(), 0, nullptr) == UCS_OK; }));
    EXPECT_THAT(receiver->received, SizeIs(sent + 1));
}

TEST_P(ud, delivers_what_came_while_it_computed_in_order_and_a_poll_at_a_time) {
    constexpr unsigned max_poll = 4;
    open({{"UD_MLX4_RX_MAX_POLL", std::to_string(max_poll)}});
    receiver->doing = rank::activity::computing;
    std::vector<bytes> sent = stream(ep, 10 * max_poll);
    ASSERT_EQ(flush(ep), UCS_OK);
    ASSERT_THAT(receiver->received, IsEmpty());
    // This one is still in the CQ when progress begins.
    ASSERT_EQ(send_short(ep, sent.emplace_back(pattern(sent.size()))), UCS_OK);
    mlx4sim_step();
    for (size_t before = 0; before < sent.size(); before = receiver->received.size()) {
        ASSERT_EQ(uct_iface_event_arm(receiver->iface(), UCT_EVENT_RECV), UCS_ERR_BUSY);
        ASSERT_GT(receiver->progress(), 0U);
        ASSERT_LE(receiver->received.size() - before, max_poll);
    }
    EXPECT_TRUE(receiver->received == sent);
}

TEST_P(ud, has_unexpected_messages_copied_once_it_cannot_spare_their_buffers) {
    for (const bool can_register : {true, false}) {
        for (const rank::activity doing : {rank::activity::running, rank::activity::computing}) {
            sender = &add(0);
            receiver = &add(new_node());
            ep = connect(*sender, *receiver);
            receiver->keeps_messages = true;
            let_register(*receiver, can_register);
            std::vector<bytes> sent;
            while (sent.size() < 1000 && !HasFailure()) {
                receiver->doing = doing;
                std::ranges::copy(stream(ep, 4), std::back_inserter(sent));
                settle();
                receiver->doing = rank::activity::running;
                ASSERT_EQ(flush(ep), UCS_OK);
                settle();
            }
            EXPECT_TRUE(receiver->received == sent);
            EXPECT_LE(receiver->kept.size(), 256U);
        }
    }
}

TEST_P(ud, joins_the_fragments_of_more_senders_than_it_has_buffers_for) {
    receiver = &add(new_node({"mtu=256"}), {{"IB_RX_QUEUE_LEN", "8"}, {"IB_RX_MAX_BUFS", "8"}});
    std::vector<uct_ep_h> eps;
    while (eps.size() < 10) {
        eps.push_back(connect(add(0), *receiver));
    }
    for (uct_ep_h each : eps) { // only the first fragment of each arrives at once
        inject("drop-ud nth=2", 0);
        stream(each, 1, 400);
        settle();
    }
    EXPECT_TRUE(run_until([&] { return receiver->received.size() == eps.size(); }));
}

// In failover mode, UCP retries at once what returns an error, until the handler has told it not
// to.
TEST_P(ud, returns_no_error_and_queues_requests_until_the_error_handler_has_run) {
    open();
    remove(*receiver);
    settle();
    request waiting([&] { return send_short(ep, pattern(1)); });
    EXPECT_EQ(waiting.send(), UCS_ERR_NO_RESOURCE);
    EXPECT_EQ(send_packed(ep, pattern(1)), UCS_ERR_NO_RESOURCE);
    EXPECT_EQ(uct_ep_flush(ep, 0, nullptr), UCS_ERR_NO_RESOURCE);
    EXPECT_EQ(uct_ep_pending_add(ep, &waiting, 0), UCS_OK);
    sender->progress();
    EXPECT_THAT(sender->failures, SizeIs(1));
    EXPECT_EQ(waiting.send(), UCS_ERR_CONNECTION_RESET);
    EXPECT_THAT(take_log(), SizeIs(1));
}

TEST_P(ud, completes_a_check_when_the_peer_answers_or_with_the_failure) {
    open();
    completion alive;
    receiver->doing = rank::activity::stopped;
    ASSERT_EQ(uct_ep_check(ep, 0, &alive), UCS_INPROGRESS);
    run_for(100ms);
    EXPECT_EQ(alive.calls, 0);
    receiver->doing = rank::activity::computing;
    EXPECT_TRUE(run_until([&] { return alive.succeeded(); }));

    uct_ep_h other = connect(*sender, *receiver);
    completion unanswered;
    ASSERT_EQ(uct_ep_check(ep, 0, &unanswered), UCS_INPROGRESS);
    receiver->doing = rank::activity::stopped;
    ASSERT_TRUE(run_until([&] { return unanswered.calls > 0; }));
    EXPECT_EQ(unanswered.status, UCS_ERR_ENDPOINT_TIMEOUT);
    completion too_late;
    ASSERT_EQ(uct_ep_check(other, 0, &too_late), UCS_INPROGRESS);
    settle();
    EXPECT_TRUE(too_late.failed());
    EXPECT_THAT(take_log(), SizeIs(2));
}

// On an adapter each is a firmware command, or an ARP.
TEST_P(ud, asks_the_kernel_for_the_path_to_a_remote_port_only_once) {
    for (const char* link_layer : {"port1=ib", "port1=eth"}) {
        sender = &add(new_node({link_layer}), {{"IB_RX_QUEUE_LEN", "16"}});
        const int far_node = new_node({link_layer});
        connect(*sender, add(far_node));
        const int64_t before = counter("commands", sender->node);
        for (int peers = 0; peers < 3; ++peers) {
            rank& peer = add(far_node);
            connect(*sender, peer);
            remove(peer);
            settle();
        }
        EXPECT_EQ(counter("commands", sender->node), before) << link_layer;
    }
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

TEST_P(ud, a_computing_receiver_with_few_buffers_answers_each_of_many_senders_in_time) {
    const settings few = {{"IB_RX_QUEUE_LEN", "8"}, {"UD_TIMEOUT", "3s"}};
    rank& receiver = add(0, few);
    std::vector<uct_ep_h> eps;
    while (eps.size() < 8) {
        eps.push_back(connect(add(1, few), receiver));
    }
    receiver.doing = rank::activity::computing;
    for (int burst = 0; burst < 100; ++burst) {
        for (uct_ep_h ep : eps) {
            send_short(ep, bytes(8, 'x')); // the windows soon refuse more
        }
        run_for(1ms);
    }
    run_for(7s);
    for (const rank& each : ranks_) {
        EXPECT_THAT(each.failures, IsEmpty());
    }
    receiver.doing = rank::activity::running;
}

} // namespace
} // namespace uct_test
