// SPDX-License-Identifier: BSD-3-Clause
// Every operation of the connected services, with doorbells trapped and polled.
#include "tests/sim/hand_ring.h"

namespace rig {
namespace {

class operations : public test {
protected:
    uint64_t masked(uint32_t opcode, const segments& operands, uint64_t initial) {
        hand_ring ring(connected().near);
        b.word() = initial;
        segments body = segments().remote(b);
        body.words.insert(body.words.end(), operands.words.begin(), operands.words.end());
        ring.post(opcode, body.data(a.sge(0, 8)));
        ring.ring();
        settle();
        EXPECT_EQ(a.word(), initial);
        return b.word();
    }

    void bind(ibv_qp* qp, ibv_mw* window, size_t offset, unsigned access) const {
        request asked(IBV_WR_BIND_MW);
        window->rkey = ibv_inc_rkey(window->rkey);
        asked.wr.bind_mw = {window, window->rkey, {b.mr, b.address(offset), 64, access}};
        asked.post(qp);
    }
};

TEST_F(operations, a_send_gathers_and_scatters) {
    const pair qps = connected();
    receive(qps.far, {b.sge(0, 4), b.sge(100, 50)}, 7);
    request(IBV_WR_SEND_WITH_IMM, {a.put(0, "ab"), a.sge(9, 0), a.put(50, "cdefg")})
        .immediate(42)
        .post(qps.near);
    const ibv_wc wc = b.only_completion();
    EXPECT_EQ(std::tuple(wc.wr_id, wc.byte_len, wc.imm_data), std::tuple(7, 7, 42));
    EXPECT_EQ(b.bytes(0, 4) + b.bytes(100, 3), "abcdefg");
    EXPECT_EQ(a.only_completion().opcode, IBV_WC_SEND);
}

TEST_F(operations, inline_sends_of_every_length_survive_many_laps) {
    const pair qps = connected();
    for (size_t length = 0; length <= 200; ++length) {
        const std::string payload(length, static_cast<char>('a' + length % 26));
        receive(qps.far, {b.sge(0, 256)});
        send(a.put(0, payload)).flags(IBV_SEND_INLINE | IBV_SEND_SIGNALED).post(qps.near);
        a.put(0, std::string(length, '?'));
        ASSERT_EQ(b.bytes(0, b.only_completion().byte_len), payload);
        a.only_completion();
    }
}

TEST_F(operations, writes_and_reads_move_bytes_and_only_an_immediate_completes_remotely) {
    const pair qps = connected();
    receive(qps.far, {});
    write(a.put(0, "plain")).at(b, 10).flags(0).post(qps.near);
    request(IBV_WR_RDMA_WRITE_WITH_IMM, {a.put(8, "+imm")})
        .at(b, 15)
        .immediate(5)
        .flags(0)
        .post(qps.near);
    read(a.sge(100, 9)).at(b, 10).post(qps.near);
    EXPECT_EQ(a.only_completion().byte_len, 9U);
    EXPECT_EQ(a.bytes(100, 9), "plain+imm");
    const ibv_wc wc = b.only_completion();
    EXPECT_EQ(std::tuple(wc.opcode, wc.byte_len, wc.imm_data),
              std::tuple(IBV_WC_RECV_RDMA_WITH_IMM, 4, 5));
}

TEST_F(operations, empty_reads_and_writes_need_no_key) {
    const pair qps = connected();
    request(IBV_WR_RDMA_WRITE).at(0, 0xbad).post(qps.near);
    request(IBV_WR_RDMA_READ).at(0, 0xbad).post(qps.near);
    EXPECT_EQ(a.results(), statuses(2, IBV_WC_SUCCESS));
}

TEST_F(operations, atomics_return_the_old_word_in_host_order) {
    const pair qps = connected();
    const growth atomics("atomics");
    b.word() = 0xff;
    fetch_add(a.sge(0, 8)).at(b).operands(1).post(qps.near);
    request(IBV_WR_ATOMIC_CMP_AND_SWP, {a.sge(8, 8)}).at(b).operands(5, 6).post(qps.near);
    request(IBV_WR_ATOMIC_CMP_AND_SWP, {a.sge(16, 8)}).at(b).operands(0x100, 7).post(qps.near);
    EXPECT_EQ(a.results(), statuses(3, IBV_WC_SUCCESS));
    EXPECT_EQ(std::tuple(a.word(0), a.word(8), a.word(16), b.word()),
              std::tuple(0xff, 0x100, 0x100, 7));
    EXPECT_EQ(atomics(), 3);
}

TEST_F(operations, a_masked_add_drops_the_carry_out_of_each_field) {
    const auto add = [&](uint64_t to, uint64_t addend, uint64_t boundaries) {
        return masked(MLX4_OPCODE_MASKED_ATOMIC_FA, segments().quad(addend).quad(boundaries), to);
    };
    EXPECT_EQ(add(0x5'ffffffff, 1, 0), 0x6'00000000U);
    EXPECT_EQ(add(0x5'ffffffff, 1, 0x80000000'80000000), 0x5'00000000U);
    EXPECT_EQ(add(0x5'7fffffff, 1, 0x80000000'80000000), 0x5'80000000U);
    EXPECT_EQ(add(0b1100, 0b1010, UINT64_MAX), 0b0110U);
}

TEST_F(operations, a_masked_swap_compares_and_changes_only_its_fields) {
    const auto swap = [&](uint64_t compare) {
        return masked(MLX4_OPCODE_MASKED_ATOMIC_CS,
                      segments().quad(0xaaaa).quad(compare).quad(0xff00).quad(0x00ff), 0x561234);
    };
    EXPECT_EQ(swap(0xee34), 0x56aa34U);
    EXPECT_EQ(swap(0x1235), 0x561234U);
}

TEST_F(operations, a_wqe_of_two_blocks_is_named_by_its_first) {
    hand_ring ring(connected().near);
    segments gather = segments().remote(b);
    for (size_t piece = 0; piece < 20; ++piece) {
        gather.data(a.put(piece * 8, "z"));
    }
    ring.post(MLX4_OPCODE_NOP, {}, 0);
    ring.post(MLX4_OPCODE_RDMA_WRITE, gather, 0);
    ASSERT_EQ(ring.next, 3U);
    ring.post(MLX4_OPCODE_NOP);
    ring.ring();
    a.only_completion();
    EXPECT_EQ(b.bytes(0, 21), std::string(20, 'z') + '\0');
    mlx4dv_cq cq{};
    mlx4dv_obj objects{};
    objects.cq = {a.cq, &cq};
    mlx4dv_init_obj(&objects, MLX4DV_OBJ_CQ);
    EXPECT_EQ(be16toh(static_cast<mlx4_cqe*>(cq.buf.buf)[1].wqe_index), 3);
}

TEST_F(operations, an_srq_serves_two_qps_and_announces_its_limit_once) {
    open_both();
    ibv_srq* srq = create_srq(b);
    const pair both[] = {connected({}, {}, IBV_QPT_RC, srq), connected({}, {}, IBV_QPT_RC, srq)};
    ibv_srq_attr limit{0, 0, 2};
    for (uint64_t id = 0; id < 3; ++id) {
        receive(srq, b.sge(0, 8), id);
    }
    ASSERT_EQ(ibv_modify_srq(srq, &limit, IBV_SRQ_LIMIT), 0);
    for (uint64_t id = 0; id < 3; ++id) {
        send(a.sge(0, 8)).post(both[id % 2].near);
        const ibv_wc wc = b.only_completion();
        EXPECT_EQ(std::tuple(wc.wr_id, wc.qp_num), std::tuple(id, both[id % 2].far->qp_num));
        EXPECT_EQ(b.async_events(), events(id == 1 ? 1 : 0, IBV_EVENT_SRQ_LIMIT_REACHED));
    }
    ASSERT_EQ(ibv_query_srq(srq, &limit), 0);
    EXPECT_EQ(limit.srq_limit, 0U);
    EXPECT_EQ(ibv_modify_srq(srq, &limit, IBV_SRQ_MAX_WR), EINVAL);
}

TEST_F(operations, a_small_message_is_written_over_an_inline_receive_wqe) {
    open_both();
    ibv_qp_init_attr_ex shape = qp_shape(b, IBV_QPT_RC);
    mlx4dv_qp_init_attr extra{MLX4DV_QP_INIT_ATTR_MASK_INL_RECV, 64};
    ibv_qp* far = own(mlx4dv_create_qp(b.ctx, &shape, &extra), ibv_destroy_qp);
    ibv_qp* near = create_qp(a, IBV_QPT_RC);
    connect(near, path_to(b), far->qp_num);
    connect(far, path_to(a), near->qp_num);
    receive(far, {b.sge(0, 100)});
    receive(far, {b.sge(100, 100)});
    send(a.put(0, std::string(64, 's'))).post(near);
    send(a.put(100, std::string(65, 'l'))).post(near);
    EXPECT_EQ(b.results(), statuses(2, IBV_WC_SUCCESS));
    const mlx4dv_qp layout = hand_ring(far).layout;
    EXPECT_EQ(std::string(static_cast<char*>(layout.buf.buf) + layout.rq.offset, 64),
              std::string(64, 's'));
    EXPECT_EQ(b.word(0), 0U);
    EXPECT_EQ(b.bytes(100, 65), std::string(65, 'l'));
}

TEST_F(operations, an_armed_cq_fires_once_and_also_for_what_it_already_holds) {
    const pair qps = connected();
    ibv_req_notify_cq(a.cq, 0);
    EXPECT_EQ(a.completion_events(), 0);
    write(a.sge(0, 8)).at(b).post(qps.near);
    write(a.sge(0, 8)).at(b).post(qps.near);
    EXPECT_EQ(a.completion_events(), 1);
    ibv_req_notify_cq(a.cq, 0);
    EXPECT_EQ(a.completion_events(), 1);
    a.completions();
    ibv_req_notify_cq(a.cq, 0);
    EXPECT_EQ(a.completion_events(), 0);
}

TEST_F(operations, a_cq_armed_for_solicited_messages_ignores_the_others) {
    const pair qps = connected();
    receive(qps.far, {b.sge(0, 8)});
    receive(qps.far, {b.sge(0, 8)});
    ibv_req_notify_cq(b.cq, 1);
    send(a.sge(0, 8)).post(qps.near);
    EXPECT_EQ(b.completion_events(), 0);
    send(a.sge(0, 8)).flags(IBV_SEND_SOLICITED).post(qps.near);
    EXPECT_EQ(b.completion_events(), 1);
}

TEST_F(operations, unread_events_go_with_their_object) {
    const pair qps = connected();
    ibv_req_notify_cq(a.cq, 0);
    write(a.sge(0, 8)).at(0, 0xbad).post(qps.near);
    settle();
    destroy(qps.near);
    destroy(qps.far); // would wait for ever if the event counted as read
    destroy(a.cq);
    EXPECT_EQ(a.completion_events(), 0);
    EXPECT_EQ(b.async_events(), events{});
}

TEST_F(operations, a_resized_cq_keeps_its_entries_and_their_order) {
    a = open(0, 0, 7);
    const pair qps = connected();
    uint64_t posted = 0;
    uint64_t polled = 0;
    for (const int size : {15, 7, 31, 7, 15, 63, 15}) {
        for (int burst = 0; burst < 2; ++burst) {
            for (int count = 0; count < 3; ++count) {
                request asked = write(a.sge(0, 8)).at(b);
                asked.wr.wr_id = posted++;
                asked.post(qps.near);
            }
            settle();
            ASSERT_EQ(ibv_resize_cq(a.cq, size), 0);
        }
        for (const ibv_wc& wc : a.completions()) {
            ASSERT_EQ(wc.wr_id, polled++);
        }
    }
    EXPECT_EQ(polled, posted);
}

TEST_F(operations, a_type_1_window_grants_its_own_range_and_holds_its_region) {
    const pair qps = connected();
    ibv_mw* window = own(ibv_alloc_mw(b.pd, IBV_MW_TYPE_1), ibv_dealloc_mw);
    bind(qps.far, window, 64, IBV_ACCESS_REMOTE_WRITE);
    EXPECT_EQ(b.only_completion().opcode, IBV_WC_BIND_MW);
    EXPECT_EQ(ibv_dereg_mr(b.mr), EBUSY);
    write(a.put(0, "in")).at(b.address(126), window->rkey).post(qps.near);
    write(a.put(8, "out")).at(b.address(126), window->rkey).post(qps.near);
    EXPECT_EQ(a.results(), (statuses{IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR}));
    EXPECT_EQ(b.bytes(126, 2), "in");
}

TEST_F(operations, a_zero_based_type_2_window_serves_one_qp_until_a_send_invalidates_it) {
    const pair qps = connected();
    ibv_mw* window = own(ibv_alloc_mw(b.pd, IBV_MW_TYPE_2), ibv_dealloc_mw);
    bind(qps.far, window, 64, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED);
    b.only_completion();
    write(a.sge(0, 8)).at(0, window->rkey).post(connected().near);
    EXPECT_EQ(a.results(), statuses{IBV_WC_REM_ACCESS_ERR});

    receive(qps.far, {});
    write(a.put(0, "zero")).at(2, window->rkey).post(qps.near);
    request(IBV_WR_SEND_WITH_INV).immediate(window->rkey).post(qps.near);
    write(a.sge(0, 4)).at(2, window->rkey).post(qps.near);
    EXPECT_EQ(a.results(), (statuses{IBV_WC_SUCCESS, IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR}));
    EXPECT_EQ(b.only_completion().invalidated_rkey, window->rkey);
    EXPECT_EQ(b.bytes(66, 4), "zero");
}

TEST_F(operations, a_type_2_window_must_be_invalidated_before_it_is_bound_again) {
    const pair qps = connected();
    ibv_mw* window = own(ibv_alloc_mw(b.pd, IBV_MW_TYPE_2), ibv_dealloc_mw);
    bind(qps.far, window, 0, IBV_ACCESS_REMOTE_READ);
    request(IBV_WR_LOCAL_INV).immediate(window->rkey).post(qps.far);
    bind(qps.far, window, 0, IBV_ACCESS_REMOTE_READ);
    bind(qps.far, window, 0, IBV_ACCESS_REMOTE_READ);
    EXPECT_EQ(b.results(),
              (statuses{IBV_WC_SUCCESS, IBV_WC_SUCCESS, IBV_WC_SUCCESS, IBV_WC_MW_BIND_ERR}));
}

TEST_F(operations, uc_drops_what_it_cannot_deliver_and_tells_nobody) {
    const pair qps = connected({}, {}, IBV_QPT_UC);
    send(a.put(0, "lost")).post(qps.near);
    write(a.sge(0, 4)).at(0, 0xbad).post(qps.near);
    settle();
    receive(qps.far, {b.sge(0, 8)});
    send(a.put(8, "kept")).post(qps.near);
    read(a.sge(0, 4)).at(b).post(qps.near);
    EXPECT_EQ(a.results(),
              (statuses{IBV_WC_SUCCESS, IBV_WC_SUCCESS, IBV_WC_SUCCESS, IBV_WC_LOC_QP_OP_ERR}));
    EXPECT_EQ(b.bytes(0, b.only_completion().byte_len), "kept");
}

TEST_F(operations, each_side_counts_its_own_bus_transactions) {
    const pair qps = connected();
    // The receive WQEs fetched, all DMA reads, the DMA writes and the CQEs of one node.
    using cost = std::vector<int64_t>;
    const auto cost_at = [&](int node, request asked) {
        const growth counts[] = {growth("receive_wqe_reads", node), growth("all_dma_reads", node),
                                 growth("dma_writes", node), growth("cqes", node)};
        asked.post(qps.near);
        a.only_completion();
        return cost{counts[0](), counts[1](), counts[2](), counts[3]()};
    };
    receive(qps.far, {b.sge(0, 4), b.sge(100, 50)});
    EXPECT_EQ(cost_at(1, send(a.sge(0, 8))), (cost{1, 1, 3, 1}));
    EXPECT_EQ(cost_at(1, write(a.sge(0, 64)).at(b)), (cost{0, 0, 1, 0}));
    EXPECT_EQ(cost_at(1, read(a.sge(0, 64)).at(b)), (cost{0, 1, 0, 0}));
    EXPECT_EQ(cost_at(1, fetch_add(a.sge(0, 8)).at(b)), (cost{0, 1, 1, 0}));
    EXPECT_EQ(cost_at(0, write(a.sge(0, 64)).at(b)), (cost{0, 2, 1, 1}));
    EXPECT_EQ(cost_at(0, fetch_add(a.sge(0, 8)).at(b)), (cost{0, 1, 2, 1}));
}

TEST_F(operations, dma_to_memory_that_was_unmapped_is_dropped) {
    const pair qps = connected();
    ASSERT_EQ(munmap(b.memory + 4096, 4096), 0);
    write(a.put(0, std::string(3 * 4096, 'w'))).at(b).post(qps.near);
    a.only_completion();
    EXPECT_EQ(b.bytes(4095, 1) + b.bytes(8192, 1), "ww");
}

} // namespace
} // namespace rig
