// SPDX-License-Identifier: BSD-3-Clause
// A shortage of pinned memory slows a job down until it passes. One that lasts names its cause.
#include "tests/uct/traffic.h"

namespace uct_test {
namespace {

using testing::Contains;

class shortage : public traffic {
protected:
    void SetUp() override {
        traffic::SetUp();
        sender = &add(new_node());
        receiver = &add(new_node());
    }

    rank* sender = nullptr;
    rank* receiver = nullptr;
};
MLX4_ON_EVERY_TRANSPORT(shortage);

// A handler keeps a message that nobody has asked for yet, as UCP does.
TEST_P(shortage, of_one_registration_does_not_stop_messages_that_are_kept) {
    flow& unexpected = add_flow(*sender, *receiver);
    ASSERT_TRUE(delivers(unexpected, 1, 3000));
    receiver->keeps_messages = true;
    inject("fail-command command=reg_mr", receiver->node);
    EXPECT_TRUE(delivers(unexpected, 1500, 3000));
    inject("fail-command command=reg_mr nth=0", receiver->node);
}

TEST_P(shortage, of_locked_memory_does_not_stop_messages_that_are_kept) {
    remove(*receiver);
    remove(*sender);
    const int node = new_node({"memlock=8m"});
    sender = &add(node);
    receiver = &add(node);
    receiver->keeps_messages = true;
    flow& unexpected = add_flow(*sender, *receiver);
    EXPECT_TRUE(delivers(unexpected, 5000));
    EXPECT_TRUE(delivers(unexpected, 5000, 2000));
}

TEST_P(shortage, does_not_come_of_messages_that_are_kept) {
    flow& unexpected = add_flow(*sender, *receiver);
    ASSERT_TRUE(delivers(unexpected, 2000, 2000));
    const int64_t before = counter("pinned_bytes", receiver->node);
    receiver->keeps_messages = true;
    ASSERT_TRUE(delivers(unexpected, 5000, 2000));
    EXPECT_THAT(receiver->kept.size(), testing::Le(256U));
    EXPECT_LT(counter("pinned_bytes", receiver->node) - before, 5 << 20);
}

TEST_P(shortage, that_begins_in_mid_traffic_and_lasts_only_slows_it) {
    flow& first = add_flow(*sender, *receiver);
    ASSERT_TRUE(delivers(first, 1, 2000));
    receiver->keeps_messages = true;
    refuse_registrations(sender->node);
    refuse_registrations(receiver->node);
    EXPECT_TRUE(all_deliver(2000, every_kind_of_length(*sender)));
    run_for(10s);
    EXPECT_TRUE(all_deliver(100, every_kind_of_length(*sender)));
    expect_no_failure();
}

TEST_P(shortage, before_the_first_message_delays_it_and_no_more) {
    for (const bool at_sender : {true, false}) {
        sender = &add(sender->node);
        receiver = &add(receiver->node);
        flow& first = begin_flow(*sender, *receiver);
        const int node = (at_sender ? sender : receiver)->node;
        refuse_registrations(node);
        size_t left = 300;
        request waiting([&] {
            left -= first.burst(left, 2000);
            return left == 0 ? UCS_OK : UCS_ERR_NO_RESOURCE;
        });
        if (waiting.send() != UCS_OK) {
            ASSERT_EQ(uct_ep_pending_add(first.ep, &waiting, 0), UCS_OK);
        }
        run_for(1s);
        allow_registrations(node);
        EXPECT_TRUE(run_until([&] { return left == 0 && first.has_arrived(); })) << at_sender;
        sender->destroy(first.ep);
    }
    expect_no_failure();
}

class connected_shortage : public shortage {};
MLX4_ON_RC_AND_XRC(connected_shortage);

TEST_P(connected_shortage, that_passes_fails_no_32_bit_atomic) {
    constexpr uint32_t additions = 500;
    memory& words = receiver->allocate(4096);
    std::vector<uct_ep_h> eps(20);
    std::ranges::generate(eps, [&] { return connect(*sender, *receiver); });
    refuse_registrations(sender->node);
    refuse_registrations(receiver->node);
    uint32_t started = 0;
    const auto add_all = [&] {
        ucs_status_t status = UCS_OK;
        while (started < additions && status == UCS_OK) {
            status = uct_ep_atomic32_post(eps[started % eps.size()], UCT_ATOMIC_OP_ADD, 1,
                                          words.address(), words.key());
            EXPECT_THAT(status, testing::AnyOf(UCS_OK, UCS_ERR_NO_RESOURCE));
            started += status == UCS_OK ? 1 : 0;
        }
        return HasFailure() || words.word<uint32_t>(0) == additions;
    };
    std::ignore = run_until(add_all, 1s);
    allow_registrations(sender->node);
    allow_registrations(receiver->node);
    EXPECT_TRUE(run_until(add_all));
    run_for(5s);
    expect_no_failure();
}

class xrc_shortage : public shortage {};
MLX4_ON(xrc_shortage, "xrc_mlx4");

TEST_P(xrc_shortage, that_keeps_a_peer_from_accepting_for_good_is_named_on_both_sides) {
    refuse_registrations(receiver->node);
    begin_connecting(*sender, *receiver);
    run_for(1s);
    EXPECT_THAT(sender->failures, IsEmpty()) << "it may yet pass";
    ASSERT_TRUE(run_until([&] { return !sender->failures.empty(); }));
    EXPECT_THAT(take_log(), AllOf(Contains(HasSubstr("MTT")), Not(Contains(HasSubstr("alive"))),
                                  SizeIs(testing::Le(2U))));
}

// The sender does not try in between, so it never sees that there was memory.
TEST_P(xrc_shortage, before_a_long_pause_and_one_after_it_are_not_one_that_lasts) {
    for (const rank::activity pause : {rank::activity::computing, rank::activity::stopped}) {
        sender = &add(sender->node);
        receiver = &add(receiver->node);
        refuse_registrations(receiver->node);
        flow& first = begin_flow(*sender, *receiver);
        run_for(100ms);
        allow_registrations(receiver->node);

        sender->doing = pause;
        run_for(10s);
        sender->doing = rank::activity::running;

        refuse_registrations(receiver->node);
        run_for(100ms);
        allow_registrations(receiver->node);
        ASSERT_TRUE(delivers(first, 10));
    }
    expect_no_failure();
}

TEST_P(xrc_shortage, of_large_buffers_costs_no_message_its_order_or_its_arrival) {
    const settings few{{"IB_RX_QUEUE_LEN", "8"}, {"MLX4_EAGER_RINGS", "1"}};
    receiver = &add(receiver->node, few);
    add_senders(*receiver, 24, 2, few);
    for (size_t i = 0; i < 8; ++i) {
        ASSERT_TRUE(delivers(flows_[i], 20, 5000));
        flows_[i].source.doing = i % 2 == 0 ? rank::activity::running : rank::activity::stopped;
    }
    EXPECT_TRUE(all_deliver(40, every_kind_of_length(*sender)));
}

TEST_P(xrc_shortage, of_small_buffers_still_leaves_each_sender_an_allowance) {
    receiver = &add(receiver->node, {{"XRC_MLX4_RX_SMALL_QUEUE_LEN", "16"}});
    add_senders(*receiver, 40, 4);
    const int64_t before = counter("rnr_naks");
    receiver->doing = rank::activity::computing;
    for (flow& each : flows_) {
        EXPECT_TRUE(each.try_send());
    }
    settle();
    receiver->doing = rank::activity::running;
    EXPECT_TRUE(all_deliver(20, every_kind_of_length(*sender)));
    EXPECT_EQ(counter("rnr_naks"), before);
}

} // namespace
} // namespace uct_test
