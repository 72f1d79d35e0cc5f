// SPDX-License-Identifier: BSD-3-Clause
// An endpoint's operations take effect in the order of one RC QP, whichever path each takes.
#include "tests/uct/cluster.h"
#include "tests/uct/qp_watch.h"

namespace uct_test {
namespace {

class order : public cluster {
protected:
    // The ways to read or write the target's first 32 bits.
    enum class access { put, get, atomic32, atomic64, message };

    void open() {
        origin = &add(0);
        target = &add(1);
        words = &target->allocate(4096);
        target->on_message = [this](const bytes&) { seen = words->word<uint32_t>(0); };
    }

    // Starts to store `value`, if that way can, and to fetch what was there into `seen`.
    void start(access way, uint64_t value, bool has_added = false) {
        const uint64_t at = words->address();
        const uct_rkey_t key = words->key();
        const ucs_status_t status = retry([&] {
            switch (way) {
            case access::put:
                return uct_ep_put_short(ep, &value, sizeof(uint32_t), at, key);
            case access::get:
                return uct_ep_get_bcopy(ep, unpack_bytes, &seen, sizeof(uint32_t), at, key, &done);
            case access::atomic32:
                return uct_ep_atomic32_fetch(ep, UCT_ATOMIC_OP_SWAP, value,
                                             reinterpret_cast<uint32_t*>(&seen), at, key, &done);
            case access::atomic64:
                if (on_verbs_engine) { // it has no swap; the tests expect the word to be 0 or 1
                    return uct_ep_atomic_cswap64(ep, has_added ? 1 : 0, value, at, key, &seen,
                                                 &done);
                }
                return uct_ep_atomic64_fetch(ep, UCT_ATOMIC_OP_SWAP, value, &seen, at, key, &done);
            default:
                return send_short(ep, pattern(value));
            }
        });
        ASSERT_FALSE(UCS_STATUS_IS_ERR(status));
    }

    void add_to_low_half(uint32_t value) {
        ASSERT_EQ(retry([&] {
                      return uct_ep_atomic32_post(ep, UCT_ATOMIC_OP_ADD, value, words->address(),
                                                  words->key());
                  }),
                  UCS_OK);
    }

    ucs_status_t try_add(size_t offset) {
        return uct_ep_atomic32_post(ep, UCT_ATOMIC_OP_ADD, 1, words->address(offset), words->key());
    }

    void finish() {
        ASSERT_EQ(flush(ep), UCS_OK);
        run_for(5ms);
    }

