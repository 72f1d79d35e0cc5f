// SPDX-License-Identifier: BSD-3-Clause
// What xrc_mlx4 promises about the QPs that its endpoints share.
#include "tests/uct/cluster.h"
#include "tests/uct/qp_watch.h"

#include <cstring>
#include <filesystem>
#include <span>

namespace uct_test {
namespace {

// A sender on one node, and two neighbours on another. The first has created the target QP.
class xrc : public cluster {
protected:
    void open(int their_node = 1, const settings& chosen = {}) {
        sender = &add(0, chosen);
        creator = &add(their_node, chosen);
        neighbour = &add(their_node, chosen);
        to_creator = connect(*sender, *creator);
        to_neighbour = connect(*sender, *neighbour);
        counted = &neighbour->allocate(4096);
    }

    // Requests for the neighbour that show if one is lost or repeated: messages, and additions.
    void burst_for_neighbour() {
        std::ranges::copy(stream(to_neighbour, 1), std::back_inserter(expected));
        for (int i = 0; i < 3; ++i, ++additions) {
            ASSERT_EQ(retry([&] {
                          return uct_ep_atomic64_post(to_neighbour, UCT_ATOMIC_OP_ADD, 1,
                                                      counted->address(), counted->key());
                      }),
                      UCS_OK);
        }
    }

    void expect_neighbour_got_all_once() {
        ASSERT_EQ(flush(to_neighbour), UCS_OK);
        settle();
        EXPECT_TRUE(neighbour->received == expected);
        EXPECT_EQ(counted->word<uint64_t>(0), additions);
    }

    // The neighbour's message arrives at most once, and once if its flush succeeds. The endpoints
    // that have failed are then replaced.
    void send_behind_failing_get(const completion& bad) {
        stream(to_neighbour, 1);
        const bool arrived = flush(to_neighbour) == UCS_OK;
        ASSERT_TRUE(run_until([&] { return bad.failed(); }));
        run_for(5ms);
        ASSERT_THAT(std::exchange(neighbour->received, {}).size(),
                    AllOf(testing::Ge(arrived ? 1U : 0U), testing::Le(1U)));
        replayed_messages += arrived ? 1 : 0;
        to_creator = connect(*sender, *creator);
        to_neighbour = arrived ? to_neighbour : connect(*sender, *neighbour);
    }

