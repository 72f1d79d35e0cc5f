// SPDX-License-Identifier: BSD-3-Clause
// Stand-ins for the verbs that change QPs and SRQs, which take note and pass the call on.
#include "tests/uct/qp_watch.h"

#include "engine/native/cqe.h"

#include <infiniband/mlx4dv.h>

#include <algorithm>
#include <mutex>
#include <stdexcept>
#include <utility>

namespace uct_test::qp_watch {
namespace {

std::mutex notes_lock;
std::vector<ibv_qp*> ready;
std::vector<ibv_qp_state> ends_of_targets;
std::function<void()> before_arming;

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

void before_arming_limits(std::function<void()> act) {
    const std::lock_guard guard(notes_lock);
    before_arming = std::move(act);
}

void let_newest_cqe_overtake(ibv_cq* cq, unsigned distance) {
    mlx4dv_cq layout{};
    mlx4dv_obj object{};
    object.cq = {.in = cq, .out = &layout};
    if (mlx4dv_init_obj(&object, MLX4DV_OBJ_CQ) != 0) {
        throw std::runtime_error("cannot find a CQ's ring");
    }
    const size_t size = layout.cqe_size;
    auto* end = static_cast<uint8_t*>(layout.buf.buf);
    while ((end[size - 1] & mlx4::engine::cqe::owner) == 0) {
        end += size;
    }
    std::rotate(end - (distance + 1) * size, end - size, end);
}

std::vector<slot> send_queue_of(ibv_qp* qp) {
    mlx4dv_qp layout{};
    mlx4dv_obj object{};
    object.qp = {.in = qp, .out = &layout};
    if (mlx4dv_init_obj(&object, MLX4DV_OBJ_QP) != 0) {
        throw std::runtime_error("cannot find a QP's ring");
    }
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
int __real_ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* attr, int mask);

int __wrap_ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* attr, int mask) {
    if (const std::lock_guard guard(notes_lock); before_arming) {
        before_arming();
    }
    return __real_ibv_modify_srq(srq, attr, mask);
}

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
