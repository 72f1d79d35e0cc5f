// SPDX-License-Identifier: BSD-3-Clause
// Sending: what libmlx4 cannot post, chains, refusals, BlueFlame and the counter's wrap.
#include "engine/error.h"
#include "tests/engine/fixture.h"

namespace mlx4::engine {
namespace {

using sending = engine_test;

TEST_F(sending, masked_atomics_change_only_their_fields) {
    auto [near, far] = stations();
    b.word() = 0x11111111'ffffffff;
    send_request add = to_b(opcode::masked_fetch_add);
    add.swap_add = 2;
    add.compare = 0x80000000'80000000;
    EXPECT_EQ(near.run(add, {a.sge(0, 8)}).send_opcode(), opcode::masked_fetch_add);
    EXPECT_EQ(std::pair(a.word(), b.word()),
              std::pair(0x11111111'ffffffffUL, 0x11111111'00000001UL));

    send_request swap = to_b(opcode::masked_compare_swap);
    swap.swap_add = 0x22222222'22222222;
    swap.swap_mask = 0xffff0000'00000000;
    swap.compare = 0x99999999'00000002;
    swap.compare_mask = 0xffffffff;
    near.run(swap, {a.sge(0, 8)});
    EXPECT_EQ(b.word(), 0x11111111'00000001U);
    --swap.compare;
    near.run(swap, {a.sge(0, 8)});
    EXPECT_EQ(b.word(), 0x22221111'00000001U);
}

TEST_F(sending, a_nop_completes_on_a_connected_qp) {
    const cqe entry = stations().first.run({.op = opcode::nop});
    EXPECT_TRUE(entry.is_good_send() && entry.send_opcode() == opcode::nop);
}

TEST_F(sending, a_nop_on_a_ud_qp_has_a_datagram_segment) {
    open_both();
    station& near = make_station(a, usual(IBV_QPT_UD));
    make_ready(near.qp.get());
    EXPECT_EQ(near.try_post({.op = opcode::nop}), refusal::no_destination);
    const datagram_seg destination = make_datagram_seg(a.pd, rig::path_to(b), 0x123, rig::qkey);
    const cqe entry = near.run({.op = opcode::nop, .destination = &destination});
    EXPECT_TRUE(entry.is_good_send() && entry.send_opcode() == opcode::nop);
    std::byte* wqe = near.poster.ring().slot(0);
    EXPECT_EQ(segment_at<ctrl_seg>(wqe, 0).units(),
              units_for(sizeof(ctrl_seg) + sizeof destination));
    EXPECT_EQ(segment_at<datagram_seg>(wqe, sizeof(ctrl_seg)).qpn.host(), 0x123U);
}

TEST_F(sending, a_fence_or_strong_ordering_keeps_a_write_behind_a_read) {
    auto [near, far] = stations();
    const auto overtakes = [&, &near = near](bool fence, bool strong_order) {
        bool seen = false;
        for (int round = 0; round < 40; ++round) {
            a.word(8) = 2;
            b.word() = 1;
            send_request write = to_b(opcode::write);
            write.signal = true;
            write.fence = fence;
            write.strong_order = strong_order;
            near.post(to_b(opcode::read), {a.sge(0, 8)});
            near.post(write, {a.sge(8, 8)});
            rig::pass_time(2 * rig::millisecond);
            near.poster.complete(near.cq.only());
            seen = seen || a.word() == 2;
        }
        return seen;
    };
    mlx4sim_jitter(1);
    EXPECT_TRUE(overtakes(false, false));
    EXPECT_FALSE(overtakes(true, false));
    EXPECT_FALSE(overtakes(false, true));
}

TEST_F(sending, a_zero_based_window_works_until_either_side_invalidates_it) {
    for (const bool remotely : {false, true}) {
        auto [near, far] = stations();
        const uint32_t rkey =
            ibv_inc_rkey(own(ibv_alloc_mw(b.pd, IBV_MW_TYPE_2), ibv_dealloc_mw)->rkey);
        const window_binding binding{
            rkey, b.mr->lkey, b.address(100), 8, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ZERO_BASED,
            true};
        const send_request read{.op = opcode::read, .remote_address = 2, .rkey = rkey};
        b.put(100, "abcdefgh");
        EXPECT_TRUE(far.run({.op = opcode::bind_window, .binding = binding}).is_good_send());
        near.run(read, {a.sge(0, 3)});
        EXPECT_EQ(a.bytes(0, 3), "cde");
        if (remotely) {
            far.receive({});
            near.run({.op = opcode::send_invalidate, .invalidate_key = rkey});
            const cqe entry = far.cq.only();
            EXPECT_TRUE(entry.is(receive_opcode::send_invalidate) &&
                        entry.immediate.host() == rkey);
        } else {
            far.run({.op = opcode::local_invalidate, .invalidate_key = rkey});
        }
        EXPECT_EQ(near.run(read, {a.sge(0, 3)}).cause, syndrome::remote_access);
    }
}

TEST_F(sending, inline_data_goes_at_every_length_up_to_the_largest_wqe) {
    qp_spec widest = usual();
    widest.inline_bytes = 912;
    auto [near, far] = stations(widest);
    for (uint32_t length = 0; length <= 928; ++length) {
        const std::string payload(length, static_cast<char>('a' + length % 26));
        far.receive({b.sge(0, 1000)});
        near.run({.op = opcode::send, .inlined = true}, {a.put(0, payload)});
        ASSERT_EQ(b.bytes(0, far.cq.only().length.host()), payload);
        far.receives.complete();
    }
    const ibv_sge too_long = a.sge(0, 929);
    EXPECT_EQ(near.try_post({.op = opcode::send, .data = {&too_long, 1}, .inlined = true}),
              refusal::too_long_for_inline);
}

TEST_F(sending, a_chain_rings_once_and_stops_at_its_first_bad_request) {
    auto [near, far] = stations();
    std::vector chain(5, send_request{.op = opcode::nop, .signal = true});
    chain[3].inlined = true;
    const rig::growth doorbells("doorbells");
    const post_result result = near.poster.post(chain);
    EXPECT_EQ(std::pair(result.posted, result.reason),
              std::pair(size_t{3}, refusal::cannot_be_inline));
    EXPECT_EQ(near.cq.drain().size(), 3U);
    EXPECT_EQ(near.poster.post(std::span(chain).subspan(3)).posted, 0U);
    EXPECT_EQ(doorbells(), 1);
}

TEST_F(sending, a_full_queue_refuses_until_a_completion_retires_all_before_it) {
    auto [near, far] = stations();
    const unsigned capacity = near.poster.ring().capacity();
    for (unsigned id = 1; id <= capacity; ++id) {
        near.post({.id = id, .signal = id == 3 || id == capacity});
    }
    EXPECT_EQ(near.try_post({}), refusal::queue_full);
    const std::vector<cqe> entries = near.cq.drain();
    EXPECT_EQ(near.poster.complete(entries.at(0)), 3U);
    EXPECT_EQ(near.poster.ring().room(), 3U);
    EXPECT_EQ(near.poster.complete(entries.at(1)), capacity);
    EXPECT_EQ(near.poster.ring().outstanding(), 0U);
}

TEST_F(sending, each_impossible_request_is_refused_for_its_own_reason) {
    open_both();
    const std::vector pieces(31, a.sge(0, 8));
    const auto data = [&](size_t count) { return std::span(pieces).first(count); };
    station& narrow = make_station(a, {.send_depth = 1, .receive_depth = 1});
    station& wide = make_station(a, {.send_depth = 1, .send_segments = 32, .receive_depth = 1});
    station& uc = make_station(a, usual(IBV_QPT_UC));
    station& ud = make_station(a, usual(IBV_QPT_UD));
    EXPECT_EQ(narrow.try_post({.op = opcode::write, .data = data(3)}), refusal::too_many_segments);
    EXPECT_EQ(wide.try_post({.op = opcode::read, .data = data(31)}), refusal::too_many_segments);
    EXPECT_EQ(wide.try_post({.op = opcode::nop, .data = data(1)}), refusal::too_many_segments);
    EXPECT_EQ(narrow.try_post({.op = opcode::write, .data = data(4), .inlined = true}),
              refusal::too_long_for_inline);
    EXPECT_EQ(narrow.try_post({.op = opcode::read, .inlined = true}), refusal::cannot_be_inline);
    EXPECT_EQ(narrow.try_post({.op = opcode::fetch_add, .data = data(2)}),
              refusal::bad_atomic_buffer);
    EXPECT_EQ(narrow.try_post({.op = opcode::masked_compare_swap, .data = data(1)}),
              refusal::stride_too_small);
    EXPECT_EQ(narrow.try_post({.op = opcode::send, .checksums = true}),
              refusal::no_checksum_offload);
    EXPECT_EQ(uc.try_post({.op = opcode::read}), refusal::wrong_qp_type);
    EXPECT_EQ(ud.try_post({.op = opcode::write}), refusal::wrong_qp_type);
    EXPECT_EQ(ud.try_post({.op = opcode::send}), refusal::no_destination);
    EXPECT_EQ(narrow.poster.ring().outstanding() + wide.poster.ring().outstanding(), 0U);
}

TEST_F(sending, ethernet_offloads_checksums_only_for_whole_frames) {
    rig::set("port1=eth");
    a = open(0);
    EXPECT_EQ(make_station(a, usual(IBV_QPT_UD)).try_post({.op = opcode::send, .checksums = true}),
              refusal::no_checksum_offload);
    if (geteuid() != 0) {
        GTEST_SKIP() << "raw QPs need root";
    }
    EXPECT_EQ(make_station(a, usual(IBV_QPT_RAW_PACKET))
                  .try_post({.op = opcode::send, .checksums = true}),
              refusal::no_ethernet_header);
}

class datagram_sending : public engine_test {
protected:
    // Sends from a to b along a path, or to a group that b has joined.
    cqe deliver(ibv_ah_attr path, const std::string& payload, bool checksums = false) {
        station& near = make_station(a, usual(IBV_QPT_UD));
        station& far = make_station(b, usual(IBV_QPT_UD));
        make_ready(near.qp.get());
        make_ready(far.qp.get());
        const bool group = path.grh.dgid.raw[0] == 0xff;
        EXPECT_EQ(group ? ibv_attach_mcast(far.qp.get(), &path.grh.dgid, path.dlid) : 0, 0);
        const datagram_seg to =
            make_datagram_seg(a.pd, path, group ? number_mask : far.qp->qp_num, rig::qkey);
        far.receive({b.sge(0, 200)});
        near.run({.op = opcode::send, .checksums = checksums, .destination = &to},
                 {a.put(0, payload)});
        EXPECT_EQ(group ? ibv_detach_mcast(far.qp.get(), &path.grh.dgid, path.dlid) : 0, 0);
        const cqe entry = far.cq.only();
        EXPECT_EQ(std::pair(entry.source_qpn(), entry.length.host() - grh_bytes),
                  std::pair(near.qp->qp_num, static_cast<uint32_t>(payload.size())));
        return entry;
    }
};

TEST_F(datagram_sending, the_completion_tells_the_path) {
    rig::set("lmc=3");
    open_both();
    ibv_ah_attr path = rig::path_to(b);
    path.dlid += 5;
    path.src_path_bits = 2;
    const cqe local = deliver(path, "x");
    EXPECT_EQ(std::tuple(local.has_grh(), local.path_bits(), local.source_lid.host()),
              std::tuple(false, 5, a.port().lid + 2));

    path = rig::path_to(b, {.gid_index = 0});
    path.grh.flow_label = 0x54321;
    EXPECT_TRUE(deliver(path, "x").has_grh());
    const auto* grh = reinterpret_cast<const ibv_grh*>(b.memory);
    EXPECT_EQ(std::tuple(be32toh(grh->version_tclass_flow) & 0xfffff, grh->hop_limit),
              std::tuple(0x54321, 64));
}

TEST_F(datagram_sending, a_group_is_reached_on_both_link_layers) {
    rig::set("node2.port1=eth");
    rig::set("node3.port1=eth");
    for (const int ethernet : {0, 1}) {
        a = open(2 * ethernet);
        b = open(2 * ethernet + 1);
        ibv_ah_attr path = rig::path_to(b, {.gid_index = 0});
        path.grh.dgid.raw[0] = 0xff;
        path.dlid = ethernet != 0 ? 0 : 0xc001;
        EXPECT_TRUE(deliver(path, "all").has_grh());
        EXPECT_EQ(b.bytes(grh_bytes, 3), "all");
    }
}

TEST_F(datagram_sending, checksums_are_offloaded_on_request) {
    using namespace std::string_literals;
    const std::string ipoib_udp =
        "\x08\0\0\0\x45\0\0\x1c\0\0\0\0\x40\x11\0\0\x0a\0\0\x01\x0a\0\0\x02\0\x01\0\x02\0\x08\0\0"s;
    open_both();
    EXPECT_FALSE(deliver(rig::path_to(b), ipoib_udp).has_good_checksums());
    EXPECT_TRUE(deliver(rig::path_to(b), ipoib_udp, true).has_good_checksums());
}

TEST_F(datagram_sending, an_unreachable_roce_peer_is_an_error) {
    rig::set("port1=eth");
    rig::set("node1.subnet1=1");
    open_both();
    EXPECT_THAT([&] { make_datagram_seg(a.pd, rig::path_to(b, {.gid_index = 1}), 1, 1); },
                testing::ThrowsMessage<error>(testing::HasSubstr("cannot resolve the path")));
}

class pushing : public engine_test {
protected:
    // How many of a small and a large WQE went by BlueFlame.
    int64_t pushes_through(blueflame& reg) {
        qp_spec spec = usual();
        spec.inline_bytes = 400;
        station& near = make_station(a, spec, nullptr, &reg);
        join(near.qp.get(), make_station(b, usual()).qp.get());
        const rig::growth pushes("blueflame_posts");
        send_request write = to_b(opcode::write);
        write.inlined = true;
        EXPECT_TRUE(near.run(write, {a.sge(0, 208)}).is_good_send());
        EXPECT_TRUE(near.run(write, {a.sge(0, 209)}).is_good_send());
        return pushes();
    }
};

TEST_F(pushing, blueflame_is_used_wherever_the_kernel_offers_it) {
    b = open(1);
    int node = 2;
    for (const auto& [setting, pushes] : {std::pair("blueflame=on", 1),
                                          {"blueflame=single-map", 1},
                                          {"blueflame=off", 0},
                                          {"model=cx3-vf", 0}}) {
        rig::set("node" + std::to_string(node) + "." + setting);
        a = open(node++);
        blueflame reg = make<blueflame_page>(a.ctx).borrow();
        EXPECT_EQ(pushes_through(reg), pushes) << setting;
    }
}

TEST_F(pushing, a_control_segment_alone_is_announced_by_doorbell) {
    open_both();
    blueflame reg = make<blueflame_page>(a.ctx).borrow();
    station& near = make_station(a, usual(), nullptr, &reg);
    join(near.qp.get(), make_station(b, usual()).qp.get());
    const rig::growth pushes("blueflame_posts");
    EXPECT_TRUE(near.run({.op = opcode::nop}).is_good_send());
    EXPECT_EQ(pushes(), 0);
    EXPECT_TRUE(near.run(to_b(opcode::write)).is_good_send());
    EXPECT_EQ(pushes(), 1);
}

TEST_F(pushing, seven_registers_are_lent_and_each_comes_back_with_its_turn) {
    open_both();
    blueflame_page& page = make<blueflame_page>(a.ctx);
    std::array<blueflame, 7> lent;
    for (blueflame& reg : lent) {
        reg = page.borrow();
        EXPECT_EQ(pushes_through(reg), 1);
    }
    EXPECT_FALSE(page.borrow());
    page.give_back(lent[4]);
    EXPECT_FALSE(lent[4]);
    blueflame again = page.borrow();
    EXPECT_EQ(pushes_through(again), 1); // the emulator would report a half used twice
}

TEST_F(sending, a_qp_can_be_reset_and_used_again) {
    auto [near, far] = stations();
    for (int round = 0; round < 3; ++round) {
        for (int count = 0; count < 21; ++count) {
            far.receive({b.sge(0, 100)});
            near.run({.op = opcode::send, .inlined = true}, {a.sge(0, 80)});
            ASSERT_EQ(far.cq.only().length.host(), 80U);
            far.receives.complete();
        }
        for (station* each : {&near, &far}) {
            ASSERT_EQ(force_state(each->qp.get(), IBV_QPS_RESET), 0);
            bind_to_port(each->qp.get(), 1, 0);
            each->poster.restart();
            each->receives.restart();
        }
        join(near.qp.get(), far.qp.get());
    }
}

TEST_F(sending, a_size_above_a_limit_is_refused_by_that_limits_name) {
    a = open(0);
    const auto refused = [](const char* words) {
        return testing::ThrowsMessage<error>(testing::HasSubstr(words));
    };
    const auto qp = [&](const qp_spec& spec) { return [=, this] { make_station(a, spec); }; };
    const auto srq = [&](unsigned depth, unsigned segments) {
        return [=, this] {
            make<shared_receive_queue>(limits_of(a), srq_spec{a.pd, depth, segments});
        };
    };
    EXPECT_THAT(qp({.send_depth = 16352}),
                refused("send queue length 16352 is above the adapter's max_qp_wr, 16351"));
    EXPECT_THAT(qp({.receive_depth = 16352}), refused("receive queue length"));
    EXPECT_THAT(qp({.send_segments = 33}), refused("max_sge, 32"));
    EXPECT_THAT(qp({.receive_segments = 33}), refused("scatter list length"));
    EXPECT_THAT(qp({.inline_bytes = 913}), refused("inline payload, 912"));
    EXPECT_THAT(qp({.type = IBV_QPT_UD, .inline_bytes = 885}), refused("inline payload, 884"));
    EXPECT_THAT(qp({.receive_depth = 1, .inline_receive_bytes = 513}),
                refused("max_inl_recv_sz, 512"));
    EXPECT_THAT(qp({.inline_receive_bytes = 64}), refused("needs a receive queue"));
    EXPECT_THAT(srq(16384, 1), refused("max_srq_wr, 16383"));
    EXPECT_THAT(srq(1, 32), refused("max_srq_sge, 31"));
    EXPECT_THAT([&] { make<polled_cq>(a, 4194304); }, refused("max_cqe, 4194303"));
    EXPECT_NO_THROW(qp({.send_depth = 16351, .receive_depth = 16351})());
    EXPECT_NO_THROW(qp({.send_depth = 1,
                        .send_segments = 32,
                        .inline_bytes = 912,
                        .receive_depth = 1,
                        .receive_segments = 32,
                        .inline_receive_bytes = 512})());
    EXPECT_NO_THROW(srq(16383, 31)());
}

TEST(timer_codes, are_the_smallest_that_wait_long_enough) {
    EXPECT_EQ(std::tuple(encode_timeout(1.0), encode_timeout(1e-9), encode_timeout(1e9),
                         encode_timeout(INFINITY)),
              std::tuple(18, 1, 31, 0));
    EXPECT_EQ(std::tuple(encode_rnr_delay(0), encode_rnr_delay(0.64e-3), encode_rnr_delay(0.65e-3)),
              std::tuple(1, 12, 13));
    EXPECT_EQ(std::tuple(encode_rnr_delay(0.49152), encode_rnr_delay(0.5)), std::tuple(31, 0));
}

} // namespace
} // namespace mlx4::engine
