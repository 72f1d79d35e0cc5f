// SPDX-License-Identifier: BSD-3-Clause
// One receiver with hundreds or thousands of senders, and default settings.
#include "tests/uct/traffic.h"

namespace uct_test {
namespace {

class many_senders : public traffic {
protected:
    // Debian's UCX can poll at most 150 asynchronous handlers, which limits the number of ranks.
    void open(size_t senders, size_t per_rank) {
        receiver = &add(new_node());
        add_senders(*receiver, senders, per_rank);
    }

    // Each sender sends one message a round. Returns how many could not.
    size_t refusals_in_gathers(int rounds) {
        size_t refusals = 0;
        for (int round = 0; round < rounds; ++round) {
            for (flow& each : flows_) {
                refusals += each.try_send() ? 0 : 1;
            }
            EXPECT_TRUE(all_arrive());
            settle();
        }
        return refusals;
    }

    rank* receiver = nullptr;
};
MLX4_ON_RC_AND_XRC(many_senders);

TEST_P(many_senders, never_wait_in_a_gather) {
    open(640, 32);
    EXPECT_EQ(refusals_in_gathers(40), 0U);
}

TEST_P(many_senders, that_compute_do_not_hold_up_the_last) {
    open(640, 32);
    flow& last = add_flow(add(0), *receiver);
    refusals_in_gathers(2);
    for (flow& each : flows_) {
        if (&each != &last) {
            each.burst(8);
            each.burst(8, 3000);
            each.source.doing = rank::activity::computing;
        }
    }
    run_for(20ms);
    for (const size_t length : every_kind_of_length(last.source)) {
        ASSERT_TRUE(delivers(last, 100, length)) << length << " bytes";
    }
}

class many_xrc_senders : public many_senders {};
MLX4_ON(many_xrc_senders, "xrc_mlx4");

TEST_P(many_xrc_senders,
       cost_their_receiver_at_most_20_mib_at_4096_and_a_buffer_for_a_long_message) {
    open(4096, 128);
    const int64_t before = counter("rnr_naks");
    receiver->keeps_messages = true;
    EXPECT_EQ(refusals_in_gathers(6), 0U);
    EXPECT_TRUE(all_deliver(4, {8, 250}));
    const int64_t pinned = counter("peak_pinned_bytes", receiver->node);
    EXPECT_LE(pinned, 20 << 20);
    EXPECT_EQ(counter("qps", receiver->node), 1 + 4096 / 128) << "a UD QP, and a target for a rank";
    EXPECT_EQ(counter("rnr_naks"), before);

    EXPECT_TRUE(all_deliver(1, {300}));
    EXPECT_LE(counter("peak_pinned_bytes", receiver->node) - pinned, 4096 * 8448);
}

} // namespace
} // namespace uct_test
