// SPDX-License-Identifier: BSD-3-Clause
// Delivery, completions and pending requests for ud_mlx4, from either thread.
#include "iface/ud/ud_iface.h"

namespace mlx4 {
namespace {

constexpr uint32_t data_qkey = 0x1ee7da7a;

// A peer's MTU may be larger than ours, and its messages arrive in fragments then.
constexpr unsigned longest_message = mtu_bytes(IBV_MTU_4096) - sizeof(packet_header);

channel_options options_of(const range_check& check, const ud_settings& settings) {
    const auto& ud = settings.ud;
    const ib_settings& ib = ud.ib;
    const unsigned max_buffers = check.count_or("RX_MAX_BUFS", ib.rx_max_bufs, 8, UINT_MAX);
    const unsigned slots = check.count_or("TX_QUEUE_LEN", ib.tx_queue_len, 1, 8192);
    const unsigned posted = check.count_or("RX_QUEUE_LEN", ib.rx_queue_len, 8, 8192);
    return {.queue = {.qkey = data_qkey,
                      .send_slots = std::max(32U, std::bit_ceil(slots)),
                      .max_posted = std::min(posted, max_buffers),
                      .max_buffers = max_buffers},
            .max_large_packets = check.count_or("TX_MAX_BUFS", ib.tx_max_bufs, 1, UINT_MAX),
            .large_growth = check.count_or("TX_BUFS_GROW", ib.tx_bufs_grow, 1, 1U << 16),
            .max_poll = check.count_or("RX_MAX_POLL", ib.rx_max_poll, 1, 1024),
            .max_window = check.count_or("MAX_WINDOW", ud.max_window, 1, 4096),
            .peer_timeout = from_seconds(check.seconds("TIMEOUT", ud.timeout, 0.1, forever)),
            .resend_timeout = from_seconds(check.seconds("TIMER_TICK", ud.timer_tick, 1e-6, 3600)),
            .backoff = check.factor("TIMER_BACKOFF", ud.timer_backoff, 1, 16),
            .close_timeout = from_seconds(
                check.seconds("CLOSE_TIMEOUT", settings.channel.close_timeout, 0, 3600)),
            .tick_period =
                from_seconds(check.seconds("ASYNC_TIMER_TICK", ud.async_timer_tick, 1e-3, 3600))};
}

} // namespace

ud_iface::ud_iface(const iface_request& request, const settings& chosen)
    : interface(request, chosen.ud.ib,
                {.overhead = 50e-9,
                 .extra_latency = 30e-9,
                 .header_bytes = 24,
                 .stock_overhead = 105e-9,
                 .stock_fragment = 4080}),
      max_message_(std::min(check().count_or("SEG_SIZE", chosen.ud.ib.seg_size, 256, 1U << 20),
                            mtu_bytes(local_port().address().mtu)) -
                   sizeof(packet_header)),
      max_backlog_(options_of(check(), chosen).queue.max_posted),
      channel_(*this, *this, blueflame_,
               receive_layout(request.params, datagram_queue::prefix, longest_message),
               options_of(check(), chosen)) {
    const async_guard held(lock());
    channel_.listen(held);
}

ud_iface::~ud_iface() {
    const async_guard held(lock());
    // This ends all links, so that no endpoint is left waiting on one.
    channel_.close(held, [](uint8_t kind) { return kind != packet_kind::ping; });
    turns_.cancel_turns(idle_);
    idle_.take_all_from(lacking_packets_);
    idle_.for_each([](endpoint& ep) { delete &ep; });
}

void ud_iface::query(uct_iface_attr_t& attr) const noexcept {
    query_common(attr);
    attr.cap.flags |= UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_CB_ASYNC;
    attr.iface_addr_len = sizeof(channel_address);
    attr.cap.am.max_short = channel::max_inline_payload;
    attr.cap.am.max_bcopy = attr.cap.am.max_zcopy = max_message_;
    attr.cap.am.max_hdr = max_header;
    attr.cap.am.max_iov = packet::max_pieces;
}

void ud_iface::wake(endpoint_queue& waiters) noexcept {
    if (!waiters.empty()) {
        turns_.wake_waiters(waiters);
    }
}

void ud_iface::on_acknowledged(traffic& flow) noexcept {
    wake(flow.waiters);
    if (std::exchange(wakes_for_sends_, false)) {
        attention_.raise();
    }
}

void ud_iface::complete_later(lock_proof, const link_user* owner, uct_completion_t& completion,
                              ucs_status_t status) noexcept {
    try {
        due_.push_back({owner, &completion, status});
        attention_.raise();
    } catch (const std::bad_alloc&) {
        abi::complete(completion, status);
    }
}

bool ud_iface::has_completions_of(lock_proof, const link_user& owner) const noexcept {
    return std::ranges::any_of(
        due_, [&](const due_completion& due) { return due.owner == &owner && due.completion; });
}

// A callback may add to the list, and so move it.
void ud_iface::complete_now(lock_proof, const link_user& owner) noexcept {
    for (size_t i = 0; i < due_.size(); ++i) {
        if (due_[i].owner == &owner && due_[i].completion != nullptr) {
            abi::complete(*std::exchange(due_[i].completion, nullptr), due_[i].status);
        }
    }
}

unsigned ud_iface::call_completions() noexcept {
    size_t count = 0;
    for (; count < due_.size(); ++count) {
        if (uct_completion_t* completion = std::exchange(due_[count].completion, nullptr)) {
            abi::complete(*completion, due_[count].status);
        }
    }
    due_.clear();
    return count;
}

MLX4_INLINE disposition ud_iface::deliver(const message& item) noexcept {
    if (invoke_am(item.kind, item.data, item.length, channel_.buffers().am_flags()) !=
        UCS_INPROGRESS) [[likely]] {
        return disposition::done;
    }
    channel_.leave_with_user(item.data);
    return disposition::kept;
}

disposition ud_iface::on_message(link&, const message& item, bool must_accept) noexcept {
    if (backlog_.empty() && (!is_asynchronous_ || am_handler_is_async(item.kind))) {
        return deliver(item);
    }
    if (backlog_length_ >= max_backlog_ && !must_accept) {
        return disposition::refused;
    }
    receive_buffer& buffer = channel_.buffers().buffer_of(item.data);
    buffer.kind = item.kind;
    buffer.length = item.length;
    backlog_.push_back(buffer);
    ++backlog_length_;
    attention_.raise();
    return disposition::kept;
}

// No more at once than a poll would deliver. Attention stays raised for the rest.
unsigned ud_iface::deliver_backlog() noexcept {
    receive_pool& pool = channel_.buffers();
    unsigned count = 0;
    for (; count < channel_.max_poll() && !backlog_.empty(); ++count) {
        receive_buffer& buffer = backlog_.pop_front();
        --backlog_length_;
        if (deliver({buffer.kind, pool.payload_of(buffer), buffer.length}) == disposition::done) {
            pool.put(buffer);
        }
    }
    if (backlog_length_ <= max_backlog_ / 2) {
        channel_.resume();
    }
    if (!backlog_.empty()) {
        attention_.raise();
    }
    return count;
}

unsigned ud_iface::attend(lock_proof) noexcept {
    handle_missed_events();
    attention_.lower();
    if (adapter().events().device_failed()) {
        channel_.tick();
    }
    unsigned events = deliver_backlog();
    events += call_completions();
    return events + turns_.run();
}

unsigned ud_iface::progress() noexcept {
    const async_guard held(lock());
    unsigned events = 0;
    if (backlog_.empty()) [[likely]] { // or what is in the CQ would overtake it
        events = channel_.poll(held, [this](link&, const message& item) { return deliver(item); });
    }
    if (attention_.wanted()) [[unlikely]] {
        events += attend(held);
    }
    return events;
}

// False if packets kept coming.
bool ud_iface::serve_asynchronously(lock_proof held) noexcept {
    is_asynchronous_ = true;
    const bool quiet = channel_.poll_and_arm(held, attention_.user_sleeps());
    if (!turns_.is_running()) {
        turns_.run(true);
    }
    is_asynchronous_ = false;
    return quiet;
}

// A pool that was refused memory may be able to grow by now.
void ud_iface::on_channel_event(lock_proof held) noexcept {
    if (!lacking_packets_.empty() && channel_.has_packets()) {
        wake(lacking_packets_);
    }
    serve_asynchronously(held);
}

ucs_status_t ud_iface::flush(unsigned, uct_completion_t* completion) noexcept {
    if (completion != nullptr) {
        return UCS_ERR_UNSUPPORTED;
    }
    const async_guard held(lock());
    const bool waiting = channel_.is_waiting(nullptr, true);
    const bool has_pending = turns_.has_turns_left() || !lacking_packets_.empty();
    return waiting || has_pending || !due_.empty() ? UCS_INPROGRESS : UCS_OK;
}

// The asynchronous thread gets the adapter's event, and wakes the user if there is work for it.
ucs_status_t ud_iface::arm(unsigned events) noexcept {
    const async_guard held(lock());
    wakes_for_sends_ = (events & UCT_EVENT_SEND_COMP) != 0;
    if (wakes_for_sends_) {
        channel_.report_acknowledgements();
    }
    const bool may_sleep = attention_.prepare_to_sleep() && serve_asynchronously(held);
    return may_sleep && !attention_.is_raised() ? UCS_OK : UCS_ERR_BUSY;
}

} // namespace mlx4
