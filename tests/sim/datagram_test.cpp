// SPDX-License-Identifier: BSD-3-Clause
// UD, multicast, RoCE addressing, raw Ethernet and checksums.
#include "tests/sim/rig.h"

#include <cstring>
#include <unistd.h>

namespace rig {
namespace {

using namespace std::string_literals;

// From the EtherType on: a UDP packet from 10.0.0.1:1 to 10.0.0.2:2 with "hi" and no checksums.
std::string udp_packet(size_t gap) {
    return "\x08\x00"s + std::string(gap, '\0') +
           "\x45\x00\x00\x1e\x00\x00\x00\x00\x40\x11\x00\x00\x0a\x00\x00\x01\x0a\x00\x00\x02"s +
           "\x00\x01\x00\x02\x00\x0a\x00\x00hi"s;
}

class datagrams : public test {
protected:
    void start(const link& via = {}) {
        open_both();
        near = datagram_qp(a, via);
        far = datagram_qp(b, via);
        ah = address(a, path_to(b, via));
    }

    // Sends one datagram for each letter, and returns the letters that arrive.
    std::string exchange(const std::string& letters) {
        for (; buffers < 50; ++buffers) {
            receive(far, {b.sge(buffers * 64, 64)}, buffers);
        }
        for (const char letter : letters) {
            send(a.put(0, {letter}))
                .to(ah, far->qp_num)
                .flags(IBV_SEND_INLINE | IBV_SEND_SIGNALED)
                .post(near);
            a.only_completion();
        }
        pass_time(2 * millisecond);
        std::string arrived;
        for (const ibv_wc& wc : b.completions()) {
            arrived += b.bytes(wc.wr_id * 64 + grh_size, 1);
        }
        return arrived;
    }

    ibv_wc deliver(const std::string& payload, ibv_ah* by, unsigned flags = 0) {
        receive(far, {b.sge(0, 4200)});
        send(a.put(0, payload)).to(by, far->qp_num).flags(flags).post(near);
        return b.only_completion();
    }

