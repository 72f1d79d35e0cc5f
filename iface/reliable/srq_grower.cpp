// SPDX-License-Identifier: BSD-3-Clause
// Decides when an SRQ grows, and by how much.
#include "iface/reliable/srq_grower.h"

namespace mlx4 {

void srq_grower::attach(srq_feeder& feeder, const engine::completion_queue& cq) noexcept {
    const std::lock_guard guard(lock_);
    feeder_ = &feeder;
    cq_ = &cq;
}

void srq_grower::detach() noexcept {
    const std::lock_guard guard(lock_);
    feeder_ = nullptr;
}

void srq_grower::allow(unsigned messages) noexcept {
    if (messages <= allowed_) {
        return;
    }
    const std::lock_guard guard(lock_);
    allowed_ = messages;
    if (!is_armed_) {
        keep_ahead();
    }
}

void srq_grower::review() noexcept {
    const std::lock_guard guard(lock_);
    keep_ahead();
}

// The event proves that all but limit() buffers were in use, even if they have been read since.
void srq_grower::on_device_event() noexcept {
    const std::lock_guard guard(lock_);
    is_armed_ = false;
    if (feeder_ != nullptr && grow_past(feeder_->stock() + 1 - limit())) {
        keep_ahead();
    }
}

// The SRQ is low when it has fewer free buffers than this.
unsigned srq_grower::limit() const noexcept {
    return std::min(feeder_->stock(), headroom) / 2 + 1;
}

// Returns whether buffers were added.
bool srq_grower::grow_past(unsigned used) noexcept {
    const unsigned before = feeder_->stock();
    if (before >= allowed_) {
        return false;
    }
    feeder_->grow_to(std::min(used + headroom, allowed_.load()), need::speed, true);
    const bool has_grown = feeder_->stock() > before;
    iface_.counters().refused_srq_growths.add(has_grown ? 0 : 1);
    return has_grown;
}

void srq_grower::arm() noexcept {
    if (is_armed_ || feeder_->is_full()) {
        return;
    }
    try {
        feeder_->arm_limit(limit());
        is_armed_ = true;
    } catch (const std::exception& refused) {
        ucs_diag("%s: %s; trying again later", iface_.name(), refused.what());
    }
}

// The adapter tests the limit only when it takes a buffer. Senders that are retrying can take all
// the new ones before the limit is armed, and no event would ever come. So the CQ is asked as well.
void srq_grower::keep_ahead() noexcept {
    while (feeder_ != nullptr && feeder_->stock() < allowed_) {
        arm();
        const unsigned used = cq_->unread_receives(feeder_->xrc_number());
        if (used + limit() <= feeder_->stock() || !grow_past(used)) {
            return;
        }
    }
}

} // namespace mlx4
