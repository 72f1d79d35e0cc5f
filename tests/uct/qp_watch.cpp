// SPDX-License-Identifier: BSD-3-Clause
// Stand-ins for ibv_modify_qp() and ibv_destroy_qp(), which take note and pass the call on.
#include "tests/uct/qp_watch.h"

#include "engine/qp.h"

#include <algorithm>
#include <mutex>
#include <utility>

namespace uct_test::qp_watch {
namespace {

std::mutex notes_lock;
std::vector<ibv_qp*> ready;
std::vector<ibv_qp_state> ends_of_targets;

} // namespace

ibv_qp* newest(ibv_qp_type type) {
    const std::lock_guard guard(notes_lock);
    const auto found = std::find_if(ready.rbegin(), ready.rend(),
                                    [&](const ibv_qp* qp) { return qp->qp_type == type; });
    return found != ready.rend() ? *found : nullptr;
}

std::vector<ibv_qp_state> take_ends_of_targets() {
    const std::lock_guard guard(notes_lock);
    return std::exchange(ends_of_targets, {});
}

std::vector<slot> send_ring_of(ibv_qp* qp) {
    const mlx4dv_qp layout = mlx4::engine::layout_of(qp);
    const size_t stride = size_t{1} << layout.sq.wqe_shift;
    std::vector<slot> slots;
    for (const uint8_t* at = static_cast<uint8_t*>(layout.buf.buf) + layout.sq.offset;
         slots.size() < layout.sq.wqe_cnt; at += stride) {
        slots.emplace_back(at, at + stride);
    }
    return slots;
}

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming): the linker's names
#pragma GCC visibility push(default)
extern "C" {

int __real_ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask);
int __real_ibv_destroy_qp(ibv_qp* qp);

int __wrap_ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
    if ((mask & IBV_QP_STATE) != 0 && attr->qp_state == IBV_QPS_RTS) {
        const std::lock_guard guard(notes_lock);
        ready.push_back(qp);
    }
    return __real_ibv_modify_qp(qp, attr, mask);
}

int __wrap_ibv_destroy_qp(ibv_qp* qp) {
    {
        const std::lock_guard guard(notes_lock);
        std::erase(ready, qp);
        if (qp->qp_type == IBV_QPT_XRC_RECV) {
            ends_of_targets.push_back(qp->state);
        }
    }
    return __real_ibv_destroy_qp(qp);
}
}
#pragma GCC visibility pop
// NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming)

} // namespace uct_test::qp_watch
