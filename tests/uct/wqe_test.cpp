// SPDX-License-Identifier: BSD-3-Clause
// The WQEs that RC and XRC write, against those that libmlx4 writes for the same requests.
#include "engine/qp.h"
#include "md/remote_key.h"
#include "tests/uct/cluster.h"
#include "tests/uct/qp_watch.h"

#include <cstring>

namespace uct_test {
namespace {

namespace engine = mlx4::engine;

class wqes : public cluster {
protected:
    // Up to here a WQE holds its payload inline on every transport.
    static constexpr size_t longest_inline = 88;

    void SetUp() override {
        cluster::SetUp();
        const settings without_rings{{"RC_MLX4_EAGER_RINGS", "0"}, {"XRC_MLX4_EAGER_RINGS", "0"}};
        target = &add(1, without_rings);
        origin = &add(0, without_rings);
        far = &target->allocate(1 << 16);
        near = &origin->allocate(1 << 16);
        ep = target->connects_to_ep() ? (connect(*target, *origin), origin->last_endpoint())
                                      : connect(*origin, *target);
        qp = qp_watch::newest(is("rc_mlx4") ? IBV_QPT_RC : IBV_QPT_XRC_SEND);
    }

    // The WQE that the operation adds to the ring.
    qp_watch::slot posted_by(const operation& attempt) {
        EXPECT_EQ(flush(ep), UCS_OK);
        settle();
        const std::vector<qp_watch::slot> before = qp_watch::send_queue_of(qp);
        EXPECT_FALSE(UCS_STATUS_IS_ERR(attempt()));
        const std::vector<qp_watch::slot> after = qp_watch::send_queue_of(qp);
        for (size_t i = 0; i < after.size(); ++i) {
            if (after[i].control().owner_opcode != before[i].control().owner_opcode &&
                after[i].control().op() != engine::opcode::nop) {
                return after[i];
            }
        }
        throw std::runtime_error("the operation posted nothing");
    }

    // What libmlx4 writes, on a QP that never runs it.
    qp_watch::slot posted_by_libmlx4(ibv_send_wr& request) const {
        const engine::cq_ptr cq(ibv_create_cq(qp->context, 1, nullptr, nullptr, 0));
        ibv_qp_init_attr_ex shape{};
        shape.send_cq = shape.recv_cq = cq.get();
        shape.cap = {1, is("rc_mlx4") ? 1U : 0U, 16, is("rc_mlx4") ? 1U : 0U, longest_inline};
        shape.qp_type = qp->qp_type;
        shape.comp_mask = IBV_QP_INIT_ATTR_PD;
        shape.pd = qp->pd;
        const engine::qp_ptr twin(ibv_create_qp_ex(qp->context, &shape));
        engine::bind_to_port(twin.get(), 1, 0);
        ibv_send_wr* bad = nullptr;
        EXPECT_EQ(ibv_post_send(twin.get(), &request, &bad), 0);
        return qp_watch::send_queue_of(twin.get())[0];
    }

    // The transport alone chooses when to ask for a CQE, the SRQ and a message's immediate.
    void expect_same(const qp_watch::slot& ours, ibv_send_wr request, std::vector<ibv_sge> data) {
        const engine::ctrl_seg& control = ours.control();
        request.sg_list = data.data();
        request.num_sge = static_cast<int>(data.size());
        request.imm_data = control.immediate.raw();
        request.qp_type.xrc.remote_srqn = control.srqn_flags.host() >> engine::ctrl_seg::srqn_shift;
        if ((control.srqn_flags.host() & engine::ctrl_seg::signal) != 0) {
            request.send_flags |= IBV_SEND_SIGNALED;
        }
        const size_t padding = (request.send_flags & IBV_SEND_INLINE) != 0
                                   ? padding_behind_inline(request.opcode, data[0].length)
                                   : 0;
        const auto fields_read = [&](const qp_watch::slot& wqe) {
            std::vector<uint8_t> read(wqe.begin(), wqe.end());
            read.resize(size_t{wqe.control().units()} * engine::wqe_unit - padding);
            std::fill_n(&read[0], 3, 0); // the owner bit, and the index that BlueFlame needs
            std::fill_n(&read[offsetof(engine::ctrl_seg, qpn_size)], 3, 0);
            if (request.opcode != IBV_WR_SEND_WITH_IMM) {
                std::fill_n(&read[offsetof(engine::ctrl_seg, immediate)], 4, 0);
            }
            return read;
        };
        EXPECT_EQ(fields_read(ours), fields_read(posted_by_libmlx4(request)));
    }

    static size_t padding_behind_inline(ibv_wr_opcode op, size_t length) {
        const unsigned offset = op == IBV_WR_RDMA_WRITE ? 32 : 16;
        const size_t headers = length > engine::inline_capacity(offset, engine::wqe_chunk) ? 2 : 1;
        return -(length + headers * engine::inline_header) % engine::wqe_unit;
    }

    ibv_send_wr remote(ibv_wr_opcode op, unsigned flags = 0) const {
        ibv_send_wr request{};
        request.opcode = op;
        request.send_flags = flags;
        request.wr.rdma = {far->address(), key_of(*far)};
        return request;
    }

