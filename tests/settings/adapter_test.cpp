// SPDX-License-Identifier: BSD-3-Clause
// The settings of the adapter and of the registration cache.
#include "tests/settings/fixture.h"

#include <sys/wait.h>

namespace uct_test {
namespace {

constexpr size_t mebibyte = 1 << 20;
const settings cached{{"IB_REG_METHODS", "rcache"}, {"MLX4_RCACHE", "y"}};

uct_md_attr_t domain_attributes(const rank& who) {
    uct_md_attr_t attr{};
    EXPECT_EQ(uct_md_query(who.md(), &attr), UCS_OK);
    return attr;
}

// Registers and deregisters eight buffers that lie apart, and returns how many stay registered.
int64_t regions_kept_by(const rank& user) {
    static std::array<char, 16 * mebibyte> buffers;
    const int64_t before = mlx4sim_counter("mrs", user.node);
    for (size_t offset = 0; offset < buffers.size(); offset += 2 * mebibyte) {
        const tools::registration used(user.home(), &buffers.at(offset), mebibyte);
    }
    return mlx4sim_counter("mrs", user.node) - before;
}

TEST_P(of_the_adapter, GID_INDEX) {
    open_and_talk({}, {"port1=eth"});
    EXPECT_EQ(last_calls.receive.ah_attr.grh.sgid_index, 1);
    open_and_talk(with("0"), {"port1=eth"});
    EXPECT_EQ(last_calls.receive.ah_attr.grh.sgid_index, 0);
}

TEST_P(of_the_adapter, SUBNET_PREFIX) {
    EXPECT_TRUE(add(0, with("fe80:0:0:0")).home().offers_transport());
    EXPECT_FALSE(add(0, with("fe80:0:0:9")).home().offers_transport());
}

TEST_P(live_of_the_adapter, BLUEFLAME) {
    const int64_t before = counter("blueflame_posts");
    open_and_talk(with("n"));
    EXPECT_EQ(counter("blueflame_posts"), before);
    open_and_talk({});
    EXPECT_GT(counter("blueflame_posts"), before);
}

TEST_P(of_the_adapter, ATOMIC32) {
    const auto atomics_of_the_adapter = [&](const settings& chosen) {
        open_and_talk(chosen);
        const int64_t before = counter("atomics");
        post_atomic32();
        EXPECT_EQ(flush(messages->ep), UCS_OK);
        return counter("atomics") - before;
    };
    EXPECT_EQ(atomics_of_the_adapter({}), 0);
    EXPECT_EQ(atomics_of_the_adapter(with("masked")), 1);
}

TEST_P(of_the_adapter, XRC_DOMAIN) {
    const auto domains_of_two_ranks = [&](const char* first, const char* second) {
        const int node = new_node();
        rank& from = add(0);
        add_flow(from, add(node, with(first)));
        add_flow(from, add(node, with(second)));
        return counter("xrcds", node);
    };
    EXPECT_EQ(domains_of_two_ranks("/usr", "/usr"), 1);
    EXPECT_EQ(domains_of_two_ranks("/usr", "/etc"), 2);
}

TEST_P(of_the_adapter, FORK_INIT) {
    last_calls = {};
    add(0, with("n"));
    EXPECT_EQ(last_calls.fork_inits, 0);
    add(0);
    EXPECT_EQ(last_calls.fork_inits, 1);
}

TEST_P(of_the_adapter, PREFER_NEAREST_DEVICE) {
    const int far_node = new_node({"numa_node=63"});
    const double near = add(0).attr.latency.c;
    EXPECT_GT(add(far_node).attr.latency.c, near);
    EXPECT_EQ(add(far_node, with("n")).attr.latency.c, near);
}

TEST_P(of_the_adapter, PCI_BW) {
    EXPECT_GT(add(0).attr.bandwidth.shared, 1e9);
    EXPECT_EQ(add(0, with("mlx4_0:100MBs")).attr.bandwidth.shared, 100 * mebibyte);
}

TEST_P(of_the_adapter, MEM_REG_OVERHEAD) {
    EXPECT_DOUBLE_EQ(domain_attributes(add(0, with("3ms"))).reg_cost.c, 3e-3);
}

TEST_P(of_the_adapter, MEM_REG_GROWTH) {
    EXPECT_DOUBLE_EQ(domain_attributes(add(0, with("3ns"))).reg_cost.m, 3e-9);
}

TEST_P(of_the_adapter, RCACHE) {
    EXPECT_EQ(regions_kept_by(add(0, with("y"))), 8);
    EXPECT_EQ(regions_kept_by(add(0, with("n"))), 0);
}

TEST_P(of_the_adapter, REG_METHODS) {
    EXPECT_EQ(regions_kept_by(add(0, cached)), 8);
    EXPECT_EQ(regions_kept_by(add(0, with("direct,rcache", cached))), 0);
}

TEST_P(of_the_adapter, RCACHE_MAX_SIZE) {
    EXPECT_EQ(regions_kept_by(add(0, with("3500k", cached))), 3);
}

TEST_P(of_the_adapter, RCACHE_MAX_REGIONS) {
    EXPECT_EQ(regions_kept_by(add(0, with("5", cached))), 5);
}

TEST_P(live_of_the_adapter, RCACHE_MAX_UNRELEASED) {
    const auto is_released_unasked = [&](const settings& chosen, milliseconds limit) {
        const rank& user = add(new_node(), chosen);
        const int64_t before = counter("mrs", user.node);
        { // UCX compares with the limit at the next unmapping.
            const memory first(user.home(), mebibyte);
            const memory second(user.home(), mebibyte);
        }
        return run_until([&] { return counter("mrs", user.node) < before + 2; }, limit);
    };
    EXPECT_FALSE(is_released_unasked(cached, 100ms));
    EXPECT_TRUE(is_released_unasked(with("4k", cached), 20s));
}

TEST_P(live_of_the_adapter, RCACHE_PURGE_ON_FORK) {
    const auto regions_dropped_by_fork = [&](const settings& chosen) {
        const rank& user = add(new_node(), chosen);
        EXPECT_EQ(regions_kept_by(user), 8);
        const int64_t before = counter("mrs", user.node);
        if (const pid_t child = fork(); child == 0) {
            _exit(0);
        } else {
            waitpid(child, nullptr, 0);
        }
        // The cache lets go of them when it is next used.
        const memory next(user.home(), 4096);
        return before + 1 - counter("mrs", user.node);
    };
    EXPECT_EQ(regions_dropped_by_fork(cached), 8);
    EXPECT_EQ(regions_dropped_by_fork(with("n", cached)), 0);
}

} // namespace
} // namespace uct_test
