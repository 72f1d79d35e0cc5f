// SPDX-License-Identifier: BSD-3-Clause
// Active messages, waiting and waking, on every transport.
#include "tests/uct/cluster.h"

#include <poll.h>

namespace uct_test {
namespace {

class messages : public cluster {
protected:
    void open(const settings& chosen = {}) {
        sender = &add(0, chosen);
        receiver = &add(1, chosen);
        ep = connect(*sender, *receiver);
    }

    // Sends until the endpoint has no resources.
    std::vector<bytes> fill(uct_ep_h which) {
        std::vector<bytes> sent;
        while (send_short(which, pattern(~sent.size())) == UCS_OK) {
            sent.push_back(pattern(~sent.size()));
        }
        return sent;
    }

    void expect_delivery(const std::vector<bytes>& sent) {
        ASSERT_TRUE(run_until([&] { return receiver->received.size() >= sent.size(); }));
        settle();
        EXPECT_TRUE(std::exchange(receiver->received, {}) == sent);
    }

    static bool is_woken(const rank& sleeper) {
        pollfd readable{.fd = -1, .events = POLLIN, .revents = 0};
        EXPECT_EQ(uct_iface_event_fd_get(sleeper.iface(), &readable.fd), UCS_OK);
        return poll(&readable, 1, 0) == 1;
    }

    void fall_asleep(rank& sleeper) {
        ASSERT_TRUE(run_until([&] {
            return uct_iface_event_arm(sleeper.iface(), UCT_EVENT_RECV | UCT_EVENT_SEND_COMP) ==
                   UCS_OK;
        }));
        sleeper.doing = rank::activity::computing;
    }