    // The same number serves as the local and the remote key.
    static uint32_t key_of(const memory& region) { return mlx4::key_of(region.key()).host(); }

    static ibv_sge in_place(const bytes& content) {
        return {reinterpret_cast<uintptr_t>(content.data()), static_cast<uint32_t>(content.size()),
                0};
    }

    // The transport's own buffer, which the WQE's last segment names.
    static ibv_sge buffer_of(const qp_watch::slot& wqe, uint32_t length) {
        engine::data_seg last{};
        std::memcpy(&last, &wqe[size_t{wqe.control().units() - 1} * engine::wqe_unit], sizeof last);
        return {last.address.host(), length, last.lkey.host()};
    }

    rank* origin = nullptr;
    rank* target = nullptr;
    memory* near = nullptr;
    memory* far = nullptr;
    uct_ep_h ep = nullptr;
    ibv_qp* qp = nullptr;
};
MLX4_ON_RC_AND_XRC(wqes);

TEST_P(wqes, of_inline_messages_and_puts_are_libmlx4s) {
    for (size_t length = 1; length <= longest_inline && !HasFailure(); ++length) {
        SCOPED_TRACE(length);
        const bytes content = pattern(length, length);
        const ibv_send_wr message = remote(IBV_WR_SEND_WITH_IMM, IBV_SEND_INLINE);
        expect_same(posted_by([&] { return send_packed(ep, content); }), message,
                    {in_place(content)});
        if (length >= sizeof(uint64_t)) {
            expect_same(posted_by([&] { return send_short(ep, content); }), message,
                        {in_place(content)});
        }
        expect_same(posted_by([&] {
                        return uct_ep_put_short(ep, content.data(), length, far->address(),
                                                far->key());
                    }),
                    remote(IBV_WR_RDMA_WRITE, IBV_SEND_INLINE), {in_place(content)});
    }
}

TEST_P(wqes, of_probes_leave_the_immediate_empty_since_a_plain_write_has_none) {
    target->doing = rank::activity::stopped;
    while (send_short(ep, pattern(1)) == UCS_OK) { // until it has no credit
        settle();
    }
    const auto probes = [&] {
        std::vector<uint32_t> immediates;
        for (const qp_watch::slot& wqe : qp_watch::send_queue_of(qp)) {
            if (wqe.control().op() == engine::opcode::write) {
                immediates.push_back(wqe.control().immediate.host());
            }
        }
        return immediates;
    };
    ASSERT_TRUE(run_until([&] { return !probes().empty(); }));
    EXPECT_THAT(probes(), testing::Each(0U));
}

TEST_P(wqes, of_zero_copy_puts_and_gets_are_libmlx4s) {
    std::vector<uct_iov_t> pieces;
    std::vector<ibv_sge> gathered;
    while (pieces.size() < origin->attr.cap.put.max_iov) {
        const auto length = static_cast<uint32_t>(300 + pieces.size());
        gathered.push_back({near->address(1000 * pieces.size()), length, key_of(*near)});
        pieces.push_back(near->piece(1000 * pieces.size(), length));
        for (const auto transfer : {uct_ep_put_zcopy, uct_ep_get_zcopy}) {
            expect_same(posted_by([&] {
                            return transfer(ep, pieces.data(), pieces.size(), far->address(),
                                            far->key(), nullptr);
                        }),
                        remote(transfer == uct_ep_put_zcopy ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ),
                        gathered);
        }
    }
}

TEST_P(wqes, of_copied_puts_and_gets_are_libmlx4s) {
    constexpr uint32_t length = 2000;
    const auto pack = [](void*, void*) -> size_t { return length; };
    const qp_watch::slot put = posted_by([&] {
        return uct_ep_put_bcopy(ep, pack, nullptr, far->address(), far->key()) == length
                   ? UCS_OK
                   : UCS_ERR_IO_ERROR;
    });
    expect_same(put, remote(IBV_WR_RDMA_WRITE), {buffer_of(put, length)});
    const auto unpack = [](void*, const void*, size_t) {};
    const qp_watch::slot get = posted_by([&] {
        return uct_ep_get_bcopy(ep, unpack, nullptr, length, far->address(), far->key(), nullptr);
    });
    expect_same(get, remote(IBV_WR_RDMA_READ), {buffer_of(get, length)});
    EXPECT_EQ(flush(ep), UCS_OK);
}

TEST_P(wqes, of_additions_and_compare_swaps_are_libmlx4s) {
    constexpr uint64_t value = 0x0102030405060708;
    constexpr uint64_t compare = 0x1112131415161718;
    for (const uct_atomic_op_t op : {UCT_ATOMIC_OP_ADD, UCT_ATOMIC_OP_CSWAP}) {
        uint64_t result = 0;
        completion done;
        const qp_watch::slot ours = posted_by([&] {
            return send_atomic(ep, op, value, compare, far->address(), far->key(), &result, &done);
        });
        const bool adds = op == UCT_ATOMIC_OP_ADD;
        ibv_send_wr request =
            remote(adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP);
        request.wr.atomic = {far->address(), adds ? value : compare, value, key_of(*far)};
        expect_same(ours, request, {buffer_of(ours, sizeof result)});
        EXPECT_EQ(flush(ep), UCS_OK);
    }
}

} // namespace
} // namespace uct_test