    rank* origin = nullptr;
    rank* target = nullptr;
    uct_ep_h ep = nullptr;
    memory* words = nullptr;
    uint64_t seen = 0;
    completion done{INT_MAX};
};
MLX4_ON_RC_AND_XRC(order);

TEST_P(order, no_operation_overtakes_a_32_bit_atomic) {
    open();
    ep = connect(*origin, *target);
    mlx4sim_jitter(1);
    for (int round = 0; round < 20 && !HasFailure(); ++round) {
        for (const access next : {access::put, access::get, access::atomic64, access::message}) {
            SCOPED_TRACE(static_cast<int>(next));
            words->word<uint64_t>(0) = seen = 0;
            add_to_low_half(1);
            start(next, 100, true);
            finish();
            const bool stores = next == access::put || next == access::atomic64;
            EXPECT_EQ(words->word<uint64_t>(0), stores ? 100U : 1U);
            EXPECT_EQ(seen, next == access::put ? 0U : 1U);
        }
    }
}

TEST_P(order, a_32_bit_atomic_overtakes_no_operation) {
    open();
    ep = connect(*origin, *target);
    mlx4sim_jitter(1);
    for (int round = 0; round < 20 && !HasFailure(); ++round) {
        for (const access first : {access::put, access::get, access::atomic64}) {
            SCOPED_TRACE(static_cast<int>(first));
            words->word<uint64_t>(0) = seen = 0;
            start(first, 100);
            add_to_low_half(1);
            finish();
            EXPECT_EQ(words->word<uint64_t>(0), first == access::get ? 1U : 101U);
            EXPECT_EQ(seen, 0U);
        }
    }
}

TEST_P(order, a_run_of_32_bit_atomics_does_not_wait_for_each_reply) {
    open();
    ep = connect(*origin, *target);
    add_to_low_half(1);
    finish();
    for (int i = 0; i < 8; ++i) {
        EXPECT_EQ(uct_ep_atomic32_post(ep, UCT_ATOMIC_OP_ADD, 1, words->address(), words->key()),
                  UCS_OK);
    }
    finish();
    EXPECT_EQ(words->word<uint32_t>(0), 9U);
}

TEST_P(order, a_32_bit_atomic_leaves_without_its_senders_next_call_whatever_came_before) {
    open();
    ep = connect(*origin, *target);
    mlx4sim_jitter(1);
    for (int round = 0; round < 20 && !HasFailure(); ++round) {
        for (const access first : {access::put, access::get, access::atomic64, access::message}) {
            SCOPED_TRACE(static_cast<int>(first));
            words->word<uint64_t>(0) = 0;
            start(first, 100);
            ASSERT_EQ(round % 2 == 0 ? uct_ep_fence(ep, 0) : UCS_OK, UCS_OK);
            ASSERT_EQ(try_add(0), UCS_OK);
            origin->doing = rank::activity::computing;
            target->doing = round % 4 < 2 ? rank::activity::computing : rank::activity::running;
            const bool stores = first == access::put || first == access::atomic64;
            EXPECT_TRUE(
                run_until([&] { return words->word<uint64_t>(0) == (stores ? 101 : 1); }, 500ms));
            origin->doing = target->doing = rank::activity::running;
            finish();
        }
    }
}

TEST_P(order, a_32_bit_atomic_waits_at_its_target_for_a_long_put) {
    constexpr size_t length = 1 << 20;
    open();
    ep = connect(*origin, *target);
    memory& near = origin->allocate(length);
    memory& far = target->allocate(length);
    const uct_iov_t whole = near.piece(0, length);
    mlx4sim_jitter(1);
    for (uint32_t round = 1; round <= 10; ++round) {
        near.write(0, pattern(round, length));
        ASSERT_EQ(uct_ep_put_zcopy(ep, &whole, 1, far.address(), far.key(), nullptr),
                  UCS_INPROGRESS);
        ASSERT_EQ(try_add(0), UCS_OK);
        ASSERT_TRUE(run_until([&] { return words->word<uint32_t>(0) == round; }));
        ASSERT_TRUE(far.read(0, length) == pattern(round, length)) << round;
        finish();
    }
}

TEST_P(order, a_32_bit_atomic_behind_a_put_that_fails_never_runs) {
    open();
    ep = connect(*origin, *target);
    ASSERT_EQ(uct_ep_put_short(ep, "!", 1, 8, 0x1234), UCS_OK);
    ASSERT_EQ(try_add(0), UCS_OK);
    EXPECT_NE(flush(ep), UCS_OK);
    run_for(2s);
    EXPECT_EQ(words->word<uint32_t>(0), 0U);
    EXPECT_THAT(origin->failures, SizeIs(1));
    EXPECT_THAT(take_log(), testing::Contains(HasSubstr("remote access error")));
}

TEST_P(order, a_long_run_of_32_bit_atomics_leaves_while_its_sender_computes) {
    open();
    ep = connect(*origin, *target);
    for (int i = 0; i < 200; ++i) {
        ASSERT_EQ(try_add(0), UCS_OK) << i;
    }
    origin->doing = rank::activity::computing;
    EXPECT_TRUE(run_until([&] { return words->word<uint32_t>(0) == 200; }, 200ms));
}

TEST_P(order, the_put_that_fills_the_send_queue_leaves_room_for_its_flag) {
    open();
    ep = connect(*origin, *target);
    for (const bool is_narrow : {true, false}) {
        while (uct_ep_put_short(ep, "data", 4, words->address(8), words->key()) == UCS_OK) {
        }
        EXPECT_EQ(is_narrow ? try_add(0)
                            : uct_ep_atomic64_post(ep, UCT_ATOMIC_OP_ADD, 1, words->address(),
                                                   words->key()),
                  UCS_OK);
        finish();
    }
    EXPECT_EQ(words->word<uint64_t>(0), 2U);
}

TEST_P(order, only_a_fence_or_the_same_word_makes_a_put_wait_for_a_32_bit_atomic) {
    open();
    ep = connect(*origin, *target);
    const auto put_at = [&](size_t offset, size_t length) {
        return uct_ep_put_short(ep, "12345678", length, words->address(offset), words->key());
    };
    add_to_low_half(1); // so that the channel is connected
    finish();
    for (const bool of_interface : {false, true}) {
        ASSERT_EQ(try_add(16), UCS_OK);
        EXPECT_EQ(put_at(8, 8), UCS_OK);
        EXPECT_EQ(put_at(20, 8), UCS_OK);
        EXPECT_EQ(put_at(9, 8), UCS_ERR_NO_RESOURCE);
        EXPECT_EQ(put_at(19, 1), UCS_ERR_NO_RESOURCE);
        ASSERT_EQ(of_interface ? uct_iface_fence(origin->iface(), 0) : uct_ep_fence(ep, 0), UCS_OK);
        EXPECT_EQ(put_at(8, 8), UCS_ERR_NO_RESOURCE);
        // Once the reply is there, no progress is needed to see it.
        origin->doing = rank::activity::stopped;
        run_for(20ms);
        EXPECT_EQ(put_at(16, 4), UCS_OK);
        origin->doing = rank::activity::running;
        finish();
    }
}

TEST_P(order, a_flush_covers_a_put_that_passed_a_32_bit_atomic_and_the_atomic) {
    open();
    ep = connect(*origin, *target);
    mlx4sim_jitter(1);
    for (uint32_t round = 1; round <= 50; ++round) {
        ASSERT_EQ(try_add(0), UCS_OK);
        ASSERT_EQ(uct_ep_put_short(ep, &round, 4, words->address(8), words->key()), UCS_OK);
        ASSERT_EQ(flush(ep), UCS_OK);
        ASSERT_EQ(words->word<uint32_t>(0), round);
        ASSERT_EQ(words->word<uint32_t>(2), round);
    }
}

class xrc_order : public order {};
MLX4_ON(xrc_order, "xrc_mlx4");

// The emulator lets no put pass an atomic, but an adapter may, so this looks at the WQE.
TEST_P(xrc_order, a_put_behind_an_atomic_and_a_fence_is_fenced_on_a_new_endpoint) {
    using namespace mlx4::engine;
    open();
    ep = origin->connect(*target);
    start(access::atomic64, 1);
    ASSERT_EQ(uct_ep_fence(ep, 0), UCS_OK);
    // The put follows as soon as it may, while the atomic is still under way.
    mlx4sim_jitter(1);
    const uint64_t value = 2;
    ASSERT_TRUE(run_until([&] {
        for (int turns = 0; turns < 20; ++turns, turn()) {
            if (uct_ep_put_short(ep, &value, 8, words->address(), words->key()) == UCS_OK) {
                return true;
            }
        }
        return false;
    }));
    const bool atomic_is_done = done.count < INT_MAX;
    ibv_qp* qp = qp_watch::newest(IBV_QPT_XRC_SEND);
    finish();
    for (const qp_watch::slot& wqe : qp_watch::send_queue_of(qp)) {
        if (wqe.control().op() == opcode::write) {
            EXPECT_TRUE(atomic_is_done || (wqe.control().qpn_size.host() & ctrl_seg::fence) != 0);
            return;
        }
    }
    FAIL() << "the put is not in the ring";
}

TEST_P(xrc_order, a_fence_outlives_the_replay_after_a_neighbours_bad_key) {
    open();
    rank& neighbour = add(1);
    mlx4sim_jitter(1);
    int judged = 0;
    for (uint64_t round = 1; round <= 40 && !HasFailure(); ++round) {
        uct_ep_h careless = connect(*origin, neighbour);
        ep = connect(*origin, *target);
        words->word<uint64_t>(0) = round;
        origin->failures.clear();
        ASSERT_EQ(uct_ep_put_short(careless, "!", 1, 8, 0x1234), UCS_OK);
        start(access::get, 0);
        ASSERT_EQ(round % 2 == 0 ? uct_ep_fence(ep, 0) : uct_iface_fence(origin->iface(), 0),
                  UCS_OK);
        ASSERT_TRUE(run_until([&] { return !origin->failures.empty(); }));
        // It waits in the pending queue, so that it is posted right behind the replayed get.
        const uint64_t later = 0;
        request put([&] {
            const ucs_status_t status =
                uct_ep_put_short(ep, &later, 8, words->address(), words->key());
            return status == UCS_ERR_NO_RESOURCE ? status : UCS_OK;
        });
        if (put.send() == UCS_ERR_NO_RESOURCE) {
            ASSERT_EQ(uct_ep_pending_add(ep, &put, 0), UCS_OK);
        }
        if (flush(ep) == UCS_OK) { // if the refusal was lost, it has failed with its neighbour
            EXPECT_EQ(seen, round) << "the get saw the put behind its fence";
            ++judged;
        }
        origin->destroy(careless);
        origin->destroy(ep);
    }
    EXPECT_TRUE(judged > 20 || HasFailure());
    take_log();
}

} // namespace
} // namespace uct_test