    rank* sender = nullptr;
    rank* receiver = nullptr;
    uct_ep_h ep = nullptr;
};
MLX4_ON_EVERY_TRANSPORT(messages);

TEST_P(messages, of_every_short_length_arrive_intact) {
    open();
    std::vector<bytes> sent;
    for (size_t length = 0; length <= sender->attr.cap.am.max_short; ++length) {
        bytes message = pattern(length, length);
        const std::array iov{
            uct_iov_t{message.data(), length / 3, nullptr, 0, 1},
            uct_iov_t{message.data() + length / 3, length - length / 3, nullptr, 0, 1}};
        ASSERT_EQ(retry([&] { return uct_ep_am_short_iov(ep, rank::am_id, iov.data(), 2); }),
                  UCS_OK);
        ASSERT_EQ(retry([&] { return send_packed(ep, message); }), UCS_OK);
        sent.insert(sent.end(), 2, message);
        if (length >= sizeof(uint64_t)) {
            ASSERT_EQ(retry([&] { return send_short(ep, message); }), UCS_OK);
            sent.push_back(message);
        }
    }
    expect_delivery(sent);
}

TEST_P(messages, gather_a_header_and_every_piece_that_is_not_empty) {
    open();
    const auto& am = sender->attr.cap.am;
    memory& source = sender->allocate(am.max_zcopy);
    source.write(0, pattern(5, am.max_zcopy));
    const bytes header = pattern(6, am.max_hdr);
    const size_t piece = (am.max_zcopy - am.max_hdr) / am.max_iov;
    for (size_t empty = 0; empty <= am.max_iov; ++empty) {
        std::vector<uct_iov_t> iov;
        bytes expected = header;
        for (size_t i = 0; i < am.max_iov; ++i) {
            iov.push_back(source.piece(i * piece, i == empty ? 0 : piece));
            expected += source.read(i * piece, iov.back().length);
        }
        completion done;
        ASSERT_EQ(retry([&] {
                      return uct_ep_am_zcopy(ep, rank::am_id, header.data(), header.size(),
                                             iov.data(), iov.size(), 0, &done);
                  }),
                  UCS_INPROGRESS);
        expect_delivery({expected});
        ASSERT_TRUE(run_until([&] { return done.succeeded(); }));
    }
}

TEST_P(messages, survive_the_wrap_of_the_16_bit_counters) {
    open();
    expect_delivery(stream(ep, 70000));
}

TEST_P(messages, wait_for_a_receiver_that_computes_and_none_is_lost) {
    open({{"IB_RX_QUEUE_LEN", "16"}});
    receiver->doing = rank::activity::computing;
    std::vector<bytes> sent;
    for (int round = 0; round < 100; ++round) {
        std::ranges::copy(fill(ep), std::back_inserter(sent));
        run_for(100ms);
    }
    EXPECT_THAT(fill(ep), IsEmpty()) << "a sender must be stopped in the end";
    receiver->doing = rank::activity::running;
    expect_delivery(sent);
    EXPECT_THAT(sender->failures, IsEmpty());
}

TEST_P(messages, that_a_handler_keeps_stay_intact_and_stop_the_sender_when_buffers_run_out) {
    open({{"IB_RX_MAX_BUFS", "40"}});
    receiver->keeps_messages = true;
    std::vector<bytes> sent;
    for (int round = 0; round < 30; ++round) {
        std::ranges::copy(fill(ep), std::back_inserter(sent));
        run_for(10ms);
    }
    ASSERT_GT(receiver->kept.size(), 30U);
    ASSERT_LE(receiver->kept.size(), 40U);
    for (size_t i = 0; i < receiver->kept.size(); ++i) {
        EXPECT_EQ(bytes(receiver->kept[i], 8), sent[i]);
    }
    receiver->keeps_messages = false;
    receiver->release_kept();
    const std::vector<bytes> more = stream(ep, 10);
    sent.insert(sent.end(), more.begin(), more.end());
    expect_delivery(sent);
}

TEST_P(messages, arrive_with_the_alignment_that_was_asked_for) {
    for (const auto& [alignment, offset] :
         {std::pair<size_t, size_t>{16, 8}, {64, 0}, {4096, 120}}) {
        uct_iface_params_t params{};
        params.field_mask =
            UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT | UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET;
        params.am_alignment = alignment;
        params.am_align_offset = offset;
        rank& aligned = add(1, {}, params);
        aligned.keeps_messages = true;
        uct_ep_h to = connect(add(0), aligned);
        stream(to, 60);
        stream(to, 60, 1000);
        ASSERT_TRUE(run_until([&] { return aligned.kept.size() == 120; }));
        for (const char* data : aligned.kept) {
            ASSERT_EQ(reinterpret_cast<uintptr_t>(data + offset) % alignment, 0U);
        }
    }
}

TEST_P(messages, for_an_id_without_a_handler_are_dropped_with_a_warning) {
    open();
    ASSERT_EQ(send_short(ep, pattern(1), rank::am_id + 1), UCS_OK);
    expect_delivery(stream(ep, 1));
    EXPECT_THAT(take_log(), testing::Contains(HasSubstr("no handler")));
}

TEST_P(messages, that_are_too_long_or_have_no_valid_id_are_refused_by_name) {
    open();
    const size_t limit = sender->attr.cap.am.max_short;
    EXPECT_EQ(send_short(ep, pattern(1, limit + 1)), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(send_short(ep, pattern(1), UCT_AM_ID_MAX), UCS_ERR_INVALID_PARAM);
    const uct_iov_t piece = sender->allocate(1 << 16).piece(0, sender->attr.cap.am.max_zcopy + 1);
    EXPECT_EQ(uct_ep_am_zcopy(ep, rank::am_id, nullptr, 0, &piece, 1, 0, nullptr),
              UCS_ERR_INVALID_PARAM);
    EXPECT_THAT(take_log(), ElementsAre(HasSubstr("above the limit, " + std::to_string(limit)),
                                        HasSubstr("active message id 32"), HasSubstr("length")));
    expect_delivery(stream(ep, 1));
}

TEST_P(messages, never_overtake_a_pending_request) {
    open();
    std::vector<bytes> sent = fill(ep);
    request waiting([&] { return send_short(ep, pattern(1)); });
    ASSERT_EQ(uct_ep_pending_add(ep, &waiting, 0), UCS_OK);
    ASSERT_EQ(retry([&] { return send_short(ep, pattern(2)); }), UCS_OK);
    sent.insert(sent.end(), {pattern(1), pattern(2)});
    expect_delivery(sent);
    EXPECT_EQ(uct_ep_pending_add(ep, &waiting, 0), UCS_ERR_BUSY);
}

TEST_P(messages, of_endpoints_that_compete_for_resources_take_turns) {
    constexpr size_t contenders = 4;
    open({{"IB_TX_QUEUE_LEN", "32"}, {"RC_TX_CQ_LEN", "16"}});
    std::array<unsigned, contenders> counts{};
    std::array<uct_ep_h, contenders> eps{};
    std::ranges::generate(eps, [&] { return connect(*sender, *receiver); });
    std::list<request> endless;
    for (size_t i = 0; i < contenders; ++i) {
        fill(eps[i]);
        endless.emplace_back([&, i] {
            const ucs_status_t status = send_short(eps[i], pattern(i));
            counts[i] += status == UCS_OK ? 1 : 0;
            return status == UCS_OK ? UCS_INPROGRESS : status;
        });
        ASSERT_EQ(uct_ep_pending_add(eps[i], &endless.back(), 0), UCS_OK);
    }
    ASSERT_TRUE(run_until([&] { return receiver->received.size() > 4000; }));
    EXPECT_GT(std::ranges::min(counts), std::ranges::max(counts) * 2 / 3);
    for (uct_ep_h each : eps) {
        uct_ep_pending_purge(
            each, [](uct_pending_req_t*, void*) {}, nullptr);
    }
}

TEST_P(messages, wake_a_receiver_that_sleeps_and_nothing_else_does) {
    open();
    fall_asleep(*receiver);
    run_for(500ms);
    EXPECT_FALSE(is_woken(*receiver));
    ASSERT_EQ(send_short(ep, pattern(1)), UCS_OK);
    ASSERT_TRUE(run_until([&] { return is_woken(*receiver); }, 5ms));
    EXPECT_EQ(uct_iface_event_arm(receiver->iface(), UCT_EVENT_RECV), UCS_ERR_BUSY);
    receiver->doing = rank::activity::running;
    expect_delivery({pattern(1)});
}

TEST_P(messages, wake_a_sender_that_sleeps_for_want_of_resources) {
    open();
    receiver->doing = rank::activity::stopped;
    for (int round = 0; round < 10; ++round) {
        fill(ep);
        settle();
    }
    bool is_sent = false;
    request waiting([&] {
        const ucs_status_t status = send_short(ep, pattern(1));
        is_sent = status == UCS_OK;
        return status;
    });
    ASSERT_EQ(uct_ep_pending_add(ep, &waiting, 0), UCS_OK);
    fall_asleep(*sender);
    receiver->doing = rank::activity::running;
    // It only ever runs after it was woken. The timer's wake-ups are too rare to explain success.
    for (int wakeups = 0; wakeups < 20 && !is_sent; ++wakeups) {
        ASSERT_TRUE(run_until([&] { return is_woken(*sender); }, 100ms));
        sender->doing = rank::activity::running;
        fall_asleep(*sender);
    }
    EXPECT_TRUE(is_sent);
}

TEST_P(messages, that_are_unfinished_complete_when_their_endpoint_is_destroyed) {
    open();
    const uct_iov_t piece = sender->allocate(4096).piece(0, 1000);
    completion done(3);
    for (int i = 0; i < 2; ++i) {
        ASSERT_EQ(uct_ep_am_zcopy(ep, rank::am_id, nullptr, 0, &piece, 1, 0, &done),
                  UCS_INPROGRESS);
    }
    ASSERT_EQ(uct_ep_flush(ep, 0, &done), UCS_INPROGRESS);
    mlx4sim_step();
    sender->destroy(ep);
    EXPECT_EQ(done.calls, 1);
    run_for(100ms);
    EXPECT_EQ(done.count, 0);
    EXPECT_THAT(sender->failures, IsEmpty());
}

TEST_P(messages, may_make_their_handler_destroy_an_endpoint) {
    open();
    uct_ep_h back =
        receiver->connects_to_ep() ? receiver->last_endpoint() : connect(*receiver, *sender);
    unsigned count = 0;
    receiver->on_message = [&](const bytes&) {
        if (count++ == 0) {
            receiver->destroy(back);
        }
    };
    stream(ep, 3);
    run_for(100ms);
    EXPECT_EQ(count, 3U);
}

TEST_P(messages, need_little_pinned_memory_until_they_come) {
    constexpr int64_t kib = 1024;
    add(0);
    const int64_t unused = counter("pinned_bytes");
    EXPECT_LT(unused, is("rc_mlx4") ? 8 * kib : is("xrc_mlx4") ? 128 * kib : 320 * kib);
}

// A site may have written them into its ucx.conf.
TEST_P(messages, flow_with_each_default_of_release_0_1_set_by_name) {
    const settings common{{"SEG_SIZE", "8256"},      {"TX_QUEUE_LEN", "256"},
                          {"TX_MAX_BUFS", "inf"},    {"TX_BUFS_GROW", "128"},
                          {"RX_MAX_BUFS", "inf"},    {"RX_MAX_POLL", "16"},
                          {"CLOSE_TIMEOUT", "500ms"}};
    const settings connected{{"RX_QUEUE_LEN", "512"},   {"TX_CQ_MODERATION", "64"},
                             {"MAX_RD_ATOMIC", "auto"}, {"FC_ENABLE", "y"},
                             {"FC_WND_SIZE", "512"},    {"TIMEOUT", "1s"},
                             {"RETRY_COUNT", "7"},      {"RNR_TIMEOUT", "120us"},
                             {"RNR_RETRY_COUNT", "7"},  {"CHANNEL_TIMEOUT", "30s"}};
    const settings datagrams{{"RX_QUEUE_LEN", "1024"}, {"MAX_WINDOW", "256"},
                             {"TIMEOUT", "30s"},       {"TIMER_TICK", "10ms"},
                             {"TIMER_BACKOFF", "2.0"}, {"ASYNC_TIMER_TICK", "100ms"}};
    settings chosen{{"RC_MLX4_MAX_NUM_EPS", "256"},
                    {"RC_MLX4_TX_CQ_LEN", "auto"},
                    {"XRC_MLX4_MAX_NUM_EPS", "inf"},
                    {"XRC_MLX4_TX_CQ_LEN", "8192"}};
    const std::string prefix = is("rc_mlx4")    ? "RC_MLX4_"
                               : is("xrc_mlx4") ? "XRC_MLX4_"
                                                : "UD_MLX4_";
    for (const settings& table : {common, is("ud_mlx4") ? datagrams : connected}) {
        for (const auto& [name, value] : table) {
            chosen[prefix + name] = value;
        }
    }
    open(chosen);
    expect_delivery(stream(ep, 1000));
    expect_delivery(stream(ep, 1000, sender->attr.cap.am.max_bcopy));
}

class credits : public messages {};
MLX4_ON_RC_AND_XRC(credits);

TEST_P(credits, never_let_a_sender_pass_its_window_however_often_they_are_renewed) {
    constexpr size_t window = 16;
    // A message in an eager ring takes no buffer, and so no credit.
    open({{"RC_FC_WND_SIZE", std::to_string(window)}, {"MLX4_EAGER_RINGS", "0"}});
    size_t most = 0;
    for (size_t round = 0; round < 2 * window; ++round) {
        for (size_t i = 0; i < round; ++i) { // so that it stops at each point between renewals
            expect_delivery(stream(ep, 1));
        }
        const std::vector<bytes> sent = fill(ep);
        most = std::max(most, sent.size());
        expect_delivery(sent);
    }
    EXPECT_EQ(most, window);
}

} // namespace
} // namespace uct_test
