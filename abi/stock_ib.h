// SPDX-License-Identifier: BSD-3-Clause
// UCX's own "ib" component, whose memory domains our transports share with rc_verbs and ud_verbs.
#pragma once

#include "abi/raw_ib.h"

#include <span>
#include <string_view>

namespace mlx4::abi {

// Reaches the verbs objects inside a memory domain that "ib" has opened.
class stock_domain {
public:
    // Throws status_error if the domain is not as abi/raw_ib.h expects.
    explicit stock_domain(uct_md_h handle);

    uct_md_h handle() const noexcept { return reinterpret_cast<uct_md_h>(raw_); }
    ibv_pd* pd() const noexcept { return raw_->pd; }
    // Whether it registers more than host memory, as it does a GPU's where there is GPUDirect.
    bool has_gpudirect() const noexcept;

    // A verbs context has one queue of asynchronous events, and so one reader. After this call the
    // caller must read them all, and forward() those of stock's objects: rc_verbs waits for "last
    // WQE reached" before it destroys a QP.
    void stop_reading_events() noexcept;
    void forward(const ibv_async_event& event) const noexcept;

private:
    void check_keys() const;

    raw::ib_md* raw_;
    raw::ib_handle_async_event* handle_event_;
    bool wants_events_ = false; // false with UCX_IB_ASYNC_EVENTS=n
};

// Whether the event's element is a QP.
bool is_about_a_qp(const ibv_async_event& event) noexcept;

// The "ib" component. Null until UCX has loaded its modules, and for good with UCX_MODULES=^ib.
raw::component* find_stock_component() noexcept;

// One of its transports, or null.
raw::tl* find_transport(raw::component& stock, std::string_view name) noexcept;

// Offers the transports of `other` on the domains of `stock` too. They come first, because UCP
// sends peers the device address of a port's last transport. `copies` has room for each of them,
// and UCX reads it until the process ends.
void add_transports(raw::component& stock, uct_component_h other,
                    std::span<raw::tl> copies) noexcept;

} // namespace mlx4::abi
