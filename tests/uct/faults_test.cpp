// SPDX-License-Identifier: BSD-3-Clause
// Dead peers, a failing fabric, exhausted limits and bad addresses, on every transport.
#include "protocol/port_address.h"
#include "tests/uct/cluster.h"

#include <thread>

namespace uct_test {
namespace {

using testing::ContainsRegex;

class faults : public cluster {
protected:
    void open(int sender_node = 0, int receiver_node = 1) {
        sender = &add(sender_node);
        receiver = &add(receiver_node);
        ep = connect(*sender, *receiver);
    }

    // Starts two zero-copy sends and a flush, whose completions must all fail.
    void start_work() {
        const uct_iov_t piece = sender->allocate(4096).piece(0, 1000);
        for (completion* done : {&work[0], &work[1]}) {
            ASSERT_EQ(uct_ep_am_zcopy(ep, rank::am_id, nullptr, 0, &piece, 1, 0, done),
                      UCS_INPROGRESS);
        }
        ASSERT_EQ(uct_ep_flush(ep, 0, &work[2]), UCS_INPROGRESS);
    }

    // Returns the message.
    std::string expect_one_failure() {
        EXPECT_TRUE(run_until([&] { return !sender->failures.empty(); }));
        run_for(200ms);
        EXPECT_THAT(sender->failures, SizeIs(1));
        EXPECT_TRUE(UCS_STATUS_IS_ERR(send_short(ep, pattern(1))));
        EXPECT_TRUE(sender->is_flushed());
        const std::vector<std::string> log = take_log();
        EXPECT_THAT(log, ElementsAre(ContainsRegex(
                             "connection to .*LID 0x[0-9a-f]+ QP 0x[0-9a-f]+.? failed")));
        return log.empty() ? "" : log[0];
    }

    void expect_work_failed() { EXPECT_TRUE(std::ranges::all_of(work, &completion::failed)); }

    // The device's events are read by a real thread.
    static void let_events_arrive() { std::this_thread::sleep_for(50ms); }

    // Everything from opening to a burst that makes the pools grow.
    void start_up_and_talk(int node) {
        open(node, node);
        stream(ep, 200, 1000);
        EXPECT_EQ(flush(ep), UCS_OK);
    }

