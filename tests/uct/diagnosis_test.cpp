// SPDX-License-Identifier: BSD-3-Clause
// What an interface tells of its peers and its port: in the log, in its counters, and to UCP.
#include "iface/interface.h"
#include "tests/uct/cluster.h"

#include <sys/mman.h>

#include <thread>

namespace uct_test {
namespace {

class diagnosis : public cluster {
protected:
    static mlx4::interface& inside(const rank& who) {
        return mlx4::abi::base_iface::from<mlx4::interface>(who.iface());
    }

    rank& add_on_host(const char* host, int node) {
        setenv("SLURMD_NODENAME", host, 1);
        rank& added = add(node);
        unsetenv("SLURMD_NODENAME");
        return added;
    }

    // A real thread reads the adapter's events.
    static void await_port_events(const rank& who, uint64_t count) {
        for (int naps = 0; inside(who).counters().port_events.get() < count; ++naps) {
            ASSERT_LT(naps, 30000);
            std::this_thread::sleep_for(1ms);
        }
    }
};
MLX4_ON_EVERY_TRANSPORT(diagnosis);

TEST_P(diagnosis, names_the_host_and_process_of_a_peer_that_was_heard) {
    rank& sender = add_on_host("near", 0);
    rank& receiver = add_on_host("far\x1b-17", new_node());
    if (is("rc_mlx4")) { // which UCP connects over ud_mlx4
        const scoped_settings unanswered(settings{{"MLX4_CLOSE_TIMEOUT", "0"}});
        setenv("SLURMD_NODENAME", "far\x1b-17", 1);
        rank& far_end = ranks_.emplace_back("ud_mlx4", receiver, async_mode_);
        unsetenv("SLURMD_NODENAME");
        connect(ranks_.emplace_back("ud_mlx4", sender, async_mode_), far_end);
    }
    uct_ep_h ep = connect(sender, receiver);
    inject("cut", receiver.node);
    stream(ep, 1);
    uct_ep_check(ep, 0, nullptr);
    ASSERT_TRUE(run_until([&] { return !sender.failures.empty(); }));
    EXPECT_THAT(take_log(), ElementsAre(HasSubstr("connection to process " +
                                                  std::to_string(getpid()) + " on far?-17 (LID")));
    EXPECT_EQ(inside(sender).counters().endpoint_failures.get(), 1U);
}

TEST_P(diagnosis, of_a_local_port_takes_one_line_though_failures_are_handled_quietly) {
    rank& sender = add(new_node(), {{"FAILURE", "diag"}});
    const std::array eps{connect(sender, add(1)), connect(sender, add(2))};
    inject("port-down", sender.node);
    for (uct_ep_h ep : eps) {
        stream(ep, 1);
        uct_ep_check(ep, 0, nullptr);
    }
    ASSERT_TRUE(run_until([&] { return sender.failures.size() == eps.size(); }));
    EXPECT_THAT(take_log(), ElementsAre(HasSubstr("the local port is down")));
}

TEST_P(diagnosis, says_once_that_a_port_in_use_went_down_and_came_back) {
    rank& user = add(new_node({"port2=ib"}));
    const rank neighbour(GetParam(), user, async_mode_);
    const auto flap = [&](const std::string& port) {
        inject("port-down port=" + port, user.node);
        inject("port-up port=" + port, user.node);
    };
    flap("1");
    await_port_events(user, 2);
    EXPECT_THAT(take_port_notices(), IsEmpty()) << "nothing used the port yet";

    connect(user, add(1));
    flap("2");
    flap("1");
    await_port_events(user, 4);
    EXPECT_THAT(take_port_notices(), ElementsAre(HasSubstr("mlx4_0:1: the port went down"),
                                                 HasSubstr("mlx4_0:1: the port is up again")));
    EXPECT_EQ(inside(user).counters().port_events.get(), 4U);
}

// From 1.15 UCP asks this, in order to choose between its thresholds within and between nodes.
TEST_P(diagnosis, counts_only_a_peer_on_its_own_port_as_on_the_same_device) {
    const rank& asker = add(0);
    for (const int node : {0, 1}) {
        const bytes address = add(node).iface_address();
        EXPECT_EQ(inside(asker).is_on_same_device(
                      {.iface = reinterpret_cast<const uct_iface_addr_t*>(address.data())}),
                  node == 0);
    }
}

class cpu_atomic_target : public cluster {};
MLX4_ON_RC_AND_XRC(cpu_atomic_target);

TEST_P(cpu_atomic_target, refuses_an_atomic_on_a_page_that_has_become_read_only) {
    rank& sender = add(0);
    rank& target = add(1);
    uct_ep_h ep = connect(sender, target);
    const memory& page = target.allocate(4096);
    ASSERT_EQ(mprotect(page.data(), 4096, PROT_READ), 0);
    ASSERT_EQ(retry([&] {
                  return uct_ep_atomic32_post(ep, UCT_ATOMIC_OP_ADD, 1, page.address(), page.key());
              }),
              UCS_OK);
    ASSERT_TRUE(run_until([&] { return !sender.failures.empty(); }));
    EXPECT_EQ(page.word<uint32_t>(0), 0U);
    EXPECT_THAT(take_log(), SizeIs(1));
}

} // namespace
} // namespace uct_test
