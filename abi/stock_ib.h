// SPDX-License-Identifier: BSD-3-Clause
// UCX's own "ib" component, whose memory domains our transports share with rc_verbs and ud_verbs.
#pragma once

#include "abi/raw_ib.h"

#include <span>
#include <string_view>

namespace mlx4::abi {

// What is inside a memory domain that "ib" has opened.
class stock_domain {
public:
    // Throws status_error if the domain is not as abi/raw_ib.h expects.
    explicit stock_domain(uct_md_h handle);

    uct_md_h handle() const noexcept { return reinterpret_cast<uct_md_h>(raw_); }
    ibv_pd* pd() const noexcept { return raw_->pd; }
    // Whether it registers more than host memory, as it does a GPU's where there is GPUDirect.
    bool has_gpudirect() const noexcept;

    // A verbs context has one queue of asynchronous events, and so one reader. After this the
    // caller must read them, and forward those that are not its own: rc_verbs waits for some.
    void stop_reading_events() noexcept;
    void forward(const ibv_async_event& event) const noexcept;

private:
    void check_keys() const;

    raw::ib_md* raw_;
    raw::ib_handle_async_event* handle_event_;
    bool wants_events_ = false; // UCX_IB_ASYNC_EVENTS
};

// Whether the event's element is a QP.
bool is_about_a_qp(const ibv_async_event& event) noexcept;

class stock_component {
public:
    using md_open = decltype(raw::component::md_open);

    // Empty until UCX has loaded its modules, and for good with UCX_MODULES=^ib.
    static stock_component find() noexcept;

    explicit operator bool() const noexcept { return raw_ != nullptr; }
    uct_component_h handle() const noexcept { return reinterpret_cast<uct_component_h>(raw_); }

    // Offers the transports of another component on this one's domains too. They come first,
    // because UCP sends peers the device address of a port's last transport. `twins` has an entry
    // for each, which UCX reads until the process ends.
    void add_transports_of(uct_component_h other, std::span<raw::tl> twins) noexcept;

    // Returns the function that it has replaced.
    md_open replace_md_open(md_open ours) noexcept;
    // The entry of one of its transports, or null.
    raw::tl* transport(std::string_view name) const noexcept;

private:
    raw::component* raw_ = nullptr;
};

} // namespace mlx4::abi
