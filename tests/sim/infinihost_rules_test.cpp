// SPDX-License-Identifier: BSD-3-Clause
// Mistakes planted in InfiniHost's rings and doorbells, each of which must be a violation.
#include "tests/sim/infinihost.h"

#include <endian.h>
#include <thread>

namespace rig {
namespace {

// libmthca has no direct verbs. It keeps a pointer right behind each public structure: to the
// doorbell page for a context, to the buffer for a queue, and to the vector for an address handle.
uint32_t*& words_behind(auto* object) {
    return *reinterpret_cast<uint32_t**>(object + 1);
}

enum doorbell : uint8_t { send_doorbell = 0x10, receive_doorbell = 0x18, cq_doorbell = 0x20 };

void ring(const host& on, doorbell which, uint32_t high, uint32_t low) {
    *reinterpret_cast<volatile uint64_t*>(words_behind(on.ctx) + which / 4) =
        htobe64(uint64_t{high} << 32 | low);
}

// The geometry of the rig's QPs, and the number that an adapter gives its first CQ and SRQ.
constexpr uint32_t receive_stride = 64, send_stride = 256, send_start = 64 * receive_stride;
constexpr uint32_t first_cqn = 0x80, first_srqn = 0x40;
// A send that is only its header, in the units of a link.
constexpr uint32_t send_opcode = 0x0a, header_only = 1, announced = 0x80;

uint32_t* send_wqe(ibv_qp* qp, uint32_t slot) {
    return words_behind(qp) + (send_start + slot * send_stride) / 4;
}

class infinihost_rules : public either_infinihost {};
INSTANTIATE_TEST_SUITE_P(, infinihost_rules, infinihost_models, model_name);

TEST_P(infinihost_rules, a_doorbell_must_be_one_store_of_64_bits_for_a_ready_qp) {
    const pair qps = connected();
    ring(a, send_doorbell, 0, 0x7777 << 8 | header_only);
    EXPECT_EQ(broken_rule(), "foreign-doorbell");
    ring(a, send_doorbell, 0, create_qp(a, IBV_QPT_RC)->qp_num << 8 | header_only);
    EXPECT_EQ(broken_rule(), "early-doorbell");
    *static_cast<volatile uint32_t*>(words_behind(a.ctx) + 0x14 / 4) =
        htobe32(qps.near->qp_num << 8);
    EXPECT_EQ(broken_rule(), "bad-register"); // that is a ConnectX's doorbell
}

TEST_P(infinihost_rules, a_data_segment_must_not_be_empty) {
    const pair qps = connected();
    send(a.sge(0, 0)).post(qps.near); // libmthca passes it on
    EXPECT_EQ(broken_rule(), "zero-length-segment");
}

TEST_P(infinihost_rules, a_wqe_must_not_change_while_the_adapter_owns_it) {
    const pair qps = connected();
    write(a.sge(0, 8)).at(b).post(qps.near);
    send_wqe(qps.near, 0)[5] ^= htobe32(8);
    EXPECT_EQ(broken_rule(), "wqe-changed");
}

TEST_P(infinihost_rules, a_receive_wqe_must_link_to_the_next_slot) {
    const pair qps = connected();
    receive(qps.far, {b.sge(0, 8)});
    words_behind(qps.far)[0] = htobe32(2 * receive_stride);
    send(a.sge(0, 8)).post(qps.near);
    EXPECT_EQ(broken_rule(), "wqe-link");
}

TEST_P(infinihost_rules, an_srq_list_must_not_loop) {
    open_both();
    ibv_srq* srq = create_srq(b);
    const pair qps = connected({}, {}, IBV_QPT_RC, srq);
    words_behind(srq)[0] = htobe32(1); // offset 0, which is its own
    receive(srq, b.sge(0, 8));
    send(a.sge(0, 8)).post(qps.near);
    EXPECT_EQ(broken_rule(), "srq-list");
}

TEST_P(infinihost_rules, a_cq_must_not_get_more_than_its_reported_size) {
    a = open(0, 0, 3);
    const pair qps = connected();
    for (const char* rule : {"", "", "", "cq-overrun"}) {
        write(a.sge(0, 8)).at(b).post(qps.near);
        EXPECT_EQ(broken_rule(), rule);
    }
}

TEST_P(infinihost_rules, a_cqe_must_be_handed_back) {
    a = open(0, 0, 1);
    const pair qps = connected();
    for (int lap = 0; lap < 2; ++lap) {
        write(a.sge(0, 8)).at(b).post(qps.near);
        a.only_completion();
    }
    words_behind(a.cq)[7] = 0; // as if software had kept the first entry
    write(a.sge(0, 8)).at(b).post(qps.near);
    EXPECT_EQ(broken_rule(), "cqe-owner");
}

TEST_P(infinihost_rules, an_address_vector_without_a_grh_must_end_in_2) {
    open_both();
    ibv_ah* ah = address(a, path_to(b));
    words_behind(ah)[7] = 0;
    send(a.sge(0, 8)).to(ah, datagram_qp(b)->qp_num).post(datagram_qp(a));
    EXPECT_EQ(broken_rule(), "address-vector");
}

TEST_F(tavor, an_address_handle_must_outlive_its_sends) {
    open_both();
    ibv_ah* ah = address(a, path_to(b));
    send(a.sge(0, 8)).to(ah, datagram_qp(b)->qp_num).post(datagram_qp(a));
    destroy(ah);
    EXPECT_EQ(broken_rule(), "wqe-changed");
}

TEST_F(arbel, a_send_has_its_own_copy_of_the_address) {
    open_both();
    ibv_ah* ah = address(a, path_to(b));
    send(a.sge(0, 8)).to(ah, datagram_qp(b)->qp_num).post(datagram_qp(a));
    destroy(ah);
    EXPECT_EQ(a.results(), statuses{IBV_WC_SUCCESS});
}

TEST_F(tavor, a_send_doorbell_must_name_the_next_slot_and_a_size_that_fits) {
    const pair qps = connected();
    ring(a, send_doorbell, (send_start + send_stride) | send_opcode,
         qps.near->qp_num << 8 | header_only);
    EXPECT_EQ(broken_rule(), "wqe-link");
    ring(a, send_doorbell, send_start | send_opcode,
         qps.near->qp_num << 8 | (send_stride / 16 + 1));
    EXPECT_EQ(broken_rule(), "wqe-link");
}

TEST_F(tavor, a_wqe_must_be_linked_to_one_that_is_still_running) {
    const pair qps = connected();
    request(IBV_WR_SEND).post(qps.near);
    ring(a, send_doorbell, (send_start + send_stride) | send_opcode,
         qps.near->qp_num << 8 | header_only);
    EXPECT_EQ(broken_rule(), "wqe-link");
}

TEST_F(tavor, a_send_ring_must_not_get_more_than_it_holds) {
    const pair qps = connected();
    for (uint32_t slot = 0; slot < 40; ++slot) {
        request(IBV_WR_SEND).post(qps.near);
    }
    EXPECT_EQ(broken_rule(), "");
    send_wqe(qps.near, 39)[0] = htobe32(send_start | send_opcode);
    send_wqe(qps.near, 39)[1] = htobe32(announced | header_only);
    ring(a, send_doorbell, send_start | send_opcode, qps.near->qp_num << 8 | header_only);
    EXPECT_EQ(broken_rule(), "sq-overflow");
}

TEST_F(tavor, one_doorbell_must_not_announce_more_than_256_receives) {
    open_both();
    ibv_qp_init_attr_ex shape = qp_shape(b, IBV_QPT_RC);
    shape.cap.max_recv_wr = 600;
    ibv_qp* qp = own(ibv_create_qp_ex(b.ctx, &shape), ibv_destroy_qp);
    initialise(qp);
    create_srq(b, 600);
    for (const auto& [number, size] : {std::pair(qp->qp_num, header_only), {first_srqn, 0}}) {
        ring(b, receive_doorbell, size, number << 8 | (300 & 0xff)); // the card hears 44
        EXPECT_EQ(broken_rule(), "");
        ring(b, receive_doorbell, 300 * receive_stride | size, number << 8 | 1);
        EXPECT_EQ(broken_rule(), "receive-doorbell");
    }
}

TEST_F(tavor, a_receive_doorbell_must_fit_a_ring_that_is_ready_for_it) {
    const pair qps = connected();
    ring(b, receive_doorbell, header_only, qps.far->qp_num << 8 | 65);
    EXPECT_EQ(broken_rule(), "rq-overflow");
    receive(create_qp(b, IBV_QPT_RC), {});
    EXPECT_EQ(broken_rule(), "early-doorbell");
    ring(b, receive_doorbell, 0, first_srqn << 8 | 1);
    EXPECT_EQ(broken_rule(), "foreign-doorbell");
}

TEST_F(tavor, a_receive_that_no_doorbell_announced_is_not_used) {
    const pair qps = connected({.rnr_retries = 0});
    words_behind(qps.far)[63 * receive_stride / 4 + 1] = htobe32(announced | header_only);
    request(IBV_WR_SEND).post(qps.near);
    EXPECT_EQ(a.results(), statuses{IBV_WC_RNR_RETRY_EXC_ERR});
}

TEST_F(tavor, a_cq_doorbell_must_not_free_what_was_never_written) {
    open_both();
    ring(a, cq_doorbell, 1 << 24 | first_cqn, 0);
    EXPECT_EQ(broken_rule(), "cq-doorbell");
}

TEST_F(arbel, a_send_doorbell_must_agree_with_the_adapter_and_with_the_record) {
    const pair qps = connected();
    ring(a, send_doorbell, 1 << 24 | 5 << 8 | send_opcode, qps.near->qp_num << 8 | header_only);
    EXPECT_EQ(broken_rule(), "send-counter");
    ring(a, send_doorbell, 1 << 24 | send_opcode, qps.near->qp_num << 8 | header_only);
    EXPECT_EQ(broken_rule(), "send-counter");
}

TEST_F(arbel, a_cq_is_armed_by_its_record_too_and_receives_have_no_doorbell) {
    const pair qps = connected();
    ring(a, cq_doorbell, 1 << 28 | 2 << 24 | first_cqn, 0);
    EXPECT_EQ(broken_rule(), "arm-record");
    ring(a, receive_doorbell, header_only, qps.near->qp_num << 8 | 1);
    EXPECT_EQ(broken_rule(), "bad-register");
}

// This waits in real time, so it runs on an adapter that is not held.
class trapped_infinihost : public either_infinihost {};
INSTANTIATE_TEST_SUITE_P(, trapped_infinihost, infinihost_models, model_name);

TEST_P(trapped_infinihost, a_posted_wqe_must_be_rung) {
    const pair qps = connected();
    write(a.sge(0, 8)).at(b).post(qps.near);
    const growth violations("violations");
    alignas(uint64_t) uint32_t elsewhere[16];
    uint32_t* doorbell_page = std::exchange(words_behind(a.ctx), elsewhere);
    write(a.sge(0, 8)).at(b).post(qps.near);
    words_behind(a.ctx) = doorbell_page;
    for (int waited = 0; waited < 3000 && violations() == 0; ++waited) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    EXPECT_EQ(broken_rule(), "never-rung");
}

} // namespace
} // namespace rig
