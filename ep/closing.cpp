// SPDX-License-Identifier: BSD-3-Clause
// How an RC or XRC endpoint ends: by failure, cancellation or destruction.
//
// Each closes the gate at once. Progress then waits until the adapter is done with the endpoint's
// WQEs, calls every completion, and reports a failure, once. Only destruction cannot wait for that.
#include "engine/describe.h"
#include "engine/error.h"
#include "ep/reliable_ep.h"

namespace mlx4 {
namespace {

ucs_status_t status_of(engine::syndrome cause) noexcept {
    using enum engine::syndrome;
    switch (cause) {
    case retries_exhausted:
    case rnr_retries_exhausted:
        return UCS_ERR_ENDPOINT_TIMEOUT;
    case flushed:
    case remote_invalid_request:
    case remote_access:
    case remote_operation:
    case remote_abort:
        return UCS_ERR_CONNECTION_RESET;
    default:
        return UCS_ERR_IO_ERROR;
    }
}

} // namespace

void reliable_ep::close(ucs_status_t status) noexcept {
    failure_ = status;
    set(closed, true);
    stop_sending();
    for (const parked_wqe& parked : std::exchange(parked_, {})) {
        if (parked.op != nullptr) {
            abandon(*parked.op);
        }
    }
    reliable_iface& home = owner();
    const std::lock_guard guard(home.lock());
    has_lost_cpu_ops_ = cpu_ops_ > 0;
    abandoned_.take_all_from(answered_);
    abandoned_.take_all_from(unanswered_);
    cpu_ops_ = 0;
    update_expectation();
    home.unsettle(*this);
    home.turns().wake(*this);
}

void reliable_ep::fail(ucs_status_t status, const char* reason) noexcept {
    if (is_closed()) {
        return;
    }
    must_report_ = true;
    try {
        failure_reason_ = reason;
    } catch (const std::bad_alloc&) {
        failure_reason_.clear(); // the status will have to do
    }
    close(status);
}

void reliable_ep::fail(const engine::cqe& entry, send_queue& queue) noexcept {
    const ucs_status_t status = status_of(entry.cause);
    try {
        std::string reason = engine::describe(entry);
        if (entry.is_send()) {
            reason += ", in " + engine::describe_wqe(queue.ring().slot(entry.wqe_index.host()),
                                                     queue.qp()->qp_type);
        }
        if (const std::string advice = engine::advice_for(entry.cause); !advice.empty()) {
            reason += "; " + advice;
        }
        fail(status, reason.c_str());
    } catch (const std::bad_alloc&) {
        fail(status, engine::name_of(entry.cause));
    }
}

void reliable_ep::on_link_lost(const link&, link_loss loss, bool lost_data) noexcept {
    link_loss_ = loss;
    lost_data_ |= lost_data;
    send_mail();
}

// A peer that leaves while we have nothing for it is no failure, until we have.
void reliable_ep::notice_lost_link() noexcept {
    const bool has_business = has(peer_gone) && (!pending_.empty() || !parked_.empty());
    if (link_loss_ != link_loss::none && (lost_data_ || !unanswered_.empty() || has_business)) {
        fail(link_loss_);
    }
}

void reliable_ep::on_device_failure() noexcept {
    fail(link_loss::device_failed);
    release_user_memory();
}

ucs_status_t reliable_ep::invalidate() noexcept {
    is_invalidated_ = true;
    owner().unsettle(*this);
    owner().turns().wake(*this);
    return UCS_OK;
}

ucs_status_t reliable_ep::cancel(uct_completion_t* completion) noexcept {
    if (!is_closed()) {
        close(UCS_ERR_CANCELED);
    }
    must_report_ = false;
    if (abandoned_.empty() && !has_adapter_work()) {
        return UCS_OK;
    }
    if (completion != nullptr) {
        tx_op* done = new_flush(completion);
        if (done == nullptr) {
            return UCS_ERR_NO_MEMORY; // a closed endpoint has no pending queue to wait in
        }
        done->then = tx_op::role::plain;
        cancellations_.push_back(*done);
    }
    return UCS_INPROGRESS;
}

unsigned reliable_ep::finish_abandoned() noexcept {
    unsigned callbacks = 0;
    for (; !abandoned_.empty(); ++callbacks) {
        owner().tx().finish(abandoned_.pop_front(), failure_);
    }
    for (; !cancellations_.empty(); ++callbacks) {
        owner().tx().finish(cancellations_.pop_front(), UCS_OK);
    }
    return callbacks;
}

unsigned reliable_ep::wind_down() noexcept {
    reliable_iface& home = owner();
    if (has_adapter_work()) {
        queue_->request_signal();
        queue_->waiters.push_back(*this);
        return 0;
    }
    if (!std::exchange(is_disconnected_, true)) {
        const std::lock_guard guard(home.lock());
        disconnect();
        if (attached_link() != nullptr) {
            home.control()->detach(*this);
        }
        update_expectation();
    }
    unsigned callbacks = finish_abandoned();
    if (std::exchange(must_report_, false)) {
        peer_name peer = channel::name_of(peer_);
        peer.qpn = peer_qpn_;
        home.report_failure(this, failure_, peer,
                            failure_reason_.empty() ? ucs_status_string(failure_)
                                                    : failure_reason_.c_str());
        ++callbacks;
    }
    if (is_destroyed_) {
        delete this;
    } else {
        update_settled();
    }
    return callbacks;
}

void reliable_ep::destroy() noexcept {
    if (const unsigned forgotten = pending_.purge(nullptr, nullptr)) {
        ucs_warn("%s: destroying an endpoint with %u pending requests; purge them first",
                 owner().name(), forgotten);
    }
    if (!is_closed()) {
        close(UCS_ERR_CANCELED);
    }
    must_report_ = false;
    release_user_memory();

    // On a shared queue its WQEs stay, and their records with them, but nobody hears of them.
    const auto has_completion = [&](const tx_op& op) { return op.owner == this; };
    while (tx_op* op = queue_ != nullptr ? queue_->ops().find(has_completion) : nullptr) {
        op->owner = nullptr;
        op->then = op->then == tx_op::role::flush ? op->then : tx_op::role::plain;
        if (uct_completion_t* completion = std::exchange(op->completion, nullptr)) {
            abi::complete(*completion, UCS_ERR_CANCELED);
        }
    }
    finish_abandoned();
    is_destroyed_ = true;
    owner().turns().wake(*this);
}

} // namespace mlx4
