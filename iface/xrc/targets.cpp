// SPDX-License-Identifier: BSD-3-Clause
// Creates, reopens and drains target QPs.
#include "iface/xrc/targets.h"

#include "engine/error.h"

namespace mlx4 {
namespace {

bool is_connected_to(ibv_qp* target, const control::open& request) {
    ibv_qp_attr attr{};
    ibv_qp_init_attr init{};
    if (int err = ibv_query_qp(target, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_DEST_QPN, &init)) {
        fail_to("query an XRC target QP", err);
    }
    return attr.dest_qp_num == request.initiator_qpn.host() &&
           (request.port.has(port_address::ethernet)
                ? std::ranges::equal(attr.ah_attr.grh.dgid.raw, request.port.gid)
                : attr.ah_attr.dlid == request.port.lid.host());
}

} // namespace

xrc_targets::handle xrc_targets::open(lock_proof, const control::open& request) {
    ibv_xrcd* xrcd = domain_.open(iface_.adapter());
    handle made(1);
    engine::qp_ptr& target = made.front().qp;
    if (request.target_qpn.host() != 0) {
        // The number may have passed to another connection's QP.
        target = engine::open_xrc_target(xrcd, request.target_qpn.host());
        return target && is_connected_to(target.get(), request) ? std::move(made) : handle();
    }
    engine::connection to = iface_.connection_to(request.port, iface_.terms(), 0);
    to.remote_qpn = request.initiator_qpn.host() & engine::number_mask;
    to.receive_psn = request.psn.host() & engine::number_mask;
    to.reads_served = iface_.adapter().limits().max_qp_rd_atom;
    target = iface_.adapter().create_xrc_target(xrcd);
    iface_.counters().qps_created.add();
    const port& local = iface_.local_port();
    engine::bind_to_port(target.get(), local.number(), local.pkey_index());
    engine::connect(target.get(), to);
    return made;
}

void xrc_targets::drain(lock_proof, handle target) noexcept {
    for (const held_qp& each : target) {
        ucs_debug("%s: draining target QP 0x%x", iface_.name(), each.qp->qp_num);
        if (int err = engine::force_state(each.qp.get(), IBV_QPS_ERR)) {
            ucs_diag("%s: cannot stop QP 0x%x: %s", iface_.name(), each.qp->qp_num,
                     std::strerror(err));
        }
    }
    draining_.splice(draining_.end(), target);
}

void xrc_targets::tick(lock_proof) noexcept {
    draining_.remove_if([](held_qp& each) { return --each.ticks_left == 0; });
}

} // namespace mlx4
