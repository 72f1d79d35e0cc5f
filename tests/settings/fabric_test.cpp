// SPDX-License-Identifier: BSD-3-Clause
// The settings that shape a path through the fabric.
#include "tests/settings/fixture.h"

namespace uct_test {
namespace {

class path : public setting {
protected:
    // The address vector over which a message has arrived.
    ibv_ah_attr taken(const settings& chosen, std::initializer_list<std::string> changes = {}) {
        open_and_talk(chosen, changes);
        return is("ud_mlx4") ? last_calls.datagram_path : last_calls.receive.ah_attr;
    }

    // Between ports that have RoCE v2, whose addresses differ in their last bits.
    bool reaches_a_neighbour(const settings& chosen) {
        const rank& from = add(new_node({"port1=eth", "model=cx3-pro"}), chosen);
        const rank& to = add(new_node({"port1=eth", "model=cx3-pro"}), chosen);
        return uct_iface_is_reachable(
                   from.iface(),
                   reinterpret_cast<const uct_device_addr_t*>(to.device_address().data()),
                   reinterpret_cast<const uct_iface_addr_t*>(to.iface_address().data())) != 0;
    }

    const settings global{{"IB_IS_GLOBAL", "y"}};
    const settings subnet_of_one{{"IB_ROCE_SUBNET_PREFIX_LEN", "32"}};
};
MLX4_ON_EVERY_TRANSPORT(path);

TEST_P(path, PKEY) {
    open_and_talk({}, {"pkeys=0xffff,0x8005"});
    EXPECT_EQ(last_calls.init.pkey_index, 0);
    open_and_talk(with("0x5"), {"pkeys=0xffff,0x8005"});
    EXPECT_EQ(last_calls.init.pkey_index, 1);
}

TEST_P(path, SL) {
    EXPECT_EQ(taken(with("5")).sl, 5);
}

TEST_P(path, TRAFFIC_CLASS) {
    EXPECT_EQ(taken(with("96", global)).grh.traffic_class, 96);
}

TEST_P(path, HOP_LIMIT) {
    EXPECT_EQ(taken(with("9", global)).grh.hop_limit, 9);
}

TEST_P(path, IS_GLOBAL) {
    EXPECT_EQ(taken({}).is_global, 0);
    EXPECT_EQ(taken(with("y")).is_global, 1);
}

TEST_P(path, ADDR_TYPE) {
    EXPECT_EQ(taken(with("ib_local")).is_global, 0);
    EXPECT_EQ(taken(with("ib_global")).is_global, 1);
}

TEST_P(path, PATH_MTU) {
    for (const auto& [value, mtu] : {std::pair("512", IBV_MTU_512), {"4096", IBV_MTU_4096}}) {
        open_and_talk(with(value));
        if (is("ud_mlx4")) {
            EXPECT_EQ(std::bit_ceil(sender->attr.cap.am.max_bcopy), std::stoul(value));
        } else {
            EXPECT_EQ(last_calls.receive.path_mtu, mtu);
        }
    }
}

TEST_P(path, LID_PATH_BITS) {
    EXPECT_EQ(taken(with("3"), {"lmc=2"}).src_path_bits, 3);
}

TEST_P(path, NUM_PATHS) {
    EXPECT_EQ(add(0).attr.dev_num_paths, 1);
    EXPECT_EQ(add(0, with("3")).attr.dev_num_paths, 3);
}

// The port has a link-local GID, one in 127.1.0.0/16, and its VLAN's in 127.4.0.0/16.
TEST_P(path, ROCE_SUBNETS) {
    EXPECT_EQ(taken({}, {"port1=eth", "vlans=100"}).grh.sgid_index, 1);
    EXPECT_EQ(taken(with("127.4.0.0/16"), {"port1=eth", "vlans=100"}).grh.sgid_index, 2);
}

TEST_P(path, ROCE_LOCAL_SUBNET) {
    EXPECT_TRUE(reaches_a_neighbour(subnet_of_one));
    EXPECT_FALSE(reaches_a_neighbour(with("y", subnet_of_one)));
}

TEST_P(path, ROCE_REACHABILITY_MODE) {
    EXPECT_TRUE(reaches_a_neighbour(with("all", subnet_of_one)));
    EXPECT_FALSE(reaches_a_neighbour(with("local_subnet", subnet_of_one)));
}

TEST_P(path, ROCE_SUBNET_PREFIX_LEN) {
    EXPECT_TRUE(reaches_a_neighbour(with("16", {{"IB_ROCE_LOCAL_SUBNET", "y"}})));
    EXPECT_FALSE(reaches_a_neighbour(with("32", {{"IB_ROCE_LOCAL_SUBNET", "y"}})));
}

} // namespace
} // namespace uct_test
