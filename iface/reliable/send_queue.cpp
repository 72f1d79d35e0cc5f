// SPDX-License-Identifier: BSD-3-Clause
// Posts the requests that the fast path leaves, and asks for the completions that flushes need.
#include "iface/reliable/send_queue.h"

#include "iface/reliable/send_resources.h"

namespace mlx4 {

send_queue::send_queue(send_resources& resources, queue_user& user, ibv_qp_type type, ibv_srq* srq)
    : user_(&user), resources_(resources) {
    interface& iface = resources.iface();
    drained_.listener = &iface.listener();
    drained_.reached = srq == nullptr;
    qp_ = iface.adapter().create_qp(
        engine::request_queue::sized({.type = type,
                                      .send_cq = resources.cq(),
                                      .receive_cq = srq != nullptr ? resources.cq() : nullptr,
                                      .srq = srq,
                                      .context = &drained_},
                                     resources.sizes().queue_slots));
    iface.counters().qps_created.add();
    engine::bind_to_port(qp(), iface.local_port().number(), iface.local_port().pkey_index());
    requests_ = engine::request_queue(qp(), resources.sizes().queue_slots,
                                      resources.sizes().signal_period, reserve);
}

// To keep completions cheap, fetcher_ is cleared here and not there. Every post() calls this, so it
// happens long before the 16-bit index wraps.
const void* send_queue::unfenced_fetcher() noexcept {
    if (fetcher_ != nullptr && !requests_.is_outstanding(last_fetch_)) {
        fetcher_ = nullptr;
    }
    return fetcher_;
}

void send_queue::post(engine::saved_request& request, tx_op* op, origin from) noexcept {
    if (from == origin::transport) {
        // The user's flush must not have to wait until the peer has answered this request.
        if (!request.shape.is_nop() && user_head() == requests_.head() && requests_.room() > 1 &&
            !resources_.cq_room().is_low()) {
            request_signal();
        }
        request.flags.signal |= !resources_.iface().tested().nop;
    }
    MLX4_ASSERT(requests_.room() > 0 && user_ != nullptr);
    own_begin_ = from == origin::transport ? user_head() : requests_.head();
    own_end_ = requests_.head() + (from == origin::transport ? 1 : 0);

    request.flags.signal |= resources_.charge(*this);
    fetcher_ = request.flags.fence ? nullptr : unfenced_fetcher();
    if (request.shape.fetches()) {
        add_fetch(this);
        resources_.on_fetch();
    }
    if (op != nullptr) {
        add_op(*op);
    }
    if (requests_since_flush() > longest_signalled_batch) {
        requests_.expect_flush(false);
    }
    requests_.post(request);
    resources_.announce(*this);
}

void send_queue::request_signal() noexcept {
    wants_signal_ = !requests_.is_covered();
    if (!wants_signal_) {
        return;
    }
    if (requests_.room() == 0 || !resources_.cq_room().admits_nop()) {
        resources_.retry_signals();
        return;
    }
    wants_signal_ = false;
    engine::saved_request request;
    request.flags.signal = true;
    if (resources_.iface().tested().nop) [[likely]] {
        request.shape = request.writer().nop();
        post_signal(request, origin::transport);
        return;
    }
    // Stock UCX's way: an empty write, which asks for an acknowledgement. On such an adapter the
    // transport's own requests are all signalled, so this follows a user's, and shares its fate.
    request.route.srq = requests_.last_srq();
    request.shape = request.writer().empty_write();
    post_signal(request, origin::user);
}

// If a completion's callback flushes, the request before `end` may be retired already.
void send_queue::append_flush(tx_op& flush, uint16_t end) noexcept {
    flush.index = end - 1;
    ops_.push_back(flush);
    start_flush();
}

// A program that has flushed a short batch is likely to do so again. Signalling each of its puts
// then costs less than a NOP, which the adapter has to fetch.
void send_queue::start_flush() noexcept {
    if (const unsigned batch = requests_since_flush(); batch > 0) {
        requests_.expect_flush(batch <= longest_signalled_batch);
    }
    request_signal();
    flushed_head_ = requests_.head();
}

bool send_queue::rest_if_unused() noexcept {
    const bool is_unused = std::exchange(idle_head_, requests_.head()) == requests_.head();
    if (is_unused) {
        requests_.end_run();
    }
    return is_unused;
}

void send_queue::stop() noexcept {
    MLX4_ASSERT(user_ != nullptr);
    user_ = nullptr;
    if (int err = engine::force_state(qp(), IBV_QPS_ERR)) {
        ucs_diag("%s: cannot stop QP 0x%x: %s", resources_.iface().name(), qp()->qp_num,
                 std::strerror(err));
    }
}

bool send_queue::is_drained(bool ticked) noexcept {
    ticks_stopped_ += ticked ? 1 : 0;
    return drained_.reached || ticks_stopped_ >= 2;
}

} // namespace mlx4
