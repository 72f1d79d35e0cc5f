// SPDX-License-Identifier: BSD-3-Clause
// What each asynchronous event means to us.
#include "md/device_events.h"

#include "engine/error.h"

#include <fcntl.h>

namespace mlx4 {

namespace {

enum class concerns { us, stock, both };

// Tells whose object an event is about. Stock's transports give their QPs and CQs no context, have
// no XRC, and set no limit on an SRQ.
concerns whom(const ibv_async_event& event) noexcept {
    if (abi::is_about_a_qp(event)) {
        const ibv_qp& qp = *event.element.qp;
        return qp.qp_context != nullptr || qp.qp_type == IBV_QPT_XRC_RECV ? concerns::us
                                                                          : concerns::stock;
    }
    if (event.event_type == IBV_EVENT_CQ_ERR) {
        return event.element.cq->cq_context != nullptr ? concerns::us : concerns::stock;
    }
    return event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED ? concerns::us : concerns::both;
}

} // namespace

device_events::device_events(ibv_context* context, const abi::stock_domain* stock)
    : context_(context) {
    if (fcntl(context->async_fd, F_SETFL, O_NONBLOCK) != 0) {
        fail_to("watch the adapter's events", errno);
    }
    if (stock != nullptr) {
        stock_.emplace(*stock).stop_reading_events();
    }
    handler_ = abi::async_handler::on_readable(
        nullptr, context->async_fd,
        [](int, ucs_event_set_types_t, void* self) { static_cast<device_events*>(self)->drain(); },
        this);
}

// Removing the handler waits for a running call, but by means that a race detector cannot see. So
// take that call's lock too.
device_events::~device_events() {
    handler_ = {};
    const std::lock_guard guard(draining_);
}

void device_events::subscribe(event_listener& listener) {
    const std::lock_guard guard(lock_);
    listeners_.push_back(&listener);
}

void device_events::unsubscribe(event_listener& listener) noexcept {
    const std::lock_guard guard(lock_);
    std::erase(listeners_, &listener);
}

void device_events::drain() noexcept {
    const std::lock_guard guard(draining_);
    ibv_async_event event{};
    errno = 0;
    while (ibv_get_async_event(context_, &event) == 0) {
        static_cast<void>(creations_.load(std::memory_order_acquire));
        const concerns party = stock_ ? whom(event) : concerns::us;
        if (party != concerns::stock) {
            dispatch(event);
        }
        if (party != concerns::us) {
            stock_->forward(event);
        }
        ibv_ack_async_event(&event);
    }
    if (errno == EIO) {
        declare_failed(); // the device was removed
    }
}

void device_events::declare_failed() noexcept {
    failed_ = true;
    const std::lock_guard guard(lock_);
    for (event_listener* listener : listeners_) {
        listener->on_device_event();
    }
}

void device_events::report_port_event(const ibv_async_event& event) noexcept {
    const char* name = ibv_get_device_name(context_->device);
    const int port = event.element.port_num;
    const unsigned bit = 1U << port;
    ++port_events_;
    if (event.event_type == IBV_EVENT_PORT_ERR && (used_ports_ & ~ports_said_down_ & bit) != 0) {
        ports_said_down_ |= bit;
        ucs_warn("%s:%d: the port went down; its traffic waits, and fails if it stays down", name,
                 port);
    } else if (event.event_type == IBV_EVENT_PORT_ACTIVE && (ports_said_down_ & bit) != 0) {
        ports_said_down_ &= ~bit;
        ucs_warn("%s:%d: the port is up again", name, port);
    } else {
        ucs_diag("%s:%d: %s", name, port, ibv_event_type_str(event.event_type));
    }
    const std::lock_guard guard(lock_);
    for (event_listener* listener : listeners_) {
        listener->on_port_event(port);
    }
}

// Most events are only logged. If one breaks a connection, the endpoint's error CQE reports that.
void device_events::dispatch(const ibv_async_event& event) noexcept {
    const char* name = ibv_get_device_name(context_->device);
    const char* what = ibv_event_type_str(event.event_type);
    switch (event.event_type) {
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        if (auto* watch = static_cast<last_wqe_watch*>(event.element.qp->qp_context);
            watch != nullptr && watch->listener != nullptr) {
            watch->reached = true;
            watch->listener->on_device_event();
        }
        break;
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        if (auto* listener = static_cast<event_listener*>(event.element.srq->srq_context)) {
            listener->on_device_event();
        }
        break;
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
        // Completions or buffers are lost, and nothing would ever time out.
        ucs_error("%s: %s; its endpoints fail", name, what);
        declare_failed();
        break;
    case IBV_EVENT_DEVICE_FATAL:
        ucs_diag("%s: %s", name, what);
        declare_failed();
        break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        ucs_diag("%s: QP 0x%x: %s", name, event.element.qp->qp_num, what);
        break;
    case IBV_EVENT_PKEY_CHANGE:
        ++pkey_table_changes_;
        [[fallthrough]];
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_SM_CHANGE:
        report_port_event(event);
        break;
    default:
        ucs_debug("%s: %s", name, what);
        break;
    }
}

} // namespace mlx4
