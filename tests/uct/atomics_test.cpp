// SPDX-License-Identifier: BSD-3-Clause
// Atomics at both widths, by both paths, against plain arithmetic.
#include "iface/interface.h"
#include "tests/uct/cluster.h"

#include <random>

namespace uct_test {
namespace {

class atomics : public cluster {
protected:
    void open(const char* path = "cpu", int origin_node = 0, int target_node = 1) {
        origin = &add(origin_node);
        target = &add(target_node, {{"MLX4_ATOMIC32", path}});
        ep = connect(*origin, *target);
        words = &target->allocate(4096);
    }

    // With no `result` it fetches nothing.
    template <typename Word>
    ucs_status_t start(unsigned op, size_t index, Word value, Word compare = 0,
                       Word* result = nullptr, uct_completion_t* done = nullptr) {
        return send_atomic(ep, static_cast<uct_atomic_op_t>(op), value, compare,
                           words->address(index * sizeof(Word)), words->key(), result, done);
    }

    template <typename Word>
    void compare_with_reference() {
        std::mt19937_64 random(7); // NOLINT(cert-msc*)
        std::array<Word, 4> expected{};
        target->doing = rank::activity::computing;
        for (int round = 0; round < 600; ++round) {
            const unsigned op = offered_atomic(random() % (UCT_ATOMIC_OP_CSWAP + 1), sizeof(Word));
            const size_t index = random() % expected.size();
            const Word value = round % 5 == 0 ? ~Word{0} : random();
            const Word compare = random() % 2 == 0 ? expected[index] : expected[index] ^ 1;
            const bool fetches = op >= UCT_ATOMIC_OP_SWAP || random() % 2 == 0;
            Word result = 0;
            completion done;
            ASSERT_EQ(start<Word>(op, index, value, compare, fetches ? &result : nullptr, &done),
                      fetches ? UCS_INPROGRESS : UCS_OK);
            ASSERT_EQ(flush(ep), UCS_OK);
            ASSERT_TRUE(!fetches || (done.succeeded() && result == expected[index])) << "op " << op;
            expected[index] = after_atomic(op, expected[index], value, compare);
            ASSERT_EQ(words->read(0, sizeof expected),
                      bytes(reinterpret_cast<char*>(expected.data()), sizeof expected))
                << "op " << op;
        }
    }

