// SPDX-License-Identifier: BSD-3-Clause
// InfiniHost's two models under libmthca: their limits, queues, completions and counters.
#include "tests/sim/infinihost.h"

#include <numeric>

namespace rig {
namespace {

using ids = std::vector<uint64_t>;

ids ids_of(const std::vector<ibv_wc>& completions) {
    ids all;
    for (const ibv_wc& wc : completions) {
        all.push_back(wc.wr_id);
    }
    return all;
}

ids counting(uint64_t first, size_t number) {
    ids all(number);
    std::iota(all.begin(), all.end(), first);
    return all;
}

class infinihost : public either_infinihost {
protected:
    pair connected_with(ibv_qp_cap sizes, int signal_all = 0) {
        open_both();
        const auto create = [&](const host& on) {
            ibv_qp_init_attr_ex shape = qp_shape(on, IBV_QPT_RC);
            shape.cap = sizes;
            shape.sq_sig_all = signal_all;
            return own(ibv_create_qp_ex(on.ctx, &shape), ibv_destroy_qp);
        };
        const pair made{create(a), create(b)};
        connect(made.near, path_to(b), made.far->qp_num);
        connect(made.far, path_to(a), made.near->qp_num);
        return made;
    }

    // Posts signalled requests for 8 bytes in one call.
    void post_batch(ibv_qp* qp, ibv_wr_opcode opcode, const ids& names, uint32_t rkey = 0) {
        ibv_sge source = a.sge(0, 8);
        std::vector<ibv_send_wr> list;
        for (const uint64_t id : names) {
            list.push_back(request(opcode).at(b.address(), rkey != 0 ? rkey : b.mr->rkey).wr);
            list.back().wr_id = id;
            list.back().sg_list = &source;
            list.back().num_sge = 1;
        }
        ibv_send_wr* bad = nullptr;
        ASSERT_EQ(ibv_post_send(qp, linked(list), &bad), 0);
    }

