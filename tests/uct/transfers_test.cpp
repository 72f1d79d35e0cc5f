// SPDX-License-Identifier: BSD-3-Clause
// Puts, gets, ordering, and the accounting of completions, on RC and XRC.
#include "tests/uct/cluster.h"

namespace uct_test {
namespace {

class transfers : public cluster {
protected:
    void open(const settings& chosen = {}) {
        origin = &add(0, chosen);
        target = &add(1, chosen);
        ep = connect(*origin, *target);
        local = &origin->allocate(1 << 16);
        remote = &target->allocate(1 << 16);
    }

    ucs_status_t put(uct_ep_h through, size_t offset, const bytes& content) const {
        return uct_ep_put_short(through, content.data(), content.size(), remote->address(offset),
                                remote->key());
    }

    rank* origin = nullptr;
    rank* target = nullptr;
    uct_ep_h ep = nullptr;
    memory* local = nullptr;
    memory* remote = nullptr;
};
MLX4_ON_RC_AND_XRC(transfers);

TEST_P(transfers, short_batches_are_flushed_without_a_nop_and_long_ones_without_a_cqe_each) {
    open();
    const char* const requests = is("rc_mlx4") ? "rc_wqes" : "xrc_wqes";
    constexpr int rounds = 50;
    for (const int batch : {1, 100, 3, 2, 20}) {
        const int64_t requests_before = counter(requests, origin->node);
        const int64_t cqes_before = counter("send_cqes", origin->node);
        for (int round = 0; round < rounds; ++round) {
            for (int i = 0; i < batch; ++i) {
                ASSERT_EQ(put(ep, 0, pattern(round + i)), UCS_OK);
            }
            ASSERT_EQ(flush(ep), UCS_OK);
            ASSERT_EQ(remote->read(0, 8), pattern(round + batch - 1));
        }
        if (batch <= 3) {
            EXPECT_LE(counter(requests, origin->node) - requests_before, rounds * batch + 2);
        } else {
            EXPECT_LT(counter("send_cqes", origin->node) - cqes_before, rounds * batch / 8);
        }
    }
}

TEST_P(transfers, flush_waits_for_no_resend_where_a_nop_would) {
    const int node = new_node({"defect=lazy-ack"});
    origin = &add(node, {{"RC_TIMEOUT", "1s"}});
    target = &add(1);
    ep = connect(*origin, *target);
    remote = &target->allocate(4096);
    for (uint64_t round = 0; round < 100; ++round) {
        for (uint64_t write = 0; write <= round % 5; ++write) {
            ASSERT_EQ(put(ep, 0, pattern(round)), UCS_OK);
        }
        stream(ep, round % 3); // enough for an eager ring, and the messages that set it up
        if (round % 2 == 0) {
            ASSERT_EQ(flush(ep), UCS_OK);
        } else {
            ASSERT_TRUE(run_until([&] { return origin->is_flushed(); }));
        }
        ASSERT_EQ(remote->read(0, 8), pattern(round));
    }
    const std::vector<bytes> last = stream(ep, 2000);
    run_for(3s);
    EXPECT_EQ(target->received.back(), last.back());
    EXPECT_EQ(counter("timeouts", node), 0);
    if (!on_verbs_engine) { // which never uses a NOP, and so has nothing to warn of
        EXPECT_THAT(take_log(), ElementsAre(HasSubstr("flushes use an empty RDMA write")));
    }
}

TEST_P(transfers, of_every_short_length_touch_only_their_bytes_while_the_target_is_stopped) {
    open();
    target->doing = rank::activity::stopped;
    for (size_t length = 0; length <= origin->attr.cap.put.max_short; ++length) {
        remote->write(0, bytes(128, '.'));
        ASSERT_EQ(put(ep, 3, pattern(length, length)), UCS_OK);
        ASSERT_EQ(flush(ep), UCS_OK);
        ASSERT_EQ(remote->read(0, 128), "..." + pattern(length, length) + bytes(125 - length, '.'));
    }
}

TEST_P(transfers, scatter_a_get_over_every_piece) {
    open();
    remote->write(0, pattern(3, 6000));
    std::vector<uct_iov_t> iov;
    for (size_t i = 0; i < origin->attr.cap.get.max_iov; ++i) {
        iov.push_back(local->piece(i * 2000, 1000));
    }
    completion done;
    ASSERT_EQ(uct_ep_get_zcopy(ep, iov.data(), iov.size(), remote->address(), remote->key(), &done),
              UCS_INPROGRESS);
    ASSERT_TRUE(run_until([&] { return done.succeeded(); }));
    for (size_t i = 0; i < iov.size(); ++i) {
        EXPECT_EQ(local->read(i * 2000, 1000), remote->read(i * 1000, 1000));
    }
}

TEST_P(transfers, behind_a_fence_never_overtake_a_get) {
    open();
    mlx4sim_jitter(1);
    const uct_iov_t piece = local->piece(0, 8);
    for (uint64_t round = 1; round <= 200; ++round) {
        ASSERT_EQ(uct_ep_get_zcopy(ep, &piece, 1, remote->address(), remote->key(), nullptr),
                  UCS_INPROGRESS);
        ASSERT_EQ(round % 2 == 0 ? uct_ep_fence(ep, 0) : uct_iface_fence(origin->iface(), 0),
                  UCS_OK);
        ASSERT_EQ(put(ep, 0, pattern(round)), UCS_OK);
        ASSERT_EQ(flush(ep), UCS_OK);
        ASSERT_EQ(local->read(0, 8), pattern(round - 1));
    }
}

TEST_P(transfers, ask_for_a_completion_at_most_once_in_32) {
    constexpr int64_t puts = 3200;
    open();
    const int64_t before = counter("send_cqes");
    for (int64_t i = 0; i < puts; ++i) {
        ASSERT_EQ(retry([&] { return put(ep, 0, pattern(i)); }), UCS_OK);
    }
    settle();
    EXPECT_LE(counter("send_cqes") - before, puts / 32);
}

TEST_P(transfers, go_on_when_idle_endpoints_hold_all_of_the_completion_queue) {
    open({{"RC_TX_CQ_LEN", "16"}, {"IB_RX_QUEUE_LEN", "8"}});
    for (int node = 2; node < 8; ++node) {
        uct_ep_h idle = connect(*origin, add(node));
        for (int i = 0; i < 50; ++i) {
            ASSERT_EQ(retry([&] { return uct_ep_put_short(idle, nullptr, 0, 0, 0); }), UCS_OK);
        }
    }
    settle();
    unsigned burst = 0;
    while (put(ep, 0, pattern(1)) == UCS_OK) {
        ++burst;
    }
    EXPECT_GE(burst, 8U);
    EXPECT_EQ(flush(ep), UCS_OK);
}

// The adapter reports an overrun as a violation.
TEST_P(transfers, that_all_fail_at_once_do_not_overrun_the_completion_queue) {
    rank& sender = add(0, {{"RC_TX_CQ_LEN", "16"}, {"IB_RX_QUEUE_LEN", "8"}});
    std::vector<uct_ep_h> eps;
    const std::array nodes{new_node(), new_node(), new_node()};
    eps.reserve(nodes.size());
    for (const int node : nodes) {
        eps.push_back(connect(sender, add(node)));
    }
    std::ranges::for_each(nodes, [](int node) { inject("cut", node); });
    for (size_t i = 0; uct_ep_put_short(eps[i % eps.size()], nullptr, 0, 0, 0) == UCS_OK; ++i) {
    }
    sender.doing = rank::activity::stopped;
    run_for(1s);
    sender.doing = rank::activity::running;
    ASSERT_TRUE(run_until([&] { return sender.failures.size() == eps.size(); }));
    EXPECT_THAT(take_log(), SizeIs(eps.size()));
}

TEST_P(transfers, with_a_bad_key_or_range_fail_their_endpoint_and_change_nothing) {
    open();
    memory& revoked = target->allocate(4096);
    revoked.deregister();
    const std::array<std::pair<uint64_t, uct_rkey_t>, 2> mistakes{
        {{revoked.address(), revoked.key()}, {remote->address((1 << 16) - 4), remote->key()}}};
    for (const auto& [address, key] : mistakes) {
        uct_ep_h doomed = connect(*origin, *target);
        ASSERT_EQ(uct_ep_put_short(doomed, "12345678", 8, address, key), UCS_OK);
        EXPECT_EQ(flush(doomed), UCS_ERR_CONNECTION_RESET);
        settle();
        EXPECT_THAT(take_log(),
                    ElementsAre(AllOf(HasSubstr("remote access error"), HasSubstr("RDMA write"),
                                      HasSubstr("remote key"))));
        EXPECT_EQ(put(doomed, 0, pattern(1)), UCS_ERR_CONNECTION_RESET);
    }
    EXPECT_THAT(origin->failures, SizeIs(2));
    EXPECT_EQ(revoked.read(0, 8) + remote->read((1 << 16) - 4, 4), bytes(12, '\0'));
    ASSERT_EQ(retry([&] { return put(ep, 0, pattern(9)); }), UCS_OK);
    EXPECT_EQ(flush(ep), UCS_OK);
}

TEST_P(transfers, that_are_canceled_all_complete_and_are_no_failure) {
    open();
    const uct_iov_t piece = local->piece(0, 4096);
    completion gets(10);
    for (int i = 0; i < 10; ++i) {
        ASSERT_EQ(uct_ep_get_zcopy(ep, &piece, 1, remote->address(), remote->key(), &gets),
                  UCS_INPROGRESS);
    }
    completion canceled;
    ASSERT_EQ(uct_ep_flush(ep, UCT_FLUSH_FLAG_CANCEL, &canceled), UCS_INPROGRESS);
    EXPECT_EQ(put(ep, 0, pattern(1)), UCS_ERR_CANCELED);
    ASSERT_TRUE(run_until([&] { return canceled.calls > 0; }));
    EXPECT_EQ(gets.calls, 1);
    EXPECT_THAT(origin->failures, IsEmpty());
}

TEST_P(transfers, leave_nothing_behind_when_endpoints_come_and_go) {
    open();
    const int64_t qps = counter("qps");
    for (int i = 0; i < 50; ++i) {
        uct_ep_h brief = connect(*origin, *target);
        uct_ep_h back = target->connects_to_ep() ? target->last_endpoint() : nullptr;
        for (int j = 0; j < 100; ++j) {
            ASSERT_EQ(retry([&] { return put(brief, 0, pattern(j)); }), UCS_OK);
        }
        origin->destroy(brief);
        if (back != nullptr) {
            target->destroy(back);
        }
    }
    EXPECT_TRUE(run_until([&] { return counter("qps") == qps; }));
}

} // namespace
} // namespace uct_test
