// SPDX-License-Identifier: BSD-3-Clause
// The timing model's mechanisms. tests/bench compares its figures with published ones.
#include "tests/sim/rig.h"

#include <cmath>

namespace rig {
namespace {

constexpr uint32_t long_message = memory_size / 2;

class timing : public test {
protected:
    // What `action` adds to a counter, from a moment at which the adapters are idle.
    static double cost(const char* counter, int node, const std::function<void()>& action) {
        settle();
        mlx4sim_advance(0);
        const growth grown(counter, node);
        action();
        settle();
        return static_cast<double>(grown());
    }

    // The first request of a QP misses the caches.
    pair warm(const link& via = {}) {
        const pair qps = connected(via, via);
        write(a.sge(0, 8)).at(b).post(qps.near);
        write(b.sge(0, 8)).at(a).post(qps.far);
        settle();
        return qps;
    }

    double cost_of_write(const char* counter, const pair& qps, uint32_t length) {
        return cost(counter, 0, [&] { write(a.sge(0, length)).at(b).post(qps.near); });
    }
};

struct fabric_kind {
    std::vector<const char*> settings;
    const char* limit;
    double gigabytes_a_second; // the signalling rate, less the line code
};

class timing_on : public timing, public testing::WithParamInterface<fabric_kind> {};

TEST_P(timing_on, a_long_write_goes_at_nearly_the_rate_of_the_slowest_part) {
    std::ranges::for_each(GetParam().settings, set);
    const bool is_roce = GetParam().settings[0] == std::string("port1=eth");
    const pair qps = warm({.gid_index = is_roce ? 0 : -1});
    const double busy = cost_of_write(GetParam().limit, qps, long_message);
    const double share = long_message / busy / GetParam().gigabytes_a_second;
    EXPECT_TRUE(share > 0.78 && share < 1) << share;
    const double second_half = cost_of_write("flight_ns", qps, long_message) -
                               cost_of_write("flight_ns", qps, long_message / 2);
    EXPECT_NEAR(second_half, busy / 2, busy / 100);
}

INSTANTIATE_TEST_SUITE_P(fabrics, timing_on,
                         testing::Values(fabric_kind{{"link_speed=sdr"}, "link_ns", 1},
                                         fabric_kind{{"link_speed=ddr"}, "link_ns", 2},
                                         fabric_kind{
                                             {"link_speed=qdr", "link_width=1"}, "link_ns", 1},
                                         fabric_kind{{"link_speed=fdr"}, "link_ns", 6.82},
                                         fabric_kind{{"port1=eth"}, "link_ns", 5},
                                         fabric_kind{{"pcie_gen=2"}, "pcie_ns", 4},
                                         fabric_kind{{"pcie_width=4"}, "pcie_ns", 3.94}),
                         [](const auto& info) { return std::to_string(info.index); });

TEST_F(timing, a_smaller_mtu_shortens_the_latency_and_lengthens_the_links_work) {
    const pair small = warm({.mtu = IBV_MTU_512}), large = warm({.mtu = IBV_MTU_4096});
    EXPECT_LT(cost_of_write("flight_ns", small, 4096), cost_of_write("flight_ns", large, 4096));
    EXPECT_GT(cost_of_write("link_ns", small, 4096), cost_of_write("link_ns", large, 4096));
}

TEST_F(timing, the_two_directions_work_side_by_side) {
    const pair qps = warm();
    for (const char* counter : {"link_ns", "pcie_ns", "critical_path_ns"}) {
        const int node = counter == std::string("critical_path_ns") ? MLX4SIM_ALL : 0;
        const auto out = [&] { write(a.sge(0, long_message)).at(b, long_message).post(qps.near); };
        const auto in = [&] { write(b.sge(0, long_message)).at(a, long_message).post(qps.far); };
        const double one_way = cost(counter, node, out);
        EXPECT_NEAR(cost(counter, node, [&] { out(), in(); }), one_way, one_way / 10) << counter;
        EXPECT_GT(cost(counter, node, [&] { out(), out(); }), 1.5 * one_way) << counter;
    }
}

TEST_F(timing, an_answer_lengthens_the_critical_path_by_its_flight_and_a_burst_by_less) {
    const pair qps = warm();
    const auto ping = [&] { write(a.sge(0, 8)).at(b).flags(0).post(qps.near); };
    const auto pong = [&] { write(b.sge(0, 8)).at(a).flags(0).post(qps.far); };
    const double flight = cost("flight_ns", 0, ping);
    EXPECT_NEAR(cost("critical_path_ns", MLX4SIM_ALL, [&] { ping(), settle(), pong(); }),
                2 * flight, 3);
    const double burst = cost("critical_path_ns", MLX4SIM_ALL, [&] { ping(), ping(); });
    EXPECT_TRUE(burst > flight && burst < 1.2 * flight) << burst << " against " << flight;
}

TEST_F(timing, the_senders_completion_waits_for_the_acknowledgement) {
    const pair qps = warm();
    const auto path = [&](unsigned flags) {
        return cost("critical_path_ns", MLX4SIM_ALL,
                    [&] { write(a.sge(0, 8)).at(b).flags(flags).post(qps.near); });
    };
    EXPECT_GT(path(IBV_SEND_SIGNALED), 1.2 * path(0));
}

TEST_F(timing, few_outstanding_reads_limit_their_rate) {
    const auto busy = [&](uint8_t depth) {
        const pair qps = warm({.initiator_depth = depth, .responder_depth = depth});
        return cost("adapter_ns", 0, [&] { read(a.sge(0, 8)).at(b).post(qps.near); });
    };
    const double one_at_a_time = busy(1);
    EXPECT_NEAR(busy(4), one_at_a_time / 4, one_at_a_time / 10);
}

TEST_F(timing, the_qp_cache_misses_only_once_too_many_qps_are_in_use) {
    open_both();
    std::vector<ibv_qp*> qps;
    const auto share_of_misses = [&](size_t in_use) {
        while (qps.size() < in_use) {
            qps.push_back(connected().near);
        }
        const auto each_once = [&] {
            for (ibv_qp* qp : qps) {
                write(a.sge(0, 8)).at(b).post(qp);
                a.only_completion();
            }
        };
        each_once();
        return cost("qp_cache_misses", 0, each_once) / static_cast<double>(in_use);
    };
    EXPECT_EQ(share_of_misses(100), 0);
    EXPECT_NEAR(share_of_misses(256), 0.5, 0.1);
}

using trapped_timing = timing;

TEST_F(trapped_timing, a_held_adapter_sees_a_push_and_runs_it_at_the_next_step) {
    const pair qps = warm();
    mlx4sim_hold();
    const growth pushes("blueflame_posts"), requests("rc_wqes");
    const double pushed = cost("flight_ns", 0, [&] {
        write(a.sge(0, 8)).at(b).flags(IBV_SEND_INLINE).post(qps.near);
        EXPECT_EQ(std::pair(pushes(), requests()), std::pair(1L, 0L));
    });
    EXPECT_EQ(requests(), 1);
    EXPECT_GT(cost_of_write("flight_ns", qps, 8), 1.5 * pushed);
    mlx4sim_resume();
}

} // namespace
} // namespace rig