    rank* sender = nullptr;
    rank* creator = nullptr;
    rank* neighbour = nullptr;
    uct_ep_h to_creator = nullptr;
    uct_ep_h to_neighbour = nullptr;
    memory* counted = nullptr;
    std::vector<bytes> expected;
    uint64_t additions = 0;
    int replayed_messages = 0;
};
MLX4_ON(xrc, "xrc_mlx4");

TEST_P(xrc, needs_one_pair_of_qps_for_each_node_when_all_connect_at_once) {
    constexpr int nodes = 2;
    constexpr int ranks = 6;
    for (int i = 0; i < ranks; ++i) {
        add(i % nodes);
    }
    std::vector<uct_ep_h> eps;
    for (rank& from : ranks_) {
        for (rank& to : ranks_) {
            eps.push_back(from.connect(to));
        }
    }
    for (uct_ep_h ep : eps) {
        stream(ep, 2);
    }
    settle();
    for (const rank& each : ranks_) {
        EXPECT_THAT(each.received, SizeIs(2 * ranks));
    }
    EXPECT_EQ(counter("qps"), ranks * (1 + 2 * nodes)) << "a UD QP, initiators and their targets";
}

TEST_P(xrc, joins_nothing_for_an_endpoint_that_is_only_flushed_and_closed) {
    sender = &add(0);
    creator = &add(1);
    const int64_t datagrams = counter("ud_wqes");
    const int64_t qps = counter("qps");
    uct_ep_h unused = sender->connect(*creator);
    EXPECT_EQ(uct_ep_fence(unused, 0), UCS_OK);
    EXPECT_EQ(uct_ep_flush(unused, 0, nullptr), UCS_OK);
    EXPECT_TRUE(sender->is_flushed());
    run_for(2s);
    EXPECT_EQ(counter("qps"), qps);
    EXPECT_EQ(counter("srqs"), 0);
    EXPECT_EQ(uct_ep_flush(unused, UCT_FLUSH_FLAG_CANCEL, nullptr), UCS_OK);
    sender->destroy(unused);
    settle();
    EXPECT_EQ(counter("ud_wqes"), datagrams);

    stream(sender->connect(*creator), 1);
    EXPECT_EQ(counter("qps"), qps + 2);
}

TEST_P(xrc, takes_a_first_zero_copy_message_before_it_has_joined) {
    sender = &add(0);
    creator = &add(1);
    memory& source = sender->allocate(4096);
    source.write(0, pattern(1, 4000));
    for (const size_t length : {32, 4000}) {
        uct_ep_h ep = sender->connect(*creator);
        const uct_iov_t piece = source.piece(0, length);
        completion done;
        ASSERT_EQ(uct_ep_am_zcopy(ep, rank::am_id, nullptr, 0, &piece, 1, 0, &done),
                  UCS_INPROGRESS);
        std::vector<bytes> sent{pattern(1, length)};
        for (const size_t later : {8, 3000, 8}) {
            sent.push_back(stream(ep, 1, later).front());
        }
        settle();
        EXPECT_TRUE(done.succeeded());
        EXPECT_TRUE(std::exchange(creator->received, {}) == sent);
    }
}

TEST_P(xrc, connects_whichever_packet_of_the_handshake_is_lost) {
    for (int lost = 1; lost <= 5; ++lost) {
        rank& from = add(0);
        rank& to = add(1);
        ASSERT_EQ(mlx4sim_inject(("drop-ud nth=" + std::to_string(lost)).c_str()), 0);
        const int64_t dropped = counter("ud_dropped");
        uct_ep_h ep = from.connect(to);
        const std::vector<bytes> sent = stream(ep, 20);
        ASSERT_EQ(flush(ep), UCS_OK);
        run_for(50ms);
        EXPECT_EQ(to.received, sent);
        EXPECT_GT(counter("ud_dropped"), dropped);
    }
}

TEST_P(xrc, takes_any_operation_first_from_a_target_that_never_calls_the_library) {
    rank& target = add(1);
    target.doing = rank::activity::computing;
    memory& remote = target.allocate(4096);
    const auto first = [&](const std::function<ucs_status_t(rank&, uct_ep_h)>& attempt) {
        rank& origin = add(0);
        uct_ep_h ep = origin.connect(target);
        EXPECT_FALSE(UCS_STATUS_IS_ERR(retry([&] { return attempt(origin, ep); })));
        EXPECT_EQ(flush(ep), UCS_OK);
    };
    const uint64_t seven = 7;
    uint64_t fetched = 0;
    first([&](rank&, uct_ep_h ep) {
        return uct_ep_put_short(ep, &seven, 8, remote.address(), remote.key());
    });
    first([&](rank&, uct_ep_h ep) {
        return uct_ep_atomic64_post(ep, UCT_ATOMIC_OP_ADD, 1, remote.address(), remote.key());
    });
    first([&](rank&, uct_ep_h ep) {
        return uct_ep_atomic32_post(ep, UCT_ATOMIC_OP_ADD, 1, remote.address(), remote.key());
    });
    first([&](rank&, uct_ep_h ep) {
        const auto unpack = [](void* to, const void* from, size_t size) {
            std::memcpy(to, from, size);
        };
        return uct_ep_get_bcopy(ep, unpack, &fetched, 8, remote.address(), remote.key(), nullptr);
    });
    first([&](rank&, uct_ep_h ep) { return send_short(ep, pattern(1)); });
    EXPECT_EQ(fetched, 9U);
    target.doing = rank::activity::running;
    settle();
    EXPECT_THAT(target.received, ElementsAre(pattern(1)));
}

TEST_P(xrc, streams_one_way_without_ever_finding_the_srq_empty) {
    open();
    const int64_t before = counter("rnr_naks");
    const std::vector<bytes> sent = stream(to_neighbour, 20000);
    settle();
    EXPECT_TRUE(neighbour->received == sent);
    EXPECT_EQ(counter("rnr_naks"), before);
}

TEST_P(xrc, serves_more_senders_than_buffers_while_a_sender_and_a_receiver_are_stopped) {
    constexpr size_t senders = 24;
    const settings few{{"IB_RX_QUEUE_LEN", "16"},
                       {"XRC_MLX4_RX_SMALL_QUEUE_LEN", "16"},
                       {"MLX4_EAGER_RINGS", "0"},
                       {"MLX4_CHANNEL_TIMEOUT", "100s"}};
    const int64_t before = counter("rnr_naks");
    open(1, few);
    stream(to_neighbour, 100); // it now holds as many credits as anybody can
    settle();
    neighbour->received.clear();
    sender->doing = rank::activity::stopped;

    std::vector<std::pair<uct_ep_h, uct_ep_h>> eps;
    for (size_t i = 0; i < senders; ++i) {
        rank& each = add(2 + static_cast<int>(i % 3), few);
        eps.emplace_back(connect(each, *creator), connect(each, *neighbour));
    }
    const int64_t pinned = counter("pinned_bytes", 1);
    creator->doing = rank::activity::stopped;
    size_t unread = 0;
    for (int round = 0; round < 10; ++round) {
        for (const auto& [to_stopped, to_running] : eps) {
            unread += send_short(to_stopped, pattern(round)) == UCS_OK ? 1 : 0;
            stream(to_running, 5);
        }
    }
    settle();
    EXPECT_THAT(neighbour->received, SizeIs(senders * 50));
    EXPECT_EQ(counter("rnr_naks"), before);
    EXPECT_LT(counter("pinned_bytes", 1) - pinned, 100000) << "only the channel's buffers may grow";
    creator->doing = rank::activity::running;
    settle();
    EXPECT_THAT(creator->received, SizeIs(unread));
}

// The buffers of a sender's last few messages are otherwise posted only with its next grant.
TEST_P(xrc, posts_a_departed_senders_buffers_before_it_promises_them_to_the_next) {
    open(1, {{"XRC_MLX4_RX_SMALL_QUEUE_LEN", "16"}});
    for (int i = 0; i < 3; ++i) {
        stream(to_creator, 1);
        settle();
    }
    sender->destroy(to_creator);
    run_for(500ms);
    creator->doing = rank::activity::computing;
    uct_ep_h next = connect(*sender, *creator);
    const int64_t before = counter("rnr_naks");
    stream(next, 16);
    run_for(5ms);
    EXPECT_EQ(counter("rnr_naks"), before);
    creator->doing = rank::activity::running;
    settle();
    EXPECT_THAT(creator->received, SizeIs(19));
}

TEST_P(xrc, asks_a_neighbour_for_the_target_if_the_first_peer_is_stopped) {
    sender = &add(0);
    creator = &add(1);
    neighbour = &add(1);
    creator->doing = rank::activity::stopped;
    to_creator = begin_connecting(*sender, *creator);
    to_neighbour = sender->connect(*neighbour);
    const std::vector<bytes> sent = stream(to_neighbour, 3);
    settle();
    EXPECT_EQ(neighbour->received, sent);

    creator->doing = rank::activity::running;
    stream(to_creator, 3);
    settle();
    EXPECT_THAT(creator->received, SizeIs(3));
    EXPECT_EQ(counter("qps", 1), 2 + 1) << "the late target must go again";
}

TEST_P(xrc, keeps_two_jobs_on_one_node_in_two_domains) {
    const std::filesystem::path folder =
        testing::TempDir() + "xrc-jobs-" + std::to_string(getpid());
    std::vector<rank*> targets;
    for (const char* job : {"a", "a", "b"}) {
        std::filesystem::create_directories(folder / job);
        targets.push_back(&add(1, {{"MLX4_XRC_DOMAIN", folder / job}}));
    }
    std::filesystem::remove_all(folder);
    sender = &add(0);
    for (rank* target : targets) {
        stream(connect(*sender, *target), 1);
        settle();
        EXPECT_THAT(target->received, SizeIs(1));
    }
    EXPECT_EQ(counter("xrcds", 1), 2);
    EXPECT_EQ(counter("qps", 0), 1 + 2);
}

TEST_P(xrc, refuses_a_domain_that_does_not_exist) {
    EXPECT_THROW(add(0, {{"MLX4_XRC_DOMAIN", "/nonexistent"}}), refused);
    EXPECT_THAT(take_log(),
                ElementsAre(AllOf(HasSubstr("/nonexistent"), HasSubstr("UCX_MLX4_XRC_DOMAIN"))));
}

TEST_P(xrc, is_not_listed_on_an_adapter_without_it) {
    const int node = new_node({"xrc=off"});
    mlx4sim_resume();
    const rank user("rc_mlx4", node, {}, async_mode_);
    uct_tl_resource_desc_t* listed = nullptr;
    unsigned count = 0;
    ASSERT_EQ(uct_md_query_tl_resources(user.md(), &listed, &count), UCS_OK);
    std::vector<std::string> names;
    for (const auto& resource : std::span(listed, count)) {
        names.emplace_back(resource.tl_name);
    }
    uct_release_tl_resource_list(listed);
    EXPECT_THAT(names, testing::UnorderedElementsAre("rc_mlx4", "ud_mlx4"));
    EXPECT_THROW(add(node), refused);
    EXPECT_THAT(take_log(), ElementsAre(HasSubstr("has no XRC")));
}

TEST_P(xrc, outlives_the_normal_exit_of_the_rank_that_made_the_target) {
    open();
    const int64_t errors = counter("error_cqes");
    stream(to_creator, 3);
    burst_for_neighbour();
    settle();
    remove(*creator);
    settle();
    burst_for_neighbour();
    EXPECT_THAT(sender->failures, IsEmpty()) << "leaving is no failure";
    EXPECT_EQ(flush(to_creator), UCS_OK);
    EXPECT_EQ(retry([&] { return send_short(to_creator, pattern(1)); }), UCS_ERR_CONNECTION_RESET);
    expect_neighbour_got_all_once();
    EXPECT_EQ(counter("error_cqes"), errors);
    EXPECT_THAT(take_log(), ElementsAre(HasSubstr("has closed its interface")));
}

TEST_P(xrc, reaches_a_new_rank_after_all_earlier_ones_of_its_node_have_left) {
    open();
    stream(to_creator, 3);
    settle();
    remove(*creator);
    remove(*neighbour);
    rank& latecomer = add(1);
    const std::vector<bytes> sent = stream(sender->connect(latecomer), 3);
    settle();
    EXPECT_EQ(latecomer.received, sent);
    EXPECT_THAT(sender->failures, IsEmpty());
}

TEST_P(xrc, replays_for_the_neighbours_of_a_killed_rank) {
    open();
    kill(*creator);
    burst_for_neighbour();
    ASSERT_EQ(send_short(to_creator, pattern(1)), UCS_OK);
    burst_for_neighbour();
    expect_neighbour_got_all_once();
    ASSERT_THAT(sender->failures, SizeIs(1));
    EXPECT_EQ(sender->failures[0].ep, to_creator);
    EXPECT_THAT(take_log(), SizeIs(1));
}

// Under jitter a write passes a read that is not fenced, and now and then a NAK is lost.
TEST_P(xrc, runs_a_neighbours_request_once_or_fails_it_behind_a_get_with_a_bad_key) {
    open();
    const uct_iov_t piece = sender->allocate(4096).piece(0, 8);
    mlx4sim_jitter(1);
    int replays = 0;
    for (int round = 0; round < 40; ++round) {
        const uint64_t before = counted->word<uint64_t>(0);
        completion bad;
        ASSERT_EQ(retry([&] { return uct_ep_get_zcopy(to_creator, &piece, 1, 8, 0x1234, &bad); }),
                  UCS_INPROGRESS);
        ASSERT_EQ(retry([&] {
                      return uct_ep_atomic64_post(to_neighbour, UCT_ATOMIC_OP_ADD, 1,
                                                  counted->address(), counted->key());
                  }),
                  UCS_OK);
        if (flush(to_neighbour) == UCS_OK) {
            ASSERT_EQ(counted->word<uint64_t>(0), before + 1);
            ++replays;
        } else {
            ASSERT_LE(counted->word<uint64_t>(0), before + 1);
            to_neighbour = connect(*sender, *neighbour);
        }
        ASSERT_TRUE(run_until([&] { return bad.failed(); }));
        to_creator = connect(*sender, *creator);
    }
    EXPECT_GT(replays, 20);
    take_log();
}

// Unlike an atomic, a message may overtake a read. Its replay would then be a second copy.
TEST_P(xrc, never_repeats_a_neighbours_message_behind_a_get_with_a_bad_key) {
    open();
    const uct_iov_t piece = sender->allocate(4096).piece(0, 8);
    mlx4sim_jitter(1);
    for (int round = 0; round < 40; ++round) {
        completion bad;
        ASSERT_EQ(retry([&] { return uct_ep_get_zcopy(to_creator, &piece, 1, 8, 0x1234, &bad); }),
                  UCS_INPROGRESS);
        ASSERT_NO_FATAL_FAILURE(send_behind_failing_get(bad));
    }
    take_log();
}

// Gets from two ranks of one node.
class xrc_gets : public xrc {
protected:
    void SetUp() override {
        xrc::SetUp();
        open();
        of_creator = &creator->allocate(4096);
        piece = sender->allocate(4096).piece(0, 8);
    }

