// SPDX-License-Identifier: BSD-3-Clause
// XRC domains, shared target QPs and delivery by SRQ number.
#include "tests/sim/rig.h"

#include <cstdio>
#include <fcntl.h>

namespace rig {
namespace {

class xrc : public test {
protected:
    static ibv_xrcd* try_domain(const host& on, int fd, int flags) {
        ibv_xrcd_init_attr attr{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags};
        return ibv_open_xrcd(on.ctx, &attr);
    }
    ibv_xrcd* domain(const host& on, int fd) {
        return own(try_domain(on, fd, O_CREAT), ibv_close_xrcd);
    }
    int new_file() { return fileno(own(tmpfile(), fclose)); }

    std::pair<ibv_srq*, uint32_t> xrc_srq(const host& on, ibv_xrcd* in) {
        ibv_srq_init_attr_ex shape{};
        shape.attr = {7, 1, 0};
        shape.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                          IBV_SRQ_INIT_ATTR_CQ;
        shape.srq_type = IBV_SRQT_XRC;
        shape.pd = on.pd;
        shape.xrcd = in;
        shape.cq = on.cq;
        ibv_srq* srq = own(ibv_create_srq_ex(on.ctx, &shape), ibv_destroy_srq);
        uint32_t number = 0;
        EXPECT_EQ(ibv_get_srq_num(srq, &number), 0);
        return {srq, number};
    }

    pair connected_through(ibv_xrcd* in) {
        ibv_qp_init_attr_ex shape{};
        shape.qp_type = IBV_QPT_XRC_RECV;
        shape.comp_mask = IBV_QP_INIT_ATTR_XRCD;
        shape.xrcd = in;
        const pair made{create_qp(a, IBV_QPT_XRC_SEND),
                        own(ibv_create_qp_ex(b.ctx, &shape), ibv_destroy_qp)};
        connect(made.near, path_to(b), made.far->qp_num);
        connect(made.far, path_to(a), made.near->qp_num);
        return made;
    }

    static ibv_qp* try_open_qp(const host& on, ibv_xrcd* in, uint32_t qpn) {
        ibv_qp_open_attr attr{IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
                              qpn, in, nullptr, IBV_QPT_XRC_RECV};
        return ibv_open_qp(on.ctx, &attr);
    }
};

TEST_F(xrc, one_target_delivers_to_every_srq_of_its_domain) {
    open_both();
    const host neighbour = open(1);
    const int file = new_file();
    ibv_xrcd* own_domain = domain(b, file);
    const auto [own_srq, own_number] = xrc_srq(b, own_domain);
    const auto [other_srq, other_number] = xrc_srq(neighbour, domain(neighbour, file));
    const pair qps = connected_through(own_domain);
    const growth wqes("xrc_wqes", 0);
    receive(own_srq, b.sge(0, 8), 1);
    receive(other_srq, neighbour.sge(0, 8), 2);
    send(a.put(0, "two")).srq(other_number).post(qps.near);
    send(a.put(8, "one")).srq(own_number).post(qps.near);
    EXPECT_EQ(b.only_completion().qp_num, qps.far->qp_num);
    EXPECT_EQ(neighbour.only_completion().wr_id, 2U);
    EXPECT_EQ(b.bytes(0, 3) + neighbour.bytes(0, 3), "onetwo");
    EXPECT_EQ(qps.far->qp_num >> 23, 1U);
    EXPECT_EQ(wqes(), 2);
}

TEST_F(xrc, an_rkey_is_checked_against_the_pd_of_the_named_srq) {
    open_both();
    const host neighbour = open(1);
    const int file = new_file();
    const uint32_t number = xrc_srq(neighbour, domain(neighbour, file)).second;
    const pair qps = connected_through(domain(b, file));
    fetch_add(a.sge(0, 8)).at(neighbour).operands(3).srq(number).post(qps.near);
    write(a.sge(0, 8)).at(b).srq(number).post(qps.near);
    EXPECT_EQ(a.results(), (statuses{IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR}));
    EXPECT_EQ(neighbour.word(), 3U);
}

TEST_F(xrc, an_srq_of_another_domain_breaks_the_connection_and_only_its_creator_is_told) {
    open_both();
    const host neighbour = open(1);
    const int file = new_file();
    const uint32_t number = xrc_srq(b, domain(b, -1)).second;
    const pair qps = connected_through(domain(b, file));
    ibv_qp* shared =
        own(try_open_qp(neighbour, domain(neighbour, file), qps.far->qp_num), ibv_destroy_qp);
    write(a.sge(0, 8)).at(b).srq(number).post(qps.near);
    EXPECT_EQ(a.results(), statuses{IBV_WC_REM_INV_REQ_ERR});
    EXPECT_EQ(b.async_events().at(0), IBV_EVENT_QP_REQ_ERR);
    EXPECT_EQ(neighbour.async_events(), events{});
    EXPECT_EQ(state_of(shared), IBV_QPS_ERR);
}

TEST_F(xrc, a_target_lives_until_its_last_handle_goes) {
    const growth targets("qps", 1);
    open_both();
    const host neighbour = open(1);
    const int file = new_file();
    ibv_xrcd* same_domain = domain(neighbour, file);
    const uint32_t number = xrc_srq(neighbour, same_domain).second;
    const pair qps = connected_through(domain(b, file));
    const uint32_t qpn = qps.far->qp_num;
    EXPECT_EQ(try_open_qp(neighbour, domain(neighbour, -1), qpn), nullptr);
    ibv_qp* shared = own(try_open_qp(neighbour, same_domain, qpn), ibv_destroy_qp);
    EXPECT_EQ(targets(), 1);
    destroy(qps.far);
    write(a.sge(0, 8)).at(neighbour).srq(number).post(qps.near);
    a.only_completion();
    destroy(shared);
    EXPECT_EQ(targets(), 0);
    EXPECT_EQ(try_open_qp(neighbour, same_domain, qpn), nullptr);
}

TEST_F(xrc, a_domain_is_keyed_by_inode_and_adapter) {
    open_both();
    const int file = new_file();
    EXPECT_EQ(try_domain(a, file, 0) == nullptr ? errno : 0, EAGAIN);
    ibv_xrcd* first = domain(a, file);
    EXPECT_EQ(try_domain(a, file, O_CREAT | O_EXCL) == nullptr ? errno : 0, EINVAL);
    EXPECT_EQ(try_domain(b, file, 0) == nullptr ? errno : 0, EAGAIN);
    xrc_srq(a, first);
    EXPECT_EQ(ibv_close_xrcd(first), EBUSY);
}

TEST_F(xrc, srq_numbers_are_reused) {
    a = open(0);
    ibv_xrcd* in = domain(a, -1);
    const auto [first, number] = xrc_srq(a, in);
    xrc_srq(a, in);
    destroy(first);
    EXPECT_EQ(xrc_srq(a, in).second, number);
}

TEST_F(xrc, can_be_switched_off_or_limited) {
    set("node0.xrc=off");
    set("max_xrcds=1");
    open_both();
    ibv_device_attr attr{};
    ibv_query_device(a.ctx, &attr);
    EXPECT_EQ(attr.device_cap_flags & IBV_DEVICE_XRC, 0U);
    EXPECT_EQ(try_domain(a, -1, O_CREAT) == nullptr ? errno : 0, EOPNOTSUPP);
    const int file = new_file();
    domain(b, file);
    domain(b, file);
    EXPECT_EQ(try_domain(b, -1, O_CREAT) == nullptr ? errno : 0, ENOMEM);
}

} // namespace
} // namespace rig