    const std::string alphabet = "abcdefghijklmnopqrst";
    ibv_qp* near = nullptr;
    ibv_qp* far = nullptr;
    ibv_ah* ah = nullptr;
    uint64_t buffers = 0;
};

TEST_F(datagrams, a_completion_names_the_sender_and_counts_the_grh) {
    set("lmc=2");
    start();
    ibv_ah_attr path = path_to(b);
    path.sl = 9;
    path.dlid += 3;
    path.src_path_bits = 1;
    const ibv_wc wc = deliver("hello", address(a, path));
    EXPECT_EQ(std::tuple(wc.byte_len, wc.src_qp, wc.slid, wc.sl, wc.dlid_path_bits, wc.wc_flags),
              std::tuple(45, near->qp_num, a.port().lid + 1, 9, 3, 0));
    EXPECT_EQ(b.bytes(grh_size, 5), "hello");
}

TEST_F(datagrams, a_grh_arrives_in_front_of_the_payload) {
    start({.gid_index = 0});
    ibv_ah_attr path = path_to(b, {.gid_index = 0});
    path.grh.traffic_class = 0xa4;
    path.grh.flow_label = 0x12345;
    EXPECT_EQ(deliver("x", address(a, path)).wc_flags, IBV_WC_GRH);
    const auto* grh = reinterpret_cast<const ibv_grh*>(b.memory);
    EXPECT_EQ(be32toh(grh->version_tclass_flow), 0x6a412345U);
    EXPECT_EQ(grh->sgid.global.interface_id, a.gid().global.interface_id);
    EXPECT_EQ(grh->dgid.global.interface_id, b.gid().global.interface_id);
}

TEST_F(datagrams, one_with_no_buffer_no_qp_or_a_wrong_qkey_is_dropped_in_silence) {
    start();
    const growth dropped("ud_dropped", 1);
    send(a.sge(0, 8)).to(ah, far->qp_num).post(near);
    settle();
    receive(far, {b.sge(0, 64)});
    send(a.sge(0, 8)).to(ah, far->qp_num + 1).post(near);
    send(a.sge(0, 8)).to(ah, far->qp_num, qkey + 1).post(near);
    EXPECT_EQ(a.results(), statuses(3, IBV_WC_SUCCESS));
    EXPECT_EQ(b.results(), statuses{});
    EXPECT_EQ(std::tuple(dropped(), b.port().qkey_viol_cntr), std::tuple(3, 1));
    send(a.sge(0, 8)).to(ah, far->qp_num, 1U << 31).post(near); // stands for the QP's own
    b.only_completion();
}

TEST_F(datagrams, one_above_the_mtu_stops_the_send_queue_alone) {
    set("mtu=2k");
    start();
    EXPECT_EQ(a.port().active_mtu, IBV_MTU_2048);
    receive(near, {a.sge(0, 64)});
    send(a.sge(0, 2049)).to(ah, far->qp_num).post(near);
    send(a.sge(0, 8)).to(ah, far->qp_num).post(near);
    EXPECT_EQ(a.results(), (statuses{IBV_WC_LOC_LEN_ERR, IBV_WC_WR_FLUSH_ERR}));
    EXPECT_EQ(state_of(near), IBV_QPS_SQE);
    ASSERT_EQ(move_to(near, IBV_QPS_RTS), 0);
    EXPECT_EQ(deliver(std::string(2048, 'm'), ah).byte_len, 2088U);
}

TEST_F(datagrams, an_address_of_another_pd_is_refused) {
    start();
    host other = a;
    other.pd = own(ibv_alloc_pd(a.ctx), ibv_dealloc_pd);
    send(a.sge(0, 8)).to(address(other, path_to(b)), far->qp_num).post(near);
    EXPECT_EQ(a.results(), statuses{IBV_WC_LOC_QP_OP_ERR});
}

TEST_F(datagrams, loss_drops_some_and_a_seed_says_which) {
    start();
    set("node0.ud_loss=50%");
    const growth dropped("ud_dropped");
    mlx4sim_seed(3);
    const std::string first = exchange(alphabet);
    EXPECT_TRUE(std::ranges::includes(alphabet, first));
    EXPECT_TRUE(first.size() > 3 && first.size() < 17) << first;
    EXPECT_EQ(dropped() + first.size(), alphabet.size());
    mlx4sim_seed(3);
    EXPECT_EQ(exchange(alphabet), first);
}

TEST_F(datagrams, duplication_delivers_twice) {
    start();
    set("ud_dup=1");
    EXPECT_EQ(exchange("abc"), "aabbcc");
}

TEST_F(datagrams, reordering_loses_nothing) {
    start();
    set("ud_reorder=0.3");
    const std::string arrived = exchange(alphabet);
    EXPECT_NE(arrived, alphabet);
    EXPECT_TRUE(std::ranges::is_permutation(arrived, alphabet)) << arrived;
    set("ud_reorder=1");
    EXPECT_EQ(exchange("z"), "z");
}

TEST_F(datagrams, exactly_the_nth_can_be_dropped) {
    start();
    inject("drop-ud nth=3");
    EXPECT_EQ(exchange("abcde"), "abde");
    inject("drop-ud node=1");
    EXPECT_EQ(exchange("f"), "f");
    inject("drop-ud nth=0");
}

TEST_F(datagrams, a_group_reaches_its_members_on_every_node) {
    start();
    ibv_ah_attr path = path_to(b, {.gid_index = 0});
    path.grh.dgid.raw[0] = 0xff;
    path.dlid = 0xc001;
    ibv_ah* group = address(a, path);
    for (const auto& [qp, on] : {std::pair(near, a), std::pair(far, b)}) {
        ASSERT_EQ(ibv_attach_mcast(qp, &path.grh.dgid, path.dlid), 0);
        receive(qp, {on.sge(100, 64)});
        receive(qp, {on.sge(100, 64)});
    }
    EXPECT_EQ(ibv_destroy_qp(far), EBUSY);
    send(a.put(0, "all")).to(group, 0xffffff).flags(0).post(near);
    a.only_completion();
    b.only_completion();
    EXPECT_EQ(b.bytes(100 + grh_size, 3), "all");

    ASSERT_EQ(ibv_detach_mcast(far, &path.grh.dgid, path.dlid), 0);
    send(a.sge(0, 3)).to(group, 0xffffff).flags(0).post(near);
    a.only_completion();
    EXPECT_EQ(b.results(), statuses{});
    EXPECT_EQ(ibv_detach_mcast(far, &path.grh.dgid, path.dlid), EINVAL);
    EXPECT_EQ(ibv_detach_mcast(near, &path.grh.dgid, path.dlid), 0);
}

TEST_F(datagrams, checksums_are_filled_in_and_verified) {
    start();
    EXPECT_EQ(deliver(udp_packet(2), ah).wc_flags, 0U);
    EXPECT_EQ(deliver(udp_packet(2), ah, IBV_SEND_IP_CSUM).wc_flags, IBV_WC_IP_CSUM_OK);
    EXPECT_EQ(b.bytes(grh_size + 14, 2), "\x66\xcd");
    EXPECT_EQ(b.bytes(grh_size + 30, 2), "\x83\x6b");
}

TEST_F(datagrams, roce_reaches_a_peer_only_on_a_vlan_that_both_have) {
    set("port1=eth");
    set("node0.vlans=100,200");
    set("node1.vlans=100,300");
    start({.gid_index = 2});
    EXPECT_EQ(std::tuple(a.port().link_layer, a.port().lid, a.port().active_mtu),
              std::tuple(IBV_LINK_LAYER_ETHERNET, 0, IBV_MTU_1024));
    EXPECT_EQ(exchange("v"), "v");
    ibv_ah_attr path = path_to(b, {.gid_index = 2});
    uint8_t mac[6];
    uint16_t vlan = 0;
    EXPECT_EQ(ibv_resolve_eth_l2_from_gid(a.ctx, &path, mac, &vlan), 0);
    EXPECT_EQ(vlan, 100);
    EXPECT_THROW(address(a, path_to(b, {.gid_index = 3})), std::system_error);
    EXPECT_THROW(connected(), std::system_error); // a GRH is mandatory
    write(a.sge(0, 8)).at(b).post(connected({.gid_index = 2}, {.gid_index = 2}).near);
    a.only_completion();
}

TEST_F(datagrams, a_gid_of_roce_v2_still_sends_v1) {
    set("port1=eth");
    set("model=cx3-pro");
    set("node1.model=cx3"); // which has no v2
    open_both();
    ibv_gid_entry entry{};
    ASSERT_EQ(ibv_query_gid_ex(a.ctx, 1, 3, &entry, 0), 0);
    EXPECT_EQ(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
    start({.gid_index = 0});
    ibv_ah_attr path = path_to(b, {.gid_index = 1});
    path.grh.sgid_index = 3;
    deliver("ping", address(a, path));
    const auto& grh = *reinterpret_cast<ibv_grh*>(b.memory);
    EXPECT_EQ(grh.next_hdr, 0x1b);
    EXPECT_EQ(grh.sgid.global.interface_id, entry.gid.global.interface_id);
}

TEST_F(datagrams, a_raw_qp_receives_the_frames_of_its_flow_rule) {
    set("port1=eth");
    open_both();
    if (geteuid() != 0) {
        EXPECT_THROW(create_qp(a, IBV_QPT_RAW_PACKET), std::system_error);
        GTEST_SKIP() << "raw QPs need root";
    }
    near = create_qp(a, IBV_QPT_RAW_PACKET);
    far = create_qp(b, IBV_QPT_RAW_PACKET);
    for (ibv_qp* qp : {near, far}) {
        initialise(qp);
        ASSERT_EQ(move_to(qp, IBV_QPS_RTR), 0);
        ASSERT_EQ(move_to(qp, IBV_QPS_RTS), 0);
    }
    struct {
        ibv_flow_attr attr;
        ibv_flow_spec_eth ethernet;
    } rule{{0, IBV_FLOW_ATTR_NORMAL, sizeof rule, 0, 1, 1, 0},
           {IBV_FLOW_SPEC_ETH, sizeof rule.ethernet, {}, {}}};
    memset(rule.ethernet.val.dst_mac, 'B', 6);
    memset(rule.ethernet.mask.dst_mac, 0xff, 6);
    own(ibv_create_flow(far, &rule.attr), ibv_destroy_flow);
    receive(far, {b.sge(0, 1500)});
    receive(far, {b.sge(1500, 1500)});
    send(a.put(0, "DDDDDDAAAAAA" + udp_packet(0))).post(near);
    send(a.put(100, "BBBBBBAAAAAA" + udp_packet(0))).flags(IBV_SEND_IP_CSUM).post(near);
    const ibv_wc wc = b.only_completion();
    EXPECT_EQ(std::tuple(wc.byte_len, wc.wc_flags & IBV_WC_IP_CSUM_OK),
              std::tuple(44, IBV_WC_IP_CSUM_OK));
    EXPECT_EQ(b.bytes(0, 12), "BBBBBBAAAAAA");
}

} // namespace
} // namespace rig
