// SPDX-License-Identifier: BSD-3-Clause
// Each liberty that --jitter takes, and those that it must not.
#include "tests/sim/rig.h"

#include <set>

namespace rig {
namespace {

class jitter : public test {
protected:
    // Runs a scenario on a fresh connection under many seeds, and collects what it returns.
    template <class F>
    auto outcomes(F scenario) {
        std::set<std::invoke_result_t<F, const pair&>> seen;
        mlx4sim_jitter(1);
        for (uint64_t seed = 0; seed < 80; ++seed) {
            const pair qps = connected();
            a.word(0) = a.word(8) = b.word(0) = b.word(8) = 0;
            mlx4sim_seed(seed);
            seen.insert(scenario(qps));
            destroy(qps.near);
            destroy(qps.far);
        }
        return seen;
    }

    statuses finish() const {
        pass_time(2 * millisecond);
        return a.results();
    }

    uint64_t read_then_write(const pair& qps, unsigned write_flags) const {
        a.word(8) = 2;
        b.word() = 1;
        read(a.sge(0, 8)).at(b).post(qps.near);
        write(a.sge(8, 8)).at(b).flags(IBV_SEND_SIGNALED | write_flags).post(qps.near);
        EXPECT_EQ(finish(), statuses(2, IBV_WC_SUCCESS));
        return a.word(0);
    }
};

using words = std::set<uint64_t>;

TEST_F(jitter, source_buffers_are_read_late) {
    EXPECT_EQ(outcomes([&](const pair& qps) {
                  a.word() = 1;
                  write(a.sge(0, 8)).at(b).post(qps.near);
                  settle();
                  a.word() = 2;
                  finish();
                  return b.word();
              }),
              (words{1, 2}));
}

TEST_F(jitter, a_completion_may_come_well_after_the_data_but_never_before) {
    using arrived_and_completed = std::pair<bool, bool>;
    EXPECT_EQ(outcomes([&](const pair& qps) {
                  a.word() = 1;
                  write(a.sge(0, 8)).at(b).post(qps.near);
                  const bool completed = !a.results().empty();
                  return arrived_and_completed(b.word() == 1, completed);
              }),
              (std::set<arrived_and_completed>{{false, false}, {true, false}, {true, true}}));
}

TEST_F(jitter, a_write_lands_in_ascending_pieces_and_completes_after_the_last) {
    const std::string message = "abcdefghijklmnopqrstuvwxyz";
    std::set<size_t> cuts;
    outcomes([&](const pair& qps) {
        const growth writes("dma_writes", 1);
        const growth reads("dma_reads", 0);
        b.put(100, std::string(message.size(), '-'));
        request(IBV_WR_RDMA_WRITE,
                {a.put(100, message.substr(0, 9)), a.put(200, message.substr(9))})
            .at(b, 100)
            .post(qps.near);
        for (int step = 0; step < 40; ++step) {
            pass_time(50 * microsecond);
            const std::string seen = b.bytes(100, message.size());
            const size_t cut = std::min(seen.find('-'), seen.size());
            EXPECT_EQ(seen, message.substr(0, cut) + std::string(message.size() - cut, '-'));
            EXPECT_TRUE(cut == message.size() || a.results().empty());
            cuts.insert(cut);
        }
        EXPECT_EQ(b.bytes(100, message.size()), message);
        EXPECT_EQ(std::pair(writes(), reads()), std::pair(1L, 3L));
        a.results();
        return 0;
    });
    EXPECT_GT(cuts.size(), message.size() / 2);
    EXPECT_TRUE(cuts.contains(message.size() - 1));
}

TEST_F(jitter, nothing_passes_a_write_that_is_half_landed) {
    using whole_and_announced = std::pair<bool, bool>;
    EXPECT_EQ(outcomes([&](const pair& qps) {
                  b.put(100, std::string(64, '-'));
                  receive(qps.far, {});
                  a.word() = 1;
                  request(IBV_WR_RDMA_WRITE_WITH_IMM, {a.put(100, std::string(64, 'x'))})
                      .at(b, 100)
                      .post(qps.near);
                  write(a.sge(0, 8)).at(b).post(qps.near);
                  const bool announced = !b.results().empty() || b.word() == 1;
                  const bool whole = b.bytes(163, 1) == "x";
                  EXPECT_EQ(finish(), statuses(2, IBV_WC_SUCCESS));
                  b.results();
                  return whole_and_announced(whole, announced);
              }),
              (std::set<whole_and_announced>{{false, false}, {true, true}}));
}

TEST_F(jitter, an_atomic_may_undo_a_store_to_the_other_half_of_its_word) {
    EXPECT_EQ(outcomes([&](const pair& qps) {
                  fetch_add(a.sge(0, 8)).at(b).operands(1).post(qps.near);
                  settle();
                  b.word() |= uint64_t{1} << 32;
                  finish();
                  return b.word();
              }),
              (words{1, 0x1'00000001}));
}

TEST_F(jitter, atomics_of_two_qps_stay_atomic) {
    const pair other = connected();
    EXPECT_EQ(outcomes([&](const pair& qps) {
                  for (int count = 0; count < 5; ++count) {
                      fetch_add(a.sge(0, 8)).at(b).operands(1).post(qps.near);
                      fetch_add(a.sge(8, 8)).at(b).operands(1).post(other.near);
                  }
                  EXPECT_EQ(finish(), statuses(10, IBV_WC_SUCCESS));
                  return b.word();
              }),
              words{10});
}

TEST_F(jitter, a_write_may_pass_an_unfenced_read) {
    EXPECT_EQ(outcomes([&](const pair& qps) { return read_then_write(qps, 0); }), (words{1, 2}));
}

TEST_F(jitter, a_fenced_write_never_does) {
    EXPECT_EQ(outcomes([&](const pair& qps) { return read_then_write(qps, IBV_SEND_FENCE); }),
              words{1});
}

TEST_F(jitter, a_flushed_write_may_have_passed_a_read_with_a_bad_key) {
    EXPECT_EQ(outcomes([&](const pair& qps) {
                  a.word(8) = 1;
                  read(a.sge(0, 8)).at(b.address(), 0xbad).post(qps.near);
                  write(a.sge(8, 8)).at(b).post(qps.near);
                  EXPECT_EQ(finish().at(1), IBV_WC_WR_FLUSH_ERR);
                  return b.word();
              }),
              (words{0, 1}));
}

TEST_F(jitter, a_lost_nak_turns_an_access_error_into_a_time_out) {
    EXPECT_EQ(outcomes([&](const pair& qps) {
                  write(a.sge(0, 8)).at(b.address(), 0xbad).post(qps.near);
                  return finish().at(0);
              }),
              (std::set{IBV_WC_REM_ACCESS_ERR, IBV_WC_RETRY_EXC_ERR}));
}

TEST_F(jitter, a_write_may_have_run_although_it_timed_out) {
    using status_and_word = std::pair<ibv_wc_status, uint64_t>;
    EXPECT_EQ(outcomes([&](const pair& qps) {
                  a.word() = 1;
                  write(a.sge(0, 8)).at(b).post(qps.near);
                  settle();
                  inject("cut node=1");
                  pass_time(20 * millisecond);
                  inject("join node=1");
                  return status_and_word(a.results().at(0), b.word());
              }),
              (std::set<status_and_word>{
                  {IBV_WC_SUCCESS, 1}, {IBV_WC_RETRY_EXC_ERR, 0}, {IBV_WC_RETRY_EXC_ERR, 1}}));
}

TEST_F(jitter, a_long_queue_keeps_its_order_and_is_done_within_2_ms) {
    EXPECT_EQ(outcomes([&](const pair& qps) {
                  for (size_t index = 0; index < 26; ++index) {
                      receive(qps.far, {b.sge(100 + index, 1)});
                      send(a.put(100 + index, {static_cast<char>('a' + index)})).post(qps.near);
                  }
                  EXPECT_EQ(finish(), statuses(26, IBV_WC_SUCCESS));
                  return b.bytes(100, b.results().size());
              }),
              std::set<std::string>{"abcdefghijklmnopqrstuvwxyz"});
}

TEST_F(jitter, a_seed_replays_exactly) {
    const auto timeline = [&](uint64_t seed) {
        const pair qps = connected();
        mlx4sim_jitter(1);
        mlx4sim_seed(seed);
        for (int count = 0; count < 20; ++count) {
            read(a.sge(0, 8)).at(b).post(qps.near);
        }
        std::vector<size_t> completed;
        for (int step = 0; step < 40; ++step) {
            pass_time(50 * microsecond);
            completed.push_back(a.results().size());
        }
        return completed;
    };
    EXPECT_EQ(timeline(5), timeline(5));
    EXPECT_NE(timeline(5), timeline(6));
}

} // namespace
} // namespace rig