    rank* sender = nullptr;
    rank* receiver = nullptr;
    uct_ep_h ep = nullptr;
    std::array<completion, 3> work{completion(), completion(), completion()};
};
MLX4_ON_EVERY_TRANSPORT(faults);

TEST_P(faults, a_killed_peer_fails_every_completion_and_is_reported_once) {
    open();
    rank& survivor = add(2);
    uct_ep_h other = connect(*sender, survivor);
    kill(*receiver);
    start_work();
    EXPECT_THAT(expect_one_failure(), HasSubstr("alive"));
    expect_work_failed();
    const std::vector<bytes> sent = stream(other, 500);
    settle();
    EXPECT_TRUE(survivor.received == sent);
}

TEST_P(faults, a_peer_that_is_killed_while_connecting_is_reported) {
    sender = &add(0);
    receiver = &add(1);
    ep = sender->connect(*receiver);
    kill(*receiver);
    request waiting([&] { return send_short(ep, pattern(1)); });
    if (waiting.send() == UCS_ERR_NO_RESOURCE) {
        ASSERT_EQ(uct_ep_pending_add(ep, &waiting, 0), UCS_OK);
    }
    expect_one_failure();
}

TEST_P(faults, a_peer_that_is_killed_while_idle_is_found_by_a_check) {
    open();
    ASSERT_EQ(uct_ep_check(ep, 0, nullptr), UCS_OK);
    run_for(5s);
    kill(*receiver);
    run_for(5s);
    EXPECT_THAT(sender->failures, IsEmpty());
    ASSERT_EQ(uct_ep_check(ep, 0, nullptr), UCS_OK);
    expect_one_failure();
}

TEST_P(faults, a_peer_that_is_killed_while_we_wait_for_credits_is_found) {
    sender = &add(0, {{"RC_FC_WND_SIZE", "8"}});
    receiver = &add(1, {{"RC_FC_WND_SIZE", "8"}});
    ep = connect(*sender, *receiver);
    receiver->doing = rank::activity::computing;
    request endless([&] {
        const ucs_status_t status = send_short(ep, pattern(1));
        return status == UCS_OK ? UCS_INPROGRESS : status;
    });
    while (endless.send() == UCS_INPROGRESS) {
    }
    ASSERT_EQ(uct_ep_pending_add(ep, &endless, 0), UCS_OK);
    run_for(500ms);
    kill(*receiver);
    expect_one_failure();
}

TEST_P(faults, a_peer_that_exits_early_is_reported) {
    open();
    remove(*receiver);
    settle();
    send_short(ep, pattern(1));
    expect_one_failure();
}

TEST_P(faults, a_peer_that_is_stopped_and_resumed_loses_nothing) {
    open();
    receiver->doing = rank::activity::stopped;
    std::vector<bytes> sent;
    while (send_short(ep, pattern(~sent.size())) == UCS_OK) {
        sent.push_back(pattern(~sent.size()));
    }
    run_for(2s);
    receiver->doing = rank::activity::running;
    EXPECT_EQ(flush(ep), UCS_OK);
    settle();
    EXPECT_TRUE(receiver->received == sent);
}

TEST_P(faults, a_port_that_is_down_briefly_and_a_new_subnet_manager_are_harmless) {
    open(new_node({"port2=ib"}));
    inject("port-down port=1", sender->node);
    const std::vector<bytes> sent = stream(ep, 3);
    run_for(100ms);
    for (const char* event :
         {"port-up port=1", "sm lid=900", "port-down port=2", "port-up port=2"}) {
        inject(event, sender->node);
    }
    EXPECT_EQ(flush(ep), UCS_OK);
    let_events_arrive();
    settle();
    EXPECT_EQ(receiver->received, sent);
}

TEST_P(faults, a_port_that_stays_down_is_named) {
    open(new_node());
    inject("port-down", sender->node);
    start_work();
    EXPECT_THAT(expect_one_failure(), HasSubstr("the local port is down"));
    expect_work_failed();
}

TEST_P(faults, a_node_that_is_cut_off_times_out) {
    open(0, new_node());
    inject("cut", receiver->node);
    start_work();
    EXPECT_THAT(expect_one_failure(), HasSubstr("no answer from the peer"));
    EXPECT_EQ(sender->failures[0].status, UCS_ERR_ENDPOINT_TIMEOUT);
    expect_work_failed();
}

TEST_P(faults, a_peer_that_gave_us_up_unheard_can_be_reached_again) {
    open(0, new_node());
    inject("cut", receiver->node);
    start_work();
    expect_one_failure();
    run_for(5s);
    inject("join", receiver->node);
    const auto reconnect = [&] {
        uct_ep_h back = receiver->connect(*sender);
        return retry([&] { return send_short(back, pattern(1)); }) == UCS_OK &&
               flush(back) == UCS_OK;
    };
    if (!reconnect()) {
        settle();
        EXPECT_THAT(take_log(), ElementsAre(HasSubstr("has given this process up")));
        EXPECT_TRUE(reconnect());
    }
    settle();
    EXPECT_THAT(sender->received, SizeIs(1));
}

TEST_P(faults, a_new_lid_is_named) {
    open(new_node());
    inject("lid lid=" + std::to_string(20000 + sender->node), sender->node);
    start_work();
    EXPECT_THAT(expect_one_failure(), HasSubstr("changed the local LID"));
}

TEST_P(faults, a_p_key_that_is_taken_away_is_named) {
    open(new_node());
    inject("pkeys pkeys=0x8005", sender->node);
    start_work();
    EXPECT_THAT(expect_one_failure(), HasSubstr("P_Key 0xffff"));
}

TEST_P(faults, a_device_that_fails_ends_all_its_work) {
    open(new_node());
    start_work();
    inject("fail-device", sender->node);
    let_events_arrive();
    EXPECT_THAT(expect_one_failure(), HasSubstr("adapter has failed"));
    expect_work_failed();
    EXPECT_THROW(sender->connect(*receiver), refused);
    EXPECT_THAT(take_log(), SizeIs(1));
}

TEST_P(faults, too_little_locked_memory_is_blamed_on_the_limit_with_the_need) {
    const int node = new_node({"memlock=60000"});
    EXPECT_THROW(start_up_and_talk(node), refused);
    EXPECT_THAT(take_log(),
                ElementsAre(AllOf(ContainsRegex("needs [0-9]+ bytes"),
                                  HasSubstr("limited to 60000"), HasSubstr("ulimit -l"))));
}

TEST_P(faults, too_little_mtt_space_is_not_blamed_on_the_limit) {
    rank& user = add(new_node({"mtt_bytes=4000000"}));
    EXPECT_THROW(user.allocate(8000000), refused);
    EXPECT_THAT(take_log(),
                ElementsAre(AllOf(HasSubstr("8000000 bytes"), HasSubstr("log_mtts_per_seg"),
                                  Not(HasSubstr("ulimit")))));
}

TEST_P(faults, a_size_that_the_adapter_lacks_is_refused_with_its_range) {
    const settings too_long{{"RC_MLX4_TX_QUEUE_LEN", "1M"},
                            {"XRC_MLX4_TX_QUEUE_LEN", "1M"},
                            {"UD_MLX4_TX_QUEUE_LEN", "1M"}};
    EXPECT_THROW(add(0, too_long), refused);
    EXPECT_THAT(take_log(), ElementsAre(HasSubstr(
                                "_MLX4_TX_QUEUE_LEN is 1048576, but must be from 1 to 8192")));
}

TEST_P(faults, a_foreign_address_or_another_version_is_refused_by_name) {
    sender = &add(0);
    receiver = &add(1);
    for (const auto& [first_byte, words] :
         {std::pair{'\xc1', "protocol version 1"}, std::pair{'\x05', "not made by uct-mlx4"}}) {
        bytes address = receiver->iface_address();
        address[0] = first_byte;
        const auto* device = reinterpret_cast<const uct_device_addr_t*>("\xc2");
        EXPECT_FALSE(uct_iface_is_reachable(
            sender->iface(), device, reinterpret_cast<const uct_iface_addr_t*>(address.data())));
        if (sender->connects_to_ep()) {
            address = receiver->address_of(receiver->create_endpoint());
            address[0] = first_byte;
            EXPECT_EQ(uct_ep_connect_to_ep(sender->create_endpoint(), device,
                                           reinterpret_cast<const uct_ep_addr_t*>(address.data())),
                      UCS_ERR_INVALID_ADDR);
        } else {
            EXPECT_THROW(sender->create_endpoint(address), refused);
        }
        EXPECT_THAT(take_log(), ElementsAre(HasSubstr(words)));
    }
}

// UCX passes an address's length only from 1.15 on, so this calls the reader that all of them
// share.
TEST_P(faults, a_truncated_address_is_refused_by_name) {
    const bytes address = add(0).iface_address();
    const auto read = [&](size_t length) {
        return mlx4::read_address<mlx4::port_address>(address.data(), length);
    };
    EXPECT_EQ(read(address.size()).version, mlx4::wire_version);
    for (size_t length = 1; length < sizeof(mlx4::port_address); ++length) {
        EXPECT_THAT([&] { read(length); },
                    testing::ThrowsMessage<std::system_error>(HasSubstr("it is truncated")));
    }
}

// Whichever command fails, the result is an error or a warning, or no harm, and nothing is leaked.
TEST_P(faults, each_command_of_start_up_and_growth_may_fail) {
    const int node = new_node();
    for (int nth = 1; !HasFailure(); ++nth) {
        const int64_t injected = counter("injected_failures");
        inject("fail-command command=any nth=" + std::to_string(nth), node);
        bool worked = false;
        try {
            sender = &add(node);
            receiver = &add(node);
            ep = sender->connect(*receiver);
            ucs_status_t status = UCS_OK;
            for (int i = 0; i < 200 && status == UCS_OK; ++i) {
                status = retry([&] { return send_packed(ep, pattern(i, 1000)); });
            }
            worked =
                status == UCS_OK && run_until([&] { return receiver->received.size() == 200; });
            settle();
        } catch (const refused&) {
            worked = false;
        }
        const bool has_failed = counter("injected_failures") > injected;
        inject("fail-command command=any nth=1000000", node);
        EXPECT_TRUE(worked || !take_log().empty()) << "command " << nth << " failed in silence";
        mlx4sim_resume();
        ranks_.clear();
        take_log();
        EXPECT_EQ(counter("contexts") + counter("pinned_bytes"), 0) << "command " << nth;
        if (!has_failed) {
            EXPECT_TRUE(worked);
            EXPECT_GT(nth, 20);
            break;
        }
    }
}

class connected_faults : public faults {};
MLX4_ON_RC_AND_XRC(connected_faults);

TEST_P(connected_faults, running_out_of_qps_names_a_transport_that_needs_fewer) {
    sender = &add(new_node({"max_qps=3"}));
    try {
        for (int node = 1; node < 8 && sender->failures.empty(); ++node) {
            connect(*sender, add(node));
        }
    } catch (const refused&) {
        EXPECT_TRUE(is("rc_mlx4")) << "XRC needs its QP only for the first operation";
    }
    EXPECT_THAT(take_log(),
                ElementsAre(AllOf(
                    HasSubstr("out of QPs (it has 3)"), Not(HasSubstr("ulimit")),
                    HasSubstr(is("rc_mlx4") && !on_verbs_engine ? "xrc_mlx4" : "ud_mlx4 needs"))));
}

// UCP sends what the smaller of the two takes.
TEST_P(connected_faults, peers_with_another_segment_size_exchange_messages) {
    rank& large = add(0);
    rank& small = add(1, {{"IB_SEG_SIZE", "4k"}});
    for (const auto& [from, to] : {std::pair{&large, &small}, {&small, &large}}) {
        const std::vector<bytes> sent =
            stream(connect(*from, *to), 100, small.attr.cap.am.max_bcopy);
        ASSERT_TRUE(run_until([&, to = to] { return to->received.size() == sent.size(); }));
        EXPECT_TRUE(to->received == sent);
    }
}

class xrc_faults : public faults {};
MLX4_ON(xrc_faults, "xrc_mlx4");

TEST_P(xrc_faults, a_peer_that_is_out_of_domains_says_so_and_refuses) {
    sender = &add(0);
    ep = begin_connecting(*sender, add(new_node({"max_xrcds=0"})));
    ASSERT_TRUE(run_until([&] { return !sender->failures.empty(); }));
    EXPECT_THAT(take_log(),
                ElementsAre(HasSubstr("out of XRC domains"), HasSubstr("could not accept")));
}

} // namespace
} // namespace uct_test
