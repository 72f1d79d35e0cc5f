// SPDX-License-Identifier: BSD-3-Clause
// Grows an SRQ that its senders are about to empty, while the application computes.
//
// The adapter raises an event when few buffers are left, and UCX's thread then posts more, under no
// worker's lock. An SRQ never shrinks, so it gets only what is in use and a fixed headroom.
#pragma once

#include "iface/reliable/srq_feeder.h"

namespace mlx4 {

// It is the context of its SRQ, and so must outlive that.
class srq_grower final : public event_listener {
public:
    // The free buffers that an SRQ has after it has grown.
    static constexpr unsigned headroom = 256;

    explicit srq_grower(interface& iface) noexcept : iface_(iface) {}

    // `cq` reports the SRQ's receives.
    void attach(srq_feeder& feeder, const engine::completion_queue& cq) noexcept;
    // Waits for a running call, and ends them.
    void detach() noexcept;

    // The senders may have up to `messages` unread, so the SRQ needs no more buffers than that.
    void allow(unsigned messages) noexcept;
    // On each tick. After a refusal only this tries again, so that events stay rare.
    void review() noexcept;

    void on_device_event() noexcept override;

private:
    unsigned limit() const noexcept;
    bool grow_past(unsigned used) noexcept;
    void arm() noexcept;
    void keep_ahead() noexcept;

    interface& iface_;
    std::mutex lock_;
    srq_feeder* feeder_ = nullptr;
    const engine::completion_queue* cq_ = nullptr;
    std::atomic<unsigned> allowed_{0};
    bool is_armed_ = false;
};

} // namespace mlx4
