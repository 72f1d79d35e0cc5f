// SPDX-License-Identifier: BSD-3-Clause
// Settings that differ between ranks, or that a site has set for stock UCX.
#include "tests/uct/traffic.h"

namespace uct_test {
namespace {

class unequal_mtu : public traffic {
protected:
    static constexpr std::array values{"default", "512", "1024", "2048", "4096"};

    void expect_long_traffic(flow& sender, rank& to) {
        constexpr size_t length = 20000;
        EXPECT_TRUE(delivers(sender, 2, sender.source.attr.cap.am.max_bcopy));
        if (is("ud_mlx4")) {
            return;
        }
        memory& local = sender.source.allocate(2 * length);
        const memory& remote = to.allocate(length);
        local.write(0, pattern(1, length));
        const uct_iov_t source = local.piece(0, length);
        const uct_iov_t sink = local.piece(length, length);
        EXPECT_EQ(uct_ep_put_zcopy(sender.ep, &source, 1, remote.address(), remote.key(), nullptr),
                  UCS_INPROGRESS);
        EXPECT_EQ(uct_ep_get_zcopy(sender.ep, &sink, 1, remote.address(), remote.key(), nullptr),
                  UCS_INPROGRESS);
        EXPECT_EQ(flush(sender.ep), UCS_OK);
        EXPECT_TRUE(local.read(length, length) == pattern(1, length));
    }
};
MLX4_ON_EVERY_TRANSPORT(unequal_mtu);

// The receivers are ranks of one node, to which an XRC sender would like to have one QP.
TEST_P(unequal_mtu, carries_long_traffic_between_any_two_settings) {
    std::vector<rank*> receivers;
    receivers.reserve(values.size());
    for (const char* value : values) {
        receivers.push_back(&add(1, {{"IB_PATH_MTU", value}}));
    }
    for (const char* value : values) {
        rank& sender = add(0, {{"IB_PATH_MTU", value}});
        const size_t first = flows_.size();
        for (rank* receiver : receivers) {
            begin_flow(sender, *receiver);
        }
        await_connections();
        for (size_t i = 0; i < receivers.size(); ++i) {
            SCOPED_TRACE(std::string(value) + " to " + values.at(i));
            expect_long_traffic(flows_[first + i], *receivers[i]);
            ASSERT_FALSE(HasFailure());
        }
    }
    expect_no_failure();
}

// The rank that the sender named first is not the one that creates the node's target QP.
TEST_P(unequal_mtu, holds_whichever_rank_of_a_node_is_connected_first) {
    rank& sender = add(0, {{"IB_PATH_MTU", "4096"}});
    rank& large = add(1, {{"IB_PATH_MTU", "4096"}});
    rank& small = add(1, {{"IB_PATH_MTU", "512"}});
    sender.connect(large);
    expect_long_traffic(add_flow(sender, small), small);
    expect_long_traffic(add_flow(sender, large), large);
    expect_no_failure();
}

class inherited : public traffic {
protected:
    // The memory that a receiver pins for a burst that it does not read.
    int64_t pinned_for_a_burst(const settings& chosen) {
        const int node = new_node();
        rank& receiver = add(node, chosen);
        const size_t first = flows_.size();
        add_senders(receiver, 4, 4, {{"MLX4_EAGER_RINGS", "0"}});
        receiver.doing = rank::activity::computing;
        for (int round = 0; round < 100; ++round) {
            for (size_t i = first; i < flows_.size(); ++i) {
                flows_[i].burst(8, 2000);
            }
            run_for(2ms);
        }
        const int64_t pinned = counter("pinned_bytes", node);
        receiver.doing = rank::activity::running;
        EXPECT_TRUE(all_arrive());
        return pinned;
    }
};
MLX4_ON_RC_AND_XRC(inherited);

TEST_P(inherited, queue_length_of_0_means_the_default) {
    const int64_t usual = pinned_for_a_burst({});
    EXPECT_GT(usual, 2 * pinned_for_a_burst({{"IB_RX_QUEUE_LEN", "256"}}));
    // How many steps the SRQ grows in is chance, and each is rounded to a page.
    EXPECT_LT(std::abs(pinned_for_a_burst({{"IB_RX_QUEUE_LEN", "0"}}) - usual), usual / 100);
}

class job_size : public cluster {};
MLX4_ON(job_size, "xrc_mlx4");

TEST_P(job_size, of_xrc_is_limited_by_its_own_setting_and_not_by_that_of_rc) {
    const size_t usual = add(0).attr.max_num_eps;
    EXPECT_GT(usual, 1000);
    EXPECT_EQ(add(0, {{"XRC_MLX4_MAX_NUM_EPS", "100"}}).attr.max_num_eps, 100);
    EXPECT_EQ(add(0, {{"XRC_MLX4_MAX_NUM_EPS", "inf"}}).attr.max_num_eps, usual);
    EXPECT_EQ(add(0, {{"RC_MAX_NUM_EPS", "100"}}).attr.max_num_eps, usual);
}

} // namespace
} // namespace uct_test
