// SPDX-License-Identifier: BSD-3-Clause
// How RC fails. The clock is the test's.
#include "tests/sim/rig.h"

#include <set>

namespace rig {
namespace {

constexpr uint64_t ack_timeout = 4096 << link{}.timeout;

class protocol : public test {
protected:
    ibv_wc_status outcome(request asked, const pair& qps) {
        asked.post(qps.near);
        pass_time(4 * ack_timeout);
        return a.results().at(0);
    }
    ibv_wc_status outcome_of_write(const pair& qps, uint32_t length = 8) {
        return outcome(write(a.sge(0, length)).at(b), qps);
    }
};

TEST_F(protocol, a_send_waits_for_a_receive_as_long_as_the_responder_asks) {
    const pair qps = connected();
    const growth naks("rnr_naks");
    send(a.sge(0, 8)).post(qps.near);
    settle();
    receive(qps.far, {b.sge(0, 8)});
    pass_time(1279 * microsecond);
    EXPECT_EQ(b.results(), statuses{});
    pass_time(microsecond);
    EXPECT_EQ(b.results(), statuses{IBV_WC_SUCCESS});
    EXPECT_EQ(naks(), 1);
}

TEST_F(protocol, rnr_retries_run_out_unless_they_are_seven) {
    const pair limited = connected({.rnr_retries = 2});
    const growth naks("rnr_naks");
    EXPECT_EQ(outcome(send(a.sge(0, 8)), limited), IBV_WC_RNR_RETRY_EXC_ERR);
    EXPECT_EQ(naks(), 3);
    send(a.sge(0, 8)).post(connected().near);
    pass_time(50 * millisecond);
    EXPECT_EQ(a.results(), statuses{});
}

TEST_F(protocol, a_vanished_peer_costs_every_time_out_and_then_everything_is_flushed) {
    const pair qps = connected();
    destroy(qps.far);
    receive(qps.near, {a.sge(0, 8)});
    write(a.sge(0, 8)).at(b).flags(0).post(qps.near);
    write(a.sge(0, 8)).at(b).flags(0).post(qps.near);
    pass_time(3 * ack_timeout - millisecond);
    EXPECT_EQ(a.results(), statuses{});
    pass_time(2 * millisecond);
    EXPECT_EQ(a.results(),
              (statuses{IBV_WC_RETRY_EXC_ERR, IBV_WC_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR}));
    EXPECT_EQ(state_of(qps.near), IBV_QPS_ERR);

    receive(qps.near, {a.sge(0, 8)});
    write(a.sge(0, 8)).at(b).flags(0).post(qps.near);
    EXPECT_EQ(a.results(), statuses(2, IBV_WC_WR_FLUSH_ERR));
}

TEST_F(protocol, a_time_out_of_zero_waits_for_ever) {
    const pair qps = connected({.timeout = 0});
    destroy(qps.far);
    write(a.sge(0, 8)).at(b).post(qps.near);
    for (int hour = 0; hour < 10; ++hour) {
        EXPECT_EQ(a.results(), statuses{});
        mlx4sim_advance(3'600'000 * millisecond);
    }
}

TEST_F(protocol, a_peer_that_is_ready_late_gets_the_resent_request) {
    open_both();
    const pair qps{create_qp(a, IBV_QPT_RC), create_qp(b, IBV_QPT_RC)};
    connect(qps.near, path_to(b), qps.far->qp_num);
    write(a.sge(0, 8)).at(b).post(qps.near);
    settle();
    connect(qps.far, path_to(a), qps.near->qp_num);
    EXPECT_EQ(a.results(), statuses{});
    pass_time(ack_timeout);
    EXPECT_EQ(a.results(), statuses{IBV_WC_SUCCESS});
}

TEST_F(protocol, a_wrong_psn_is_never_acknowledged) {
    EXPECT_EQ(outcome_of_write(connected({.send_psn = 5})), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(protocol, a_request_from_a_stale_qp_runs_once_but_gets_no_answer) {
    const pair qps = connected();
    ibv_qp* stale = create_qp(a, IBV_QPT_RC);
    connect(stale, path_to(b), qps.far->qp_num);
    EXPECT_EQ(outcome(fetch_add(a.sge(0, 8)).at(b).operands(1), {stale, qps.far}),
              IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(b.word(), 1U);
}

TEST_F(protocol, different_mtus_show_once_a_message_needs_two_packets) {
    const pair qps = connected({.mtu = IBV_MTU_2048});
    EXPECT_EQ(outcome_of_write(qps, 1024), IBV_WC_SUCCESS);
    EXPECT_EQ(outcome_of_write(qps, 1025), IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(outcome(read(a.sge(0, 4096)).at(b), connected({.mtu = IBV_MTU_2048})),
              IBV_WC_BAD_RESP_ERR);
}

TEST_F(protocol, pkeys_match_by_value_and_two_limited_members_do_not) {
    set("node0.pkeys=0x8001,0x0001,0x8002,0x0000");
    set("node1.pkeys=0x0000,0x0001");
    EXPECT_EQ(outcome_of_write(connected({.pkey_index = 0}, {.pkey_index = 1})), IBV_WC_SUCCESS);
    EXPECT_EQ(b.port().bad_pkey_cntr, 0U);
    EXPECT_EQ(outcome_of_write(connected({.pkey_index = 1}, {.pkey_index = 1})),
              IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(outcome_of_write(connected({.pkey_index = 2}, {.pkey_index = 1})),
              IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(outcome_of_write(connected({.pkey_index = 3}, {.pkey_index = 0})),
              IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(b.port().bad_pkey_cntr, 9U);
}

TEST_F(protocol, a_bad_key_range_right_or_pd_is_a_remote_access_error) {
    open_both();
    const ibv_mr* read_only =
        own(ibv_reg_mr(b.pd, b.memory, 64, IBV_ACCESS_REMOTE_READ), ibv_dereg_mr);
    ibv_pd* other_pd = own(ibv_alloc_pd(b.ctx), ibv_dealloc_pd);
    const ibv_mr* foreign = own(ibv_reg_mr(other_pd, b.memory, 64, all_rights), ibv_dereg_mr);
    const std::pair<uint64_t, uint32_t> targets[] = {{b.address(), b.mr->rkey ^ 1},
                                                     {b.address() - 1, b.mr->rkey},
                                                     {b.address(memory_size - 7), b.mr->rkey},
                                                     {UINT64_MAX - 3, b.mr->rkey},
                                                     {b.address(), read_only->rkey},
                                                     {b.address(), foreign->rkey}};
    for (const auto& [address, rkey] : targets) {
        const pair qps = connected();
        EXPECT_EQ(outcome(write(a.put(0, "12345678")).at(address, rkey), qps),
                  IBV_WC_REM_ACCESS_ERR);
        EXPECT_EQ(b.async_events(), events{IBV_EVENT_QP_ACCESS_ERR});
        EXPECT_EQ(state_of(qps.far), IBV_QPS_ERR);
    }
    EXPECT_EQ(b.word() | b.word(memory_size - 8), 0U);
}

TEST_F(protocol, an_operation_that_the_qp_does_not_allow_is_an_invalid_request) {
    const auto without = [this](int right) {
        return connected({}, {.access = all_rights & ~right});
    };
    EXPECT_EQ(outcome_of_write(without(IBV_ACCESS_REMOTE_WRITE)), IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(b.async_events(), events{IBV_EVENT_QP_REQ_ERR});
    EXPECT_EQ(outcome(read(a.sge(0, 8)).at(b), without(IBV_ACCESS_REMOTE_READ)),
              IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(outcome(fetch_add(a.sge(0, 8)).at(b), without(IBV_ACCESS_REMOTE_ATOMIC)),
              IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(b.word(), 0U);
}

TEST_F(protocol, a_bad_local_key_fails_the_sender_alone) {
    const pair qps = connected();
    EXPECT_EQ(outcome(write({a.address(), 8, 0xbad}).at(b), qps), IBV_WC_LOC_PROT_ERR);
    EXPECT_EQ(state_of(qps.far), IBV_QPS_RTS);
}

TEST_F(protocol, a_misaligned_atomic_is_an_invalid_request) {
    const pair qps = connected();
    EXPECT_EQ(outcome(fetch_add(a.sge(0, 8)).at(b, 4), qps), IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(b.async_events(), events{IBV_EVENT_QP_REQ_ERR});
}

TEST_F(protocol, an_unusable_receive_buffer_fails_both_ends) {
    const pair short_buffer = connected();
    receive(short_buffer.far, {b.sge(0, 7)});
    receive(short_buffer.far, {b.sge(0, 64)});
    EXPECT_EQ(outcome(send(a.sge(0, 8)), short_buffer), IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(b.results(), (statuses{IBV_WC_LOC_LEN_ERR, IBV_WC_WR_FLUSH_ERR}));

    const pair bad_key = connected();
    receive(bad_key.far, {{b.address(), 64, 0xbad}});
    EXPECT_EQ(outcome(send(a.sge(0, 8)), bad_key), IBV_WC_REM_OP_ERR);
    EXPECT_EQ(b.results(), statuses{IBV_WC_LOC_PROT_ERR});
}

TEST_F(protocol, a_qp_that_is_its_own_peer_still_names_the_failed_wqe) {
    b = a = open(0);
    ibv_qp* qp = create_qp(a, IBV_QPT_RC);
    connect(qp, path_to(a), qp->qp_num);
    write(a.sge(0, 8)).at(a, 8).post(qp);
    write(a.sge(0, 8)).at(0, 0xbad).post(qp);
    write(a.sge(0, 8)).at(a, 8).post(qp);
    EXPECT_EQ(a.results(), (statuses{IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR}));
}

TEST_F(protocol, more_reads_than_the_responder_takes_are_an_invalid_request) {
    const auto three_reads = [&](const pair& qps) {
        for (int count = 0; count < 3; ++count) {
            read(a.sge(0, 8)).at(b).post(qps.near);
        }
        return a.results();
    };
    EXPECT_EQ(three_reads(connected({.initiator_depth = 2}, {.responder_depth = 2})),
              statuses(3, IBV_WC_SUCCESS));
    EXPECT_EQ(three_reads(connected({.initiator_depth = 4}, {.responder_depth = 2})),
              (statuses{IBV_WC_SUCCESS, IBV_WC_SUCCESS, IBV_WC_REM_INV_REQ_ERR}));
    EXPECT_EQ(three_reads(connected({}, {.responder_depth = 0})).at(0), IBV_WC_REM_INV_REQ_ERR);
}

TEST_F(protocol, an_srq_is_not_flushed_and_its_qp_announces_its_last_wqe) {
    open_both();
    ibv_srq* srq = create_srq(b);
    receive(srq, b.sge(0, 8));
    ASSERT_EQ(move_to(connected({}, {}, IBV_QPT_RC, srq).far, IBV_QPS_ERR), 0);
    EXPECT_EQ(b.async_events(), events{IBV_EVENT_QP_LAST_WQE_REACHED});
    EXPECT_EQ(b.results(), statuses{});
}

TEST_F(protocol, a_drained_queue_holds_its_wqes_until_it_is_ready_again) {
    const pair qps = connected();
    ibv_qp_attr attr{};
    attr.qp_state = IBV_QPS_SQD;
    attr.en_sqd_async_notify = 1;
    ASSERT_EQ(ibv_modify_qp(qps.near, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
    write(a.sge(0, 8)).at(b).post(qps.near);
    EXPECT_EQ(a.async_events(), events{IBV_EVENT_SQ_DRAINED});
    EXPECT_EQ(a.results(), statuses{});
    ASSERT_EQ(move_to(qps.near, IBV_QPS_RTS), 0);
    EXPECT_EQ(a.results(), statuses{IBV_WC_SUCCESS});
}

TEST_F(protocol, a_reset_qp_starts_its_rings_again) {
    const pair qps = connected();
    for (int round = 0; round < 3; ++round) {
        receive(qps.far, {b.sge(0, 8)});
        send(a.sge(0, 8)).post(qps.near);
        send(a.sge(0, 8)).post(qps.near); // still waiting for a receive at the reset
        a.only_completion();
        b.only_completion();
        ASSERT_EQ(move_to(qps.near, IBV_QPS_RESET) | move_to(qps.far, IBV_QPS_RESET), 0);
        connect(qps.near, path_to(b), qps.far->qp_num);
        connect(qps.far, path_to(a), qps.near->qp_num);
    }
}

TEST_F(protocol, an_rc_completion_does_not_name_its_sender) {
    const pair qps = connected();
    std::set<std::pair<uint32_t, uint16_t>> senders;
    for (int count = 0; count < 4; ++count) {
        receive(qps.far, {b.sge(0, 8)});
        send(a.sge(0, 8)).post(qps.near);
        const ibv_wc wc = b.only_completion();
        senders.emplace(wc.src_qp, wc.slid);
    }
    EXPECT_EQ(senders.size(), 4U);
}

} // namespace
} // namespace rig