    void get(uct_ep_h ep, const memory& from) const {
        ASSERT_EQ(uct_ep_get_zcopy(ep, &piece, 1, from.address(), from.key(), nullptr),
                  UCS_INPROGRESS);
    }

    // In the first lap of the ring.
    static ptrdiff_t fenced_wqes() {
        namespace engine = mlx4::engine;
        return std::ranges::count_if(qp_watch::send_queue_of(qp_watch::newest(IBV_QPT_XRC_SEND)),
                                     [](const qp_watch::slot& wqe) {
                                         return (wqe.control().qpn_size.host() &
                                                 engine::ctrl_seg::fence) != 0;
                                     });
    }

    memory* of_creator = nullptr;
    uct_iov_t piece{};
};
MLX4_ON(xrc_gets, "xrc_mlx4");

TEST_P(xrc_gets, are_not_fenced_but_whatever_else_follows_them_is) {
    for (int i = 0; i < 50; ++i) {
        get(to_creator, *of_creator);
        get(to_neighbour, *counted);
    }
    EXPECT_EQ(fenced_wqes(), 0);
    stream(to_neighbour, 2);
    EXPECT_EQ(fenced_wqes(), 1);
    EXPECT_EQ(flush(to_neighbour), UCS_OK);
}

TEST_P(xrc_gets, keep_the_fence_of_an_endpoint_and_of_the_interface) {
    for (const bool of_interface : {false, true}) {
        for (const bool on_creator : {false, true}) {
            get(to_creator, *of_creator);
            get(to_neighbour, *counted);
            uct_ep_h ep = on_creator ? to_creator : to_neighbour;
            ASSERT_EQ(of_interface ? uct_iface_fence(sender->iface(), 0) : uct_ep_fence(ep, 0),
                      UCS_OK);
            const ptrdiff_t fences = fenced_wqes();
            get(ep, on_creator ? *of_creator : *counted);
            EXPECT_EQ(fenced_wqes(), fences + 1) << of_interface << on_creator;
            ASSERT_EQ(flush(ep), UCS_OK);
        }
    }
}

// The message follows a get of its own endpoint, and could overtake the bad one along with that.
TEST_P(xrc_gets, never_have_a_message_repeated_behind_one_with_a_bad_key) {
    mlx4sim_jitter(1);
    for (int round = 0; round < 60; ++round) {
        completion bad;
        ASSERT_EQ(uct_ep_get_zcopy(to_creator, &piece, 1, 8, 0x1234, &bad), UCS_INPROGRESS);
        get(to_neighbour, *counted);
        ASSERT_NO_FATAL_FAILURE(send_behind_failing_get(bad));
    }
    EXPECT_GT(replayed_messages, 30);
    take_log();
}

TEST_P(xrc, drains_a_canceled_or_destroyed_endpoint_without_stopping_the_qp) {
    open();
    const int64_t errors = counter("error_cqes");
    uct_ep_h second = connect(*sender, *creator);
    burst_for_neighbour();
    stream(to_creator, 2);
    stream(second, 2);
    burst_for_neighbour();
    EXPECT_EQ(uct_ep_flush(to_creator, UCT_FLUSH_FLAG_CANCEL, nullptr), UCS_INPROGRESS);
    sender->destroy(second);
    burst_for_neighbour();
    expect_neighbour_got_all_once();
    EXPECT_EQ(uct_ep_flush(to_creator, UCT_FLUSH_FLAG_CANCEL, nullptr), UCS_OK);
    EXPECT_EQ(counter("error_cqes"), errors);
}

// Its peer drains the old target. By then that peer may hold the new one, which is in use.
TEST_P(xrc, keeps_the_new_qp_when_an_endpoint_closes_while_it_moves_there) {
    open();
    uct_ep_h mover = connect(*sender, *neighbour);
    const uct_iov_t piece = sender->allocate(4096).piece(0, 8);
    completion bad;
    ASSERT_EQ(retry([&] { return uct_ep_get_zcopy(to_creator, &piece, 1, 8, 0x1234, &bad); }),
              UCS_INPROGRESS);
    ASSERT_TRUE(run_until([&] { return bad.failed(); }));
    burst_for_neighbour();
    expect_neighbour_got_all_once();

    ASSERT_EQ(send_short(mover, pattern(1)), UCS_ERR_NO_RESOURCE);
    sender->progress(); // it asks, and does not wait for the answer
    sender->destroy(mover);
    settle();
    burst_for_neighbour();
    expect_neighbour_got_all_once();
    EXPECT_THAT(take_log(), SizeIs(1));
}

TEST_P(xrc, fails_those_whose_outcome_a_timeout_hides_and_keeps_the_idle_ones) {
    const int node = new_node();
    open(node);
    uct_ep_h idle = connect(*sender, *neighbour);
    inject("cut", node);
    stream(to_creator, 1);
    stream(to_neighbour, 1);
    EXPECT_EQ(flush(to_neighbour), UCS_ERR_ENDPOINT_TIMEOUT);
    settle();
    EXPECT_THAT(take_log(), SizeIs(2));
    inject("join", node);
    const std::vector<bytes> sent = stream(idle, 3);
    settle();
    EXPECT_EQ(neighbour->received, sent);
    EXPECT_THAT(sender->failures, SizeIs(2));
}

// The sender's channel gives up during a cut that its adapter outlasts. So the messages come after
// their session has ended.
TEST_P(xrc, delivers_in_order_the_messages_that_outlive_their_session) {
    const int node = new_node();
    rank& from = add(0, {{"MLX4_CHANNEL_TIMEOUT", "500ms"}, {"RC_TIMEOUT", "8s"}});
    rank& to = add(node, {{"MLX4_CHANNEL_TIMEOUT", "6s"}});
    uct_ep_h ep = connect(from, to);
    connect(from, add(node, {{"MLX4_CHANNEL_TIMEOUT", "60s"}})); // it holds the target QP open
    inject("cut", node);
    std::vector<bytes> sent;
    for (uint64_t i = 0; i < 14; ++i) {
        ASSERT_EQ(send_packed(ep, sent.emplace_back(pattern(i, i % 2 == 0 ? 8 : 8256))), UCS_OK);
    }
    from.destroy(ep);
    run_for(2500ms);
    inject("join", node);
    run_for(15s);
    EXPECT_TRUE(to.received == sent);
}

TEST_P(xrc, never_gives_a_message_to_the_next_owner_of_an_srq_number) {
    open();
    kill(*creator);
    // The heir gets the dead rank's SRQ number, and its first session the same index.
    rank& heir = add(1);
    uct_ep_h to_heir = connect(*sender, heir);
    const int64_t errors = counter("error_cqes");
    stream(to_creator, 2);
    const std::vector<bytes> sent = stream(to_heir, 2);
    settle();
    EXPECT_EQ(counter("error_cqes"), errors) << "the number was not reused, so this shows nothing";
    EXPECT_EQ(heir.received, sent);
}

TEST_P(xrc, flushes_an_endpoint_without_waiting_for_a_neighbours_requests) {
    open();
    stream(to_creator, 1);
    EXPECT_EQ(uct_ep_flush(to_neighbour, 0, nullptr), UCS_OK);
    EXPECT_EQ(uct_ep_flush(to_creator, 0, nullptr), UCS_INPROGRESS);
}

} // namespace
} // namespace uct_test
