// SPDX-License-Identifier: BSD-3-Clause
// Sends and receives the channel's packets through libibverbs.
#include "tests/fuzz/rogue.h"

#include "sim/mlx4sim.h"

namespace uct_test::fuzz {
namespace {

using mlx4::be16;
using mlx4::be32;
using mlx4::be64;

constexpr uint32_t data_qkey = 0x1ee7da7a;
constexpr uint32_t control_qkey = 0x1ee7c0de;

ibv_pd* shared_pd() {
    static ibv_pd* const pd = [] {
        const owned<ibv_device**, ibv_free_device_list> devices(ibv_get_device_list(nullptr));
        return ibv_alloc_pd(ibv_open_device(*devices));
    }();
    return pd;
}

} // namespace

rogue::rogue(victim& other, const mlx4::channel_address& channel)
    : victim_(other), channel_(channel), address_(channel),
      qkey_((other.attr.cap.flags & UCT_IFACE_FLAG_PUT_SHORT) != 0 ? control_qkey : data_qkey),
      buffers_((receive_slots + 1) * slot_size),
      mr_(ibv_reg_mr(shared_pd(), buffers_.data(), buffers_.size(),
                     unsigned{IBV_ACCESS_LOCAL_WRITE})),
      cq_(ibv_create_cq(shared_pd()->context, 2 * receive_slots, nullptr, nullptr, 0)) {
    start_qp();
    ibv_ah_attr path{};
    path.dlid = channel.port.lid.host();
    path.port_num = 1;
    ah_.reset(ibv_create_ah(shared_pd(), &path));
    address_.id = be64(1);
    address_.qpn = be32(qp_->qp_num);
    send(to_bytes(introduction(mlx4::packet_kind::hello)));
    listen(1);
    require(token_.version != 0, "a proper hello was not welcomed");
}

void rogue::start_qp() {
    ibv_qp_init_attr init{};
    init.send_cq = init.recv_cq = cq_.get();
    init.cap = {receive_slots, receive_slots, 1, 1, 0};
    init.qp_type = IBV_QPT_UD;
    init.sq_sig_all = 1;
    qp_.reset(ibv_create_qp(shared_pd(), &init));
    ibv_qp_attr attr{};
    attr.port_num = 1;
    attr.qkey = qkey_;
    const std::array<std::pair<ibv_qp_state, int>, 3> steps{
        {{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
         {IBV_QPS_RTR, 0},
         {IBV_QPS_RTS, IBV_QP_SQ_PSN}}};
    for (const auto& [state, mask] : steps) {
        attr.qp_state = state;
        require(ibv_modify_qp(qp_.get(), &attr, IBV_QP_STATE | mask) == 0, "cannot start a QP");
    }
    for (size_t index = 0; index < receive_slots; ++index) {
        post_receive(index);
    }
}

void rogue::post_receive(size_t index) {
    ibv_sge piece{reinterpret_cast<uintptr_t>(slot(index)), slot_size, mr_->lkey};
    ibv_recv_wr request{index, nullptr, &piece, 1};
    ibv_recv_wr* bad = nullptr;
    require(ibv_post_recv(qp_.get(), &request, &bad) == 0, "cannot post a receive");
}

mlx4::packet_header rogue::header(uint8_t kind) const {
    mlx4::packet_header made{token_, be32(next_sequence_), be32(expected_)};
    made.to.version = mlx4::wire_version;
    made.to.kind = kind;
    return made;
}

mlx4::introduced_packet rogue::introduction(uint8_t kind) const {
    return {header(kind),
            {address_, channel_.id, {mlx4::wire_version, 0, be16(1), be32(0)}, be32(1), be32(0)}};
}

void rogue::send(const bytes& packet) {
    const auto length = static_cast<uint32_t>(
        packet.copy(reinterpret_cast<char*>(slot(receive_slots)), slot_size - sizeof(ibv_grh)));
    ibv_sge piece{reinterpret_cast<uintptr_t>(slot(receive_slots)), length, mr_->lkey};
    ibv_send_wr request{};
    request.sg_list = &piece;
    request.num_sge = length > 0 ? 1 : 0;
    request.opcode = IBV_WR_SEND;
    request.send_flags = IBV_SEND_SOLICITED;
    request.wr.ud = {ah_.get(), channel_.qpn.host(), qkey_};
    ibv_send_wr* bad = nullptr;
    require(ibv_post_send(qp_.get(), &request, &bad) == 0, "cannot post a send");
    mlx4sim_step();
    victim_.run_async_handlers();
    listen();
}

void rogue::send_in_order(uint8_t kind, const bytes& payload) {
    const bytes packet = to_bytes(header(kind)) + payload;
    ++next_sequence_;
    send(packet);
}

void rogue::listen(unsigned milliseconds) {
    victim_.run(milliseconds);
    for (ibv_wc done{}; ibv_poll_cq(cq_.get(), 1, &done) == 1;) {
        if (done.status == IBV_WC_SUCCESS && done.opcode == IBV_WC_RECV) {
            on_packet({reinterpret_cast<char*>(slot(done.wr_id)) + sizeof(ibv_grh),
                       done.byte_len - sizeof(ibv_grh)});
            post_receive(done.wr_id);
        }
    }
}

void rogue::on_packet(const bytes& packet) {
    const auto whole = from_bytes<mlx4::introduced_packet>(packet);
    const uint8_t kind = whole.header.to.kind & ~mlx4::packet_kind::wants_ack;
    if (kind == mlx4::packet_kind::welcome) {
        token_ = whole.body.sender_token;
        expected_ = whole.header.sequence.host();
    } else if (kind <= mlx4::packet_kind::ping && packet.size() >= sizeof whole.header) {
        expected_ = whole.header.sequence.host() + 1;
        heard[kind] = packet.substr(sizeof whole.header);
    }
}

} // namespace uct_test::fuzz
