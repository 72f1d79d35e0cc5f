// SPDX-License-Identifier: BSD-3-Clause
// Plants each mistake that hardware would punish.
#include "tests/sim/hand_ring.h"

#include <chrono>
#include <sys/wait.h>
#include <thread>

namespace rig {
namespace {

// These rules hold whether or not doorbells are trapped.
class ring_rules : public test {
protected:
    std::string rule_broken_by(uint32_t opcode, const segments& body) {
        hand_ring ring(connected().near);
        ring.post(opcode, body);
        ring.ring();
        return broken_rule();
    }

    // Posts WQEs that fill three chunks, and reaps each.
    void post_long_writes(hand_ring& ring, uint32_t count) {
        for (; count != 0; --count) {
            ring.post(MLX4_OPCODE_RDMA_WRITE,
                      segments().remote(b).inline_bytes(28).inline_bytes(60).inline_bytes(4));
            ring.ring();
            a.only_completion();
        }
    }

    mlx4_wqe_srq_next_seg* srq_wqe(ibv_srq* srq, unsigned index) {
        mlx4dv_srq layout{};
        mlx4dv_obj objects{};
        objects.srq = {srq, &layout};
        mlx4dv_init_obj(&objects, MLX4DV_OBJ_SRQ);
        return reinterpret_cast<mlx4_wqe_srq_next_seg*>(static_cast<char*>(layout.buf.buf) +
                                                        (index << layout.wqe_shift));
    }
};

TEST_F(ring_rules, an_inline_segment_must_not_cross_64_bytes) {
    open_both();
    EXPECT_EQ(rule_broken_by(MLX4_OPCODE_RDMA_WRITE, segments().remote(b).inline_bytes(28)), "");
    EXPECT_EQ(rule_broken_by(MLX4_OPCODE_RDMA_WRITE, segments().remote(b).inline_bytes(29)),
              "inline-across-64");
}

TEST_F(ring_rules, a_data_segment_must_not_be_empty) {
    open_both();
    EXPECT_EQ(rule_broken_by(MLX4_OPCODE_SEND, segments().data(a.sge(0, 0))),
              "zero-length-segment");
}

TEST_F(ring_rules, a_wqe_must_hold_the_segments_of_its_opcode) {
    EXPECT_EQ(rule_broken_by(MLX4_OPCODE_RDMA_WRITE, {}), "malformed-wqe");
    EXPECT_EQ(a.results(), statuses{IBV_WC_LOC_QP_OP_ERR});
}

TEST_F(ring_rules, a_nop_on_a_ud_qp_needs_a_datagram_segment) {
    a = open(0);
    hand_ring ring(datagram_qp(a));
    ring.post(MLX4_OPCODE_NOP);
    ring.ring();
    EXPECT_EQ(broken_rule(), "malformed-wqe");
    EXPECT_EQ(a.results(), statuses{IBV_WC_LOC_QP_OP_ERR});
}

TEST_F(ring_rules, a_report_names_the_qp_the_rule_and_the_wqe) {
    const pair qps = connected();
    hand_ring ring(qps.near);
    const growth violations("violations", 0);
    ring.post(MLX4_OPCODE_SEND, segments().inline_bytes(45));
    ring.ring();
    settle();
    char report[1024];
    EXPECT_EQ(mlx4sim_take_violations(report, sizeof report), 1);
    EXPECT_EQ(violations(), 1);
    char name[64];
    snprintf(name, sizeof name, "node0 mlx4_0 RC QP 0x%x", qps.near->qp_num);
    for (const char* part :
         std::array<const char*, 3>{"[inline-across-64]", name, "WQE 0 SEND size=80"}) {
        EXPECT_NE(strstr(report, part), nullptr) << report;
    }
}

// Run by test_command.py, which looks at the exit status of `mlx4sim run`.
TEST_F(ring_rules, DISABLED_leaves_a_violation) {
    hand_ring ring(connected().near);
    ring.post(MLX4_OPCODE_RDMA_WRITE);
    ring.ring();
    _exit(a.results() == statuses{IBV_WC_LOC_QP_OP_ERR} ? 0 : 1);
}

TEST_F(ring_rules, used_chunks_must_be_stamped_before_the_producer_comes_near) {
    hand_ring ring(connected().near);
    post_long_writes(ring, 3 * ring.layout.sq.wqe_cnt);
    EXPECT_EQ(broken_rule(), "");
    ring.stamping = false;
    post_long_writes(ring, 1);
    EXPECT_EQ(broken_rule(), "missing-stamp");
}

TEST_F(ring_rules, a_later_block_must_not_carry_a_valid_owner_bit) {
    hand_ring ring(connected().near);
    *ring.slot(3) = 0;
    post_long_writes(ring, 1);
    EXPECT_EQ(broken_rule(), "missing-stamp");
}

TEST_F(ring_rules, libmlx4s_unstamped_rings_of_stride_1024_pass) {
    open_both();
    ibv_qp_init_attr_ex shape = qp_shape(a, IBV_QPT_RC);
    shape.cap.max_inline_data = 900;
    ibv_qp* qp = own(ibv_create_qp_ex(a.ctx, &shape), ibv_destroy_qp);
    connect(qp, path_to(a), qp->qp_num);
    ASSERT_EQ(hand_ring(qp).stride(), 1024U);
    write(a.sge(0, 900)).at(a, 1000).flags(IBV_SEND_INLINE | IBV_SEND_SIGNALED).post(qp);
    a.only_completion();
}

TEST_F(ring_rules, unsignalled_wqes_count_against_the_headroom) {
    hand_ring ring(connected().near);
    while (ring.next < ring.layout.sq.wqe_cnt - 2048 / ring.stride()) {
        ring.post(MLX4_OPCODE_NOP, {}, 0);
        ring.ring();
    }
    EXPECT_EQ(broken_rule(), "");
    ring.post(MLX4_OPCODE_NOP, {}, 0);
    ring.ring();
    EXPECT_EQ(broken_rule(), "headroom");
}

TEST_F(ring_rules, a_wqe_must_not_run_past_the_end_of_the_ring) {
    hand_ring ring(connected().near);
    post_long_writes(ring, ring.layout.sq.wqe_cnt - 1);
    segments two_blocks = segments().remote(b);
    for (int piece = 0; piece < 15; ++piece) {
        two_blocks.data(a.sge(0, 1));
    }
    ring.post(MLX4_OPCODE_RDMA_WRITE, two_blocks);
    ring.ring();
    EXPECT_EQ(broken_rule(), "wqe-wraps");
}

TEST_F(ring_rules, a_wqe_must_not_change_while_the_adapter_owns_it) {
    hand_ring ring(connected().near);
    uint32_t* wqe = ring.post(MLX4_OPCODE_SEND, segments().inline_bytes(8)); // waits for a receive
    ring.ring();
    EXPECT_EQ(broken_rule(), "");
    wqe[5] ^= 1;
    pass_time(2 * millisecond);
    EXPECT_EQ(broken_rule(), "wqe-changed");
}

TEST_F(ring_rules, a_cq_must_not_get_more_than_its_reported_size) {
    a = open(0, 0, 3);
    const pair qps = connected();
    for (int count = 0; count < a.cq->cqe; ++count) {
        write(a.sge(0, 8)).at(b).post(qps.near);
    }
    EXPECT_EQ(broken_rule(), "");
    write(a.sge(0, 8)).at(b).post(qps.near);
    EXPECT_EQ(broken_rule(), "cq-overrun");
    EXPECT_EQ(a.async_events(), (events{IBV_EVENT_CQ_ERR, IBV_EVENT_QP_FATAL}));
}

TEST_F(ring_rules, an_srq_list_must_not_loop) {
    open_both();
    ibv_srq* srq = create_srq(b);
    receive(srq, b.sge(0, 8));
    receive(srq, b.sge(0, 8));
    srq_wqe(srq, 1)->next_wqe_index = 0;
    send(a.sge(0, 8)).post(connected({}, {}, IBV_QPT_RC, srq).near);
    EXPECT_EQ(broken_rule(), "srq-list");
    EXPECT_EQ(b.async_events(), events{IBV_EVENT_SRQ_ERR});
}

TEST_F(ring_rules, the_link_of_a_posted_srq_wqe_is_final) {
    open_both();
    ibv_srq* srq = create_srq(b);
    const pair qps = connected({}, {}, IBV_QPT_RC, srq);
    receive(srq, b.sge(0, 8));
    receive(srq, b.sge(0, 8));
    send(a.sge(0, 8)).post(qps.near);
    EXPECT_EQ(broken_rule(), "");
    srq_wqe(srq, 1)->next_wqe_index = htobe16(5);
    send(a.sge(0, 8)).post(qps.near);
    EXPECT_EQ(broken_rule(), "srq-list");
}

TEST_F(ring_rules, a_receive_ring_must_not_announce_more_than_it_holds) {
    const pair qps = connected({.rnr_retries = 0});
    const mlx4dv_qp layout = hand_ring(qps.far).layout;
    *layout.rdb = htobe32(layout.rq.wqe_cnt + 1);
    send(a.sge(0, 8)).post(qps.near);
    EXPECT_EQ(broken_rule(), "rq-overflow");
}

TEST_F(ring_rules, dma_through_a_stale_registration_can_be_a_violation) {
    set("stale_pages=violation");
    const pair qps = connected();
    ASSERT_EQ(mmap(b.memory + 4096, 4096, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
              b.memory + 4096);
    write(a.sge(0, 4096)).at(b).post(qps.near);
    EXPECT_EQ(broken_rule(), "");
    write(a.sge(0, 4097)).at(b).post(qps.near);
    EXPECT_EQ(broken_rule(), "stale-pages");
    const ibv_mr* fresh = own(ibv_reg_mr(b.pd, b.memory, 8192, all_rights), ibv_dereg_mr);
    write(a.sge(0, 8192)).at(b.address(), fresh->rkey).post(qps.near);
    EXPECT_EQ(broken_rule(), "");
}

class trapped_rules : public test {
protected:
    uint32_t* post_write(hand_ring& ring) {
        return ring.post(MLX4_OPCODE_RDMA_WRITE, segments().remote(b).inline_bytes(8));
    }
};

TEST_F(trapped_rules, a_valid_wqe_must_be_rung) {
    hand_ring ring(connected().near);
    const growth violations("violations");
    post_write(ring);
    for (int waited = 0; waited < 3000 && violations() == 0; ++waited) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    EXPECT_EQ(broken_rule(), "never-rung");
    EXPECT_EQ(b.word(), 0U);
}

TEST_F(trapped_rules, a_stopped_process_may_ring_late) {
    const pid_t child = fork();
    if (child == 0) {
        hand_ring ring(connected().near);
        post_write(ring);
        inject("stop pid=" + std::to_string(getpid()));
        ring.ring();
        _exit(b.word() != 0 ? 0 : 1);
    }
    int status = 0;
    waitpid(child, &status, WUNTRACED);
    std::this_thread::sleep_for(std::chrono::seconds(2));
    inject("continue pid=" + std::to_string(child));
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_EQ(broken_rule(), "");
}

TEST_F(trapped_rules, a_doorbell_must_name_a_ready_qp_of_its_own_context) {
    const hand_ring ring(connected().near);
    ring.ring(0x7777);
    EXPECT_EQ(broken_rule(), "foreign-doorbell");
    ring.ring(datagram_qp(open(0))->qp_num);
    EXPECT_EQ(broken_rule(), "foreign-doorbell");
    // Linux tells the card of a QP only when that leaves RESET.
    ibv_qp* fresh = create_qp(a, IBV_QPT_RC);
    ring.ring(fresh->qp_num);
    EXPECT_EQ(broken_rule(), in_guest() ? "foreign-doorbell" : "early-doorbell");
    initialise(fresh, {});
    ring.ring(fresh->qp_num);
    EXPECT_EQ(broken_rule(), "early-doorbell");
}

TEST_F(trapped_rules, a_cq_is_armed_by_its_record_and_one_64_bit_store) {
    const hand_ring ring(connected().near);
    mlx4dv_cq cq{};
    mlx4dv_obj objects{};
    objects.cq = {a.cq, &cq};
    mlx4dv_init_obj(&objects, MLX4DV_OBJ_CQ);
    void* arm_register = ring.layout.sdb + (0x20 - 0x14) / 4;
    *static_cast<volatile uint32_t*>(arm_register) = 1;
    EXPECT_EQ(broken_rule(), "bad-register");
    *static_cast<volatile uint64_t*>(arm_register) =
        htobe64(uint64_t{1U << 28 | 2U << 24 | cq.cqn} << 32);
    EXPECT_EQ(broken_rule(), "arm-record");
    *static_cast<volatile uint64_t*>(arm_register) =
        htobe64(uint64_t{1U << 28 | 2U << 24 | 0x7777} << 32);
    EXPECT_EQ(broken_rule(), "foreign-doorbell");
}

TEST_F(trapped_rules, a_blueflame_copy_must_equal_the_ring) {
    hand_ring ring(connected().near);
    const blueflame_page page(a.ctx);
    uint32_t copy[16];
    memcpy(copy, post_write(ring), sizeof copy);
    copy[9] ^= 1;
    page.push(1, 0, copy);
    EXPECT_EQ(broken_rule(), "blueflame-differs");

    uint32_t* not_handed_over = post_write(ring);
    memcpy(copy, not_handed_over, sizeof copy);
    *not_handed_over ^= htobe32(1U << 31);
    page.push(1, 1, copy);
    EXPECT_EQ(broken_rule(), "blueflame-differs");
}

TEST_F(trapped_rules, a_control_segment_alone_must_not_be_pushed) {
    hand_ring ring(connected().near);
    blueflame_page(a.ctx).push(1, 0, ring.post(MLX4_OPCODE_NOP));
    EXPECT_EQ(broken_rule(), "blueflame-short");
}

TEST_F(trapped_rules, a_blueflame_copy_must_be_whole_ascending_and_wide) {
    hand_ring ring(connected().near);
    const blueflame_page page(a.ctx);
    const uint32_t* wqe = post_write(ring);
    page.push(1, 0, wqe, 48);
    page.push(1, 1, wqe);
    EXPECT_EQ(broken_rule(), "blueflame-torn");
    page.push(2, 0, wqe, 8);
    page.half(2, 0)[2] = 0;
    EXPECT_EQ(broken_rule(), "blueflame-torn");
    *reinterpret_cast<volatile uint32_t*>(page.half(3, 0)) = wqe[0];
    EXPECT_EQ(broken_rule(), "blueflame-torn");
}

TEST_F(trapped_rules, the_halves_of_each_blueflame_register_must_alternate) {
    hand_ring ring(connected().near);
    const blueflame_page page(a.ctx);
    page.push(1, 0, post_write(ring));
    page.push(7, 0, post_write(ring));
    page.push(1, 1, post_write(ring));
    EXPECT_EQ(broken_rule(), "");
    page.push(1, 1, post_write(ring));
    EXPECT_EQ(broken_rule(), "blueflame-half");
}

} // namespace
} // namespace rig