    void post_receives(auto* queue, auto post, const ids& names) {
        ibv_sge buffer = b.sge(0, 8);
        std::vector<ibv_recv_wr> list;
        for (const uint64_t id : names) {
            list.push_back({id, nullptr, &buffer, 1});
        }
        ibv_recv_wr* bad = nullptr;
        ASSERT_EQ(post(queue, linked(list), &bad), 0);
    }
};
INSTANTIATE_TEST_SUITE_P(, infinihost, infinihost_models, model_name);

TEST_P(infinihost, reports_its_own_limits_whatever_is_set_for_a_connectx) {
    for (const char* setting : {"mtu=4096", "port2=eth", "cqe_size=128"}) {
        set(setting);
    }
    open_both();
    ibv_device_attr_ex attr{};
    ASSERT_EQ(ibv_query_device_ex(a.ctx, nullptr, &attr), 0);
    EXPECT_STREQ(ibv_get_device_name(a.ctx->device), "mthca0");
    EXPECT_EQ(attr.orig_attr.vendor_part_id, is_tavor() ? 0x6278U : 0x6282U);
    EXPECT_EQ(attr.orig_attr.max_qp_rd_atom, 4);
    EXPECT_EQ(attr.orig_attr.device_cap_flags & (IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW), 0U);
    EXPECT_EQ(attr.hca_core_clock, 0U);
    EXPECT_EQ(a.ctx->num_comp_vectors, 1);
    EXPECT_EQ(std::pair(a.port().max_mtu, a.port().active_mtu),
              std::pair(IBV_MTU_2048, IBV_MTU_2048));
    EXPECT_EQ(a.port(2).link_layer, IBV_LINK_LAYER_INFINIBAND);
    EXPECT_EQ(a.port(2).state, IBV_PORT_DOWN);
}

TEST_P(infinihost, refuses_what_only_a_connectx_has) {
    open_both();
    for (const ibv_qp_type type : {IBV_QPT_XRC_SEND, IBV_QPT_RAW_PACKET}) {
        ibv_qp_init_attr_ex shape = qp_shape(a, type);
        EXPECT_EQ(ibv_create_qp_ex(a.ctx, &shape), nullptr);
        EXPECT_EQ(errno, EOPNOTSUPP);
    }
    EXPECT_THROW(connected({.mtu = IBV_MTU_4096}), std::system_error);
    EXPECT_THROW(connected({.responder_depth = 5}), std::system_error);
    EXPECT_NO_THROW(connected({.mtu = IBV_MTU_2048, .responder_depth = 4}));
}

TEST_P(infinihost, a_qp_gets_what_its_strides_hold) {
    open_both();
    for (const auto& [type, inline_data, segments] :
         {std::tuple(IBV_QPT_RC, 220U, 14U), {IBV_QPT_UD, 188, 12}}) {
        ibv_qp_init_attr_ex shape = qp_shape(a, type);
        own(ibv_create_qp_ex(a.ctx, &shape), ibv_destroy_qp);
        EXPECT_EQ(shape.cap.max_send_wr, is_tavor() ? 40U : 64U);
        EXPECT_EQ(
            std::tuple(shape.cap.max_inline_data, shape.cap.max_send_sge, shape.cap.max_recv_sge),
            std::tuple(inline_data, segments, 3));
        shape.cap.max_inline_data = 500;
        EXPECT_EQ(ibv_create_qp_ex(a.ctx, &shape), nullptr);
        EXPECT_EQ(errno, EINVAL);
    }
}

TEST_P(infinihost, a_send_gathers_and_scatters) {
    const pair qps = connected();
    receive(qps.far, {b.sge(0, 4), b.sge(100, 2000)}, 7);
    request(IBV_WR_SEND_WITH_IMM, {a.put(0, "ab"), a.put(50, "cdefg"), a.sge(100, 1500)})
        .immediate(42)
        .post(qps.near);
    const ibv_wc wc = b.only_completion();
    EXPECT_EQ(std::tuple(wc.wr_id, wc.opcode, wc.byte_len, wc.imm_data),
              std::tuple(7, IBV_WC_RECV, 1507, 42));
    EXPECT_EQ(b.bytes(0, 4) + b.bytes(100, 3), "abcdefg");
    EXPECT_EQ(a.only_completion().opcode, IBV_WC_SEND);
}

TEST_P(infinihost, inline_sends_of_every_length_survive_many_laps) {
    const pair qps = connected_with({5, 3, 1, 1, 460});
    for (size_t length = 0; length <= 460; ++length) {
        const std::string payload(length, static_cast<char>('a' + length % 26));
        receive(qps.far, {b.sge(0, 512)}, length);
        send(a.put(0, payload)).flags(IBV_SEND_INLINE | IBV_SEND_SIGNALED).post(qps.near);
        a.put(0, std::string(length, '?'));
        const ibv_wc wc = b.only_completion();
        ASSERT_EQ(std::pair(wc.wr_id, b.bytes(0, wc.byte_len)),
                  std::pair(uint64_t{length}, payload));
        a.only_completion();
    }
}

TEST_P(infinihost, writes_reads_and_atomics_work_with_a_connectx_at_either_end) {
    for (const char* setting : {"node0.model=cx3", "node1.model=cx3"}) {
        set("model=" + GetParam());
        set(setting);
        const pair qps = connected();
        receive(qps.far, {});
        a.word() = 40;
        request(IBV_WR_RDMA_WRITE_WITH_IMM, {a.sge(0, 8)}).at(b).immediate(5).post(qps.near);
        fetch_add(a.sge(8, 8)).at(b).operands(2).post(qps.near);
        request(IBV_WR_ATOMIC_CMP_AND_SWP, {a.sge(16, 8)}).at(b).operands(42, 9).post(qps.near);
        read(a.sge(24, 8)).at(b).flags(IBV_SEND_FENCE | IBV_SEND_SIGNALED).post(qps.near);
        const std::vector<ibv_wc> done = a.completions();
        ASSERT_EQ(done.size(), 4U);
        EXPECT_EQ(std::pair(done[3].opcode, done[3].byte_len), std::pair(IBV_WC_RDMA_READ, 8U));
        EXPECT_EQ(std::tuple(a.word(8), a.word(16), a.word(24)), std::tuple(40, 42, 9));
        const ibv_wc wc = b.only_completion();
        EXPECT_EQ(std::pair(wc.opcode, wc.imm_data), std::pair(IBV_WC_RECV_RDMA_WITH_IMM, 5U));
        TearDown();
        a = b = {};
    }
}

TEST_P(infinihost, an_empty_write_fails_and_an_empty_send_does_not) {
    const pair qps = connected();
    receive(qps.far, {});
    request(IBV_WR_SEND).post(qps.near);
    a.only_completion();
    request(IBV_WR_RDMA_WRITE).at(b).post(qps.near);
    const ibv_wc wc = a.completions().at(0);
    EXPECT_EQ(std::pair(wc.status, wc.vendor_err), std::pair(IBV_WC_LOC_QP_OP_ERR, 0x70U));
    EXPECT_EQ(state_of(qps.near), IBV_QPS_ERR);
}

TEST_P(infinihost, the_card_signals_every_wqe_of_a_qp_that_asked_for_it) {
    for (const int signal_all : {0, 1}) {
        const pair qps = connected_with({4, 4, 1, 1, 0}, signal_all);
        write(a.sge(0, 8)).at(b).flags(0).post(qps.near);
        EXPECT_EQ(a.results(), statuses(signal_all, IBV_WC_SUCCESS));
    }
}

// On Tavor the last WQE of such a batch clears the link to the first, and only the doorbell has it.
TEST_P(infinihost, a_batch_may_fill_every_slot) {
    for (const uint32_t slots : {1U, 4U}) {
        const pair qps = connected_with({slots, slots, 1, 1, 0});
        for (uint64_t first = 0; first < 30; first += 10) {
            post_receives(qps.far, ibv_post_recv, counting(first, slots));
            post_batch(qps.near, IBV_WR_SEND, counting(first, slots));
            EXPECT_EQ(ids_of(a.completions()), counting(first, slots));
            EXPECT_EQ(ids_of(b.completions()), counting(first, slots));
        }
    }
}

TEST_P(infinihost, long_lists_take_the_doorbells_of_their_model) {
    a = open(0, 0, 1000);
    b = open(1, 0, 1000);
    const pair qps = connected_with({600, 600, 1, 1, 0});
    const growth doorbells("doorbells"), receiver_writes("mmio_writes", 1), cqes("cqes");
    const growth wqes("rc_wqes"), reads("all_dma_reads");
    post_receives(qps.far, ibv_post_recv, counting(0, 600));
    EXPECT_EQ(receiver_writes(), is_tavor() ? 3 : 0);
    post_batch(qps.near, IBV_WR_SEND, counting(0, 600));
    EXPECT_EQ(doorbells(), is_tavor() ? 1 : 3);
    EXPECT_EQ(ids_of(a.completions()), counting(0, 600));
    EXPECT_EQ(ids_of(b.completions()), counting(0, 600));
    EXPECT_EQ(receiver_writes(), is_tavor() ? 3 + 600 : 0); // one for each poll that found a CQE
    EXPECT_EQ(std::tuple(wqes(), cqes(), reads()), std::tuple(600, 2 * 600, 3 * 600));
}

// This takes seconds, so test_infinihost.py runs it in CI only.
TEST_P(infinihost, DISABLED_the_counts_of_wqes_may_pass_sixteen_bits) {
    const pair qps = connected_with({250, 250, 1, 1, 0});
    for (uint64_t first = 0; first < 66000; first += 250) {
        post_receives(qps.far, ibv_post_recv, counting(first, 250));
        post_batch(qps.near, IBV_WR_SEND, counting(first, 250));
        settle();
        for (const host& side : {a, b}) {
            std::vector<ibv_wc> done(250);
            ASSERT_EQ(ibv_poll_cq(side.cq, 250, done.data()), 250);
            ASSERT_EQ(ids_of(done), counting(first, 250));
        }
    }
}

TEST_P(infinihost, a_short_scatter_list_does_not_go_on_into_an_older_one) {
    const pair qps = connected_with({2, 2, 1, 2, 0});
    for (int lap = 0; lap < 2; ++lap) {
        receive(qps.far, {b.sge(0, 8), b.sge(8, 8)});
        send(a.sge(0, 16)).post(qps.near);
        a.only_completion();
        b.only_completion();
    }
    receive(qps.far, {b.sge(0, 8)});
    receive(qps.far, {b.sge(0, 8)});
    send(a.sge(0, 16)).post(qps.near);
    EXPECT_EQ(b.results(), (statuses{IBV_WC_LOC_LEN_ERR, IBV_WC_WR_FLUSH_ERR}));
    EXPECT_EQ(a.results(), statuses{IBV_WC_REM_INV_REQ_ERR});
}

TEST_P(infinihost, every_send_behind_a_failure_is_flushed_once) {
    const pair qps = connected();
    const growth errors("error_cqes");
    post_batch(qps.near, IBV_WR_RDMA_WRITE, {0});
    post_batch(qps.near, IBV_WR_RDMA_WRITE, {1, 2}, b.mr->rkey + 1);
    post_batch(qps.near, IBV_WR_RDMA_WRITE, {3, 4, 5});
    post_batch(qps.near, IBV_WR_RDMA_WRITE, {6});
    settle();
    EXPECT_EQ(errors(), is_tavor() ? 1 : 6);
    post_batch(qps.near, IBV_WR_RDMA_WRITE, {7, 8}); // linked to the chain, and no part of its CQE
    const std::vector<ibv_wc> done = a.completions();
    EXPECT_EQ(errors(), is_tavor() ? 2 : 8);
    ASSERT_EQ(ids_of(done), counting(0, 9));
    EXPECT_EQ(std::tuple(done[0].status, done[1].status, done[2].status, done[8].status),
              std::tuple(IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR,
                         IBV_WC_WR_FLUSH_ERR));
}

TEST_P(infinihost, every_receive_of_a_failed_qp_is_flushed_once) {
    const pair qps = connected();
    const growth errors("error_cqes");
    post_receives(qps.far, ibv_post_recv, {0, 1, 2});
    post_receives(qps.far, ibv_post_recv, {3});
    move_to(qps.far, IBV_QPS_ERR);
    settle();
    post_receives(qps.far, ibv_post_recv, {4, 5});
    pass_time(6 * millisecond);
    EXPECT_EQ(ids_of(b.completions()), counting(0, 6));
    EXPECT_EQ(errors(), is_tavor() ? 2 : 6);
}

TEST_P(infinihost, a_qp_starts_afresh_after_a_reset) {
    const pair qps = connected();
    for (int life = 0; life < 2; ++life) {
        post_receives(qps.far, ibv_post_recv, {1, 2, 3});
        post_batch(qps.near, IBV_WR_SEND, {4, 5});
        EXPECT_EQ(ids_of(b.completions()), (ids{1, 2}));
        ASSERT_EQ(move_to(qps.near, IBV_QPS_RESET) + move_to(qps.far, IBV_QPS_RESET), 0);
        EXPECT_EQ(a.results(), statuses{}); // libmthca has swept them out
        connect(qps.near, path_to(b), qps.far->qp_num);
        connect(qps.far, path_to(a), qps.near->qp_num);
    }
}

TEST_P(infinihost, an_srq_goes_round_and_announces_its_limit) {
    a = open(0, 0, 1000);
    b = open(1, 0, 1000);
    ibv_srq* srq = create_srq(b, 300);
    const pair qps = connected({}, {}, IBV_QPT_RC, srq);
    for (uint64_t first = 0; first < 900; first += 300) {
        post_receives(srq, ibv_post_srq_recv, counting(first, 300));
        ibv_srq_attr attr{0, 0, 5};
        ASSERT_EQ(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT), 0);
        for (int sent = 0; sent < 300; sent += 30) {
            EXPECT_EQ(b.async_events(), events{});
            post_batch(qps.near, IBV_WR_SEND, counting(0, 30));
            ASSERT_EQ(a.results(), statuses(30, IBV_WC_SUCCESS));
        }
        EXPECT_EQ(b.async_events(), events{IBV_EVENT_SRQ_LIMIT_REACHED});
        EXPECT_EQ(ids_of(b.completions()), counting(first, 300));
    }
}

TEST_P(infinihost, a_datagram_tells_its_source_on_either_port) {
    set("port2=ib");
    open_both();
    for (const link& via : {link{}, link{.port = 2, .gid_index = 0}}) {
        ibv_qp* from = datagram_qp(a, via);
        ibv_qp* to = datagram_qp(b, via);
        ibv_ah_attr path = path_to(b, via);
        path.sl = 3;
        const growth reads("dma_reads");
        receive(to, {b.sge(0, 100)});
        send(a.put(0, "hello")).to(address(a, path), to->qp_num).post(from);
        const ibv_wc wc = b.only_completion();
        EXPECT_EQ(std::tuple(wc.src_qp, wc.slid, wc.sl, wc.byte_len, wc.pkey_index),
                  std::tuple(from->qp_num, a.port(via.port).lid, 3, grh_size + 5, 0));
        EXPECT_EQ(b.bytes(grh_size, 5), "hello");
        ASSERT_EQ(wc.wc_flags, via.port == 2 ? unsigned{IBV_WC_GRH} : 0U);
        EXPECT_EQ(reads(), is_tavor() ? 3 : 2); // Tavor also fetches the address vector
    }
    EXPECT_EQ(b.bytes(8, 16), std::string(reinterpret_cast<const char*>(a.gid(0, 2).raw), 16));
}

TEST_P(infinihost, an_armed_cq_fires_once_and_also_for_cqes_that_wait_unread) {
    const pair qps = connected();
    for (int round = 0; round < 6; ++round) {
        post_receives(qps.far, ibv_post_recv, {0, 1, 2});
        ibv_req_notify_cq(b.cq, 1);
        send(a.sge(0, 8)).post(qps.near);
        EXPECT_EQ(b.completion_events(), 0);
        for (const int fired : {1, 0}) {
            send(a.sge(0, 8)).flags(IBV_SEND_SOLICITED).post(qps.near);
            EXPECT_EQ(b.completion_events(), fired);
        }
        ibv_req_notify_cq(b.cq, 0);
        EXPECT_EQ(b.completion_events(), 1);
        EXPECT_EQ(b.results().size(), 3U);
    }
}

TEST_P(infinihost, a_resized_cq_keeps_its_unread_cqes_wherever_they_lie) {
    a = open(0, 0, 7);
    const pair qps = connected();
    for (int round = 0; round < 16; ++round) {
        for (const int size : {31, 7}) {
            post_batch(qps.near, IBV_WR_RDMA_WRITE, {0, 1, 2});
            settle();
            ASSERT_EQ(ibv_resize_cq(a.cq, size), 0);
            post_batch(qps.near, IBV_WR_RDMA_WRITE, counting(3, size == 7 ? 1 : 2));
            ASSERT_EQ(ids_of(a.completions()), counting(0, size == 7 ? 4 : 5));
        }
    }
}

TEST_P(infinihost, under_jitter_batches_complete_in_order) {
    mlx4sim_jitter(1);
    const pair qps = connected();
    for (uint64_t first = 0; first < 300; first += 30) {
        post_receives(qps.far, ibv_post_recv, counting(first, 10));
        post_batch(qps.near, IBV_WR_RDMA_READ, counting(first, 10));
        post_batch(qps.near, IBV_WR_SEND, counting(first + 10, 10));
        post_batch(qps.near, IBV_WR_RDMA_WRITE, counting(first + 20, 10));
        pass_time(3 * millisecond);
        ASSERT_EQ(ids_of(a.completions()), counting(first, 30));
        ASSERT_EQ(b.results(), statuses(10, IBV_WC_SUCCESS));
    }
}

} // namespace
} // namespace rig