    rank* origin = nullptr;
    rank* target = nullptr;
    uct_ep_h ep = nullptr;
    memory* words = nullptr;
};
MLX4_ON_RC_AND_XRC(atomics);

TEST_P(atomics, of_64_bits_run_in_the_adapter) {
    open();
    const int64_t before = counter("atomics");
    compare_with_reference<uint64_t>();
    EXPECT_EQ(counter("atomics") - before, 600);
}

TEST_P(atomics, of_32_bits_run_on_the_cpu_of_a_target_that_only_computes) {
    open();
    const int64_t before = counter("atomics");
    compare_with_reference<uint32_t>();
    EXPECT_EQ(counter("atomics") - before, 0);
}

TEST_P(atomics, of_32_bits_raise_no_event_at_a_target_that_polls_and_go_on_when_it_stops) {
    open();
    const auto events_for_additions = [&](int count) {
        const int64_t before = counter("completion_events", target->node);
        for (; count > 0; --count) {
            EXPECT_EQ(start<uint32_t>(UCT_ATOMIC_OP_ADD, 0, 1), UCS_OK);
            EXPECT_EQ(flush(ep), UCS_OK);
        }
        return counter("completion_events", target->node) - before;
    };
    events_for_additions(5);
    EXPECT_EQ(events_for_additions(200), 0);
    target->doing = rank::activity::computing;
    EXPECT_GE(events_for_additions(20), 15);
    EXPECT_EQ(words->word<uint32_t>(0), 225U);
}

TEST_P(atomics, of_32_bits_run_in_the_adapter_if_the_target_says_so) {
    MLX4_NEEDS_NATIVE("masked atomics");
    open("masked");
    const int64_t before = counter("atomics");
    compare_with_reference<uint32_t>();
    EXPECT_EQ(counter("atomics") - before, 600);
}

TEST_P(atomics, of_32_bits_run_exactly_once_through_loss) {
    open();
    for (const char* fault : {"ud_loss=0.1", "ud_dup=0.1", "ud_reorder=0.1"}) {
        mlx4sim_set(fault);
    }
    for (int i = 0; i < 2000; ++i) {
        ASSERT_EQ(retry([&] { return start<uint32_t>(UCT_ATOMIC_OP_ADD, 1, 1); }), UCS_OK);
    }
    ASSERT_EQ(flush(ep), UCS_OK);
    EXPECT_EQ(words->word<uint32_t>(1), 2000U);
}

TEST_P(atomics, keep_their_order_with_puts_across_a_fence_in_both_directions) {
    open();
    mlx4sim_jitter(1);
    for (uint32_t round = 1; round <= 100; ++round) {
        const auto fence = [&] {
            return round % 2 == 0 ? uct_ep_fence(ep, 0) : uct_iface_fence(origin->iface(), 0);
        };
        const auto put = [&](uint32_t value) {
            return retry(
                [&] { return uct_ep_put_short(ep, &value, 4, words->address(), words->key()); });
        };
        uint32_t seen = 0;
        completion done;
        ASSERT_EQ(put(round), UCS_OK);
        ASSERT_EQ(fence(), UCS_OK);
        ASSERT_EQ(retry([&] { return start<uint32_t>(UCT_ATOMIC_OP_SWAP, 0, 0, 0, &seen, &done); }),
                  UCS_INPROGRESS);
        ASSERT_EQ(fence(), UCS_OK);
        ASSERT_EQ(put(~round), UCS_OK);
        ASSERT_EQ(flush(ep), UCS_OK);
        ASSERT_EQ(seen, round);
        ASSERT_EQ(words->word<uint32_t>(0), ~round);
    }
}

TEST_P(atomics, that_are_misaligned_are_refused_and_harm_nothing) {
    open();
    EXPECT_EQ(uct_ep_atomic64_post(ep, UCT_ATOMIC_OP_ADD, 1, words->address(4), words->key()),
              UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(uct_ep_atomic32_post(ep, UCT_ATOMIC_OP_ADD, 1, words->address(2), words->key()),
              UCS_ERR_INVALID_PARAM);
    EXPECT_THAT(take_log(), AllOf(SizeIs(2), testing::Each(HasSubstr("multiple of its size"))));
    ASSERT_EQ(start<uint64_t>(UCT_ATOMIC_OP_ADD, 0, 5), UCS_OK);
    EXPECT_EQ(flush(ep), UCS_OK);
    EXPECT_EQ(words->word<uint64_t>(0), 5U);
}

TEST_P(atomics, of_32_bits_outside_their_region_fail_the_endpoint_and_the_flush) {
    open();
    memory& other = target->allocate(4096);
    ASSERT_EQ(uct_ep_atomic32_post(ep, UCT_ATOMIC_OP_ADD, 1, other.address(), words->key()),
              UCS_OK);
    EXPECT_EQ(flush(ep), UCS_ERR_CONNECTION_RESET);
    settle();
    EXPECT_EQ(other.word<uint32_t>(0), 0U);
    EXPECT_THAT(origin->failures, SizeIs(1));
    EXPECT_THAT(take_log(), ElementsAre(HasSubstr("remote access error in a 32-bit atomic")));
}

TEST_P(atomics, of_32_bits_fail_if_their_target_is_killed) {
    open();
    uint32_t result = 0;
    completion done;
    target->doing = rank::activity::stopped;
    ASSERT_EQ(start<uint32_t>(UCT_ATOMIC_OP_ADD, 0, 1, 0, &result, &done), UCS_INPROGRESS);
    kill(*target);
    ASSERT_TRUE(run_until([&] { return !origin->failures.empty(); }));
    EXPECT_TRUE(done.failed());
    EXPECT_THAT(take_log(), ElementsAre(HasSubstr("no answer from the peer")));
}

TEST_P(atomics, that_fail_the_self_test_are_not_advertised_and_the_rest_work) {
    open("cpu", new_node({"model=cx2"}), new_node({"model=cx2"}));
    EXPECT_EQ(origin->attr.cap.atomic64.op_flags, UCS_BIT(UCT_ATOMIC_OP_ADD));
    EXPECT_EQ(origin->attr.cap.atomic64.fop_flags,
              UCS_BIT(UCT_ATOMIC_OP_ADD) | UCS_BIT(UCT_ATOMIC_OP_CSWAP));
    EXPECT_EQ(start<uint64_t>(UCT_ATOMIC_OP_XOR, 0, 1), UCS_ERR_INVALID_PARAM);
    EXPECT_THAT(take_log(), ElementsAre(HasSubstr("no masked atomics")));
    compare_with_reference<uint32_t>();
    ASSERT_EQ(start<uint64_t>(UCT_ATOMIC_OP_ADD, 9, 5), UCS_OK);
    EXPECT_EQ(flush(ep), UCS_OK);
    EXPECT_EQ(words->word<uint64_t>(9), 5U);
}

// The target waits for its own adapter here, so that must run by itself.
class live_atomics : public atomics {
protected:
    live_atomics() { async_mode_ = UCS_ASYNC_MODE_THREAD_SPINLOCK; }
};
MLX4_ON_RC_AND_XRC(live_atomics);

// As a thread-safe UCP worker that polls holds it nearly all the time.
TEST_P(live_atomics, of_32_bits_are_served_by_a_progress_that_keeps_the_workers_lock) {
    open();
    const mlx4::async_guard held(
        mlx4::abi::base_iface::from<mlx4::interface>(target->iface()).lock());
    ASSERT_EQ(start<uint32_t>(UCT_ATOMIC_OP_ADD, 0, 1), UCS_OK);
    EXPECT_TRUE(run_until([&] { return words->word<uint32_t>(0) == 1; }, 5s));
}

TEST_P(live_atomics, that_the_origins_adapter_lacks_run_in_the_targets) {
    MLX4_NEEDS_NATIVE("masked atomics");
    open("masked", new_node({"model=cx2"}));
    const int64_t before = counter("atomics", target->node);
    compare_with_reference<uint64_t>(); // of which add and compare-swap are the origin's
    words = &target->allocate(4096);
    compare_with_reference<uint32_t>();
    EXPECT_GE(counter("atomics", target->node) - before, 300 + 600);
}

} // namespace
} // namespace uct_test
