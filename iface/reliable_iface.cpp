// SPDX-License-Identifier: BSD-3-Clause
// Activation, and all that progress does besides polling the CQ.
#include "iface/reliable_iface.h"

#include "engine/describe.h"
#include "engine/error.h"
#include "iface/cpu_atomic.h"

namespace mlx4 {
namespace {

using namespace std::chrono_literals;

constexpr duration tick_period = 100ms;
constexpr unsigned ticks_between_watches = 10;
constexpr unsigned publish_batch = 32;

// Not ud_mlx4's, so that the adapter drops its long packets before they meet our short buffers.
constexpr uint32_t control_qkey = 0x1ee7c0de;

} // namespace

reliable_iface::reliable_iface(const iface_request& request, const reliable_settings& settings,
                               const transport_costs& costs)
    : interface(request, settings.rc.ib, costs), options_(*this, settings),
      layout_(request.params, 0, options_.send.segment_size), turns_(attention_),
      has_datagrams_(can_address_datagrams(adapter(), local_port().number())) {}

void reliable_iface::shut_down() noexcept {
    timer_.stop(async_guard(lock()));
    const std::lock_guard guard(lock());
    while (!endpoints_.empty()) {
        delete endpoints_.begin()->second;
    }
    if (channel_) {
        channel_->close();
    }
}

connection_terms reliable_iface::terms() const noexcept {
    const bool masked =
        domain().settings().atomic32 == atomic32_mode::masked && tested().masked_atomics;
    return {.segment_size = be32(options_.send.segment_size),
            .reads_served = options_.timers.reads_served,
            .atomics = masked           ? atomic32_path::masked
                       : has_datagrams_ ? atomic32_path::cpu
                                        : atomic32_path::none,
            .reserved = be16(0)};
}

engine::connection reliable_iface::connection_to(const port_address& peer,
                                                 const connection_terms& terms,
                                                 unsigned path) const {
    check_reachable(peer);
    if (terms.segment_size.host() != options_.send.segment_size) {
        fail(EHOSTUNREACH, "%s is %u here and %u at %s; set the same value on every node",
             check().variable("SEG_SIZE").c_str(), options_.send.segment_size,
             terms.segment_size.host(), peer.describe().c_str());
    }
    engine::connection to = options_.timers;
    to.path = local_port().path_to(peer, path);
    to.mtu = local_port().connected_mtu(peer);
    to.reads_sent = std::clamp<uint8_t>(terms.reads_served, 1, to.reads_sent);
    return to;
}

void reliable_iface::query_reliable(uct_iface_attr_t& attr) const noexcept {
    query_common(attr);
    attr.cap.flags |= UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY |
                      UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_BCOPY |
                      UCT_IFACE_FLAG_GET_ZCOPY | UCT_IFACE_FLAG_ERRHANDLE_ZCOPY_BUF |
                      UCT_IFACE_FLAG_ERRHANDLE_REMOTE_MEM;
    const size_t segment = options_.send.segment_size;
    attr.cap.am.max_short = max_short_message;
    attr.cap.am.max_bcopy = attr.cap.am.max_zcopy = segment;
    attr.cap.am.max_hdr = send_resources::small_payload;
    attr.cap.put.max_short = max_short_put;
    attr.cap.put.max_bcopy = attr.cap.get.max_bcopy = segment;
    attr.cap.put.max_zcopy = attr.cap.get.max_zcopy = max_message();
    attr.cap.am.max_iov = attr.cap.put.max_iov = attr.cap.get.max_iov = max_iov;

    if (!tested().atomics) {
        return;
    }
    constexpr uint64_t posted = UCS_BIT(UCT_ATOMIC_OP_ADD) | UCS_BIT(UCT_ATOMIC_OP_AND) |
                                UCS_BIT(UCT_ATOMIC_OP_OR) | UCS_BIT(UCT_ATOMIC_OP_XOR);
    constexpr uint64_t fetched =
        posted | UCS_BIT(UCT_ATOMIC_OP_SWAP) | UCS_BIT(UCT_ATOMIC_OP_CSWAP);
    const uint64_t working = tested().masked_atomics
                                 ? fetched
                                 : UCS_BIT(UCT_ATOMIC_OP_ADD) | UCS_BIT(UCT_ATOMIC_OP_CSWAP);
    attr.cap.flags |= UCT_IFACE_FLAG_ATOMIC_DEVICE;
    attr.cap.atomic64.op_flags = posted & working;
    attr.cap.atomic64.fop_flags = working;
    if (terms().atomics != atomic32_path::none) {
        attr.cap.atomic32.op_flags = posted;
        attr.cap.atomic32.fop_flags = fetched;
    }
}

void reliable_iface::start_timer() {
    timer_.run_every(async_guard(lock()), tick_period);
}

void reliable_iface::open_channel() {
    if (!has_datagrams_) {
        return;
    }
    if (channel_) {
        channel_->listen();
        return;
    }
    uct_iface_params_t plain{};
    plain.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE;
    plain.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
    channel_.emplace(*this, static_cast<channel_client&>(*this), no_blueflame_,
                     receive_layout(plain, datagram_queue::prefix, channel::max_inline_payload),
                     channel_options{.queue = {.qkey = control_qkey,
                                               .send_slots = 64,
                                               .max_posted = 256,
                                               .max_buffers = UINT_MAX},
                                     .max_window = 64,
                                     .peer_timeout = options_.channel_timeout,
                                     .close_timeout = options_.close_timeout});
    channel_->listen();
}

// Each step may throw, and the next call goes on from there.
void reliable_iface::activate() {
    if (adapter().events().device_failed()) {
        fail(EIO, "the adapter has failed; see the kernel's log");
    }
    if (tx_) {
        return;
    }
    start_timer();
    open_channel();
    // Entries that were read but not yet published take room too.
    const unsigned other_cqes = options_.receive.max_posted + options_.max_poll + publish_batch;
    if (!cq_) {
        cq_.emplace(*this, options_.cq_entries + other_cqes,
                    [this](lock_proof) { attention_.raise(); });
    }
    if (!rx_) {
        ibv_xrcd* domain = prepare_domain();
        rx_.emplace(*this, layout_, options_.receive,
                    engine::srq_spec{.domain = domain, .cq = cq_->queue().get()});
    }
    first_stock_ = rx_->stock();
    tx_.emplace(*this, turns_, blueflame_, cq_->queue().get(), cq_->queue().capacity() - other_cqes,
                options_.send);
    acquire_blueflame();
    attention_.raise();
}

void reliable_iface::adopt_queues() noexcept {
    if (!adopted_ && tx_) {
        reader_ = engine::cq_reader(cq_->queue());
        adopted_ = true;
    }
}

uint64_t reliable_iface::enlist(endpoint& ep) {
    endpoints_.emplace(++last_id_, &ep);
    return last_id_;
}

void reliable_iface::notify(endpoint& ep) noexcept {
    notified_.push_back(ep);
    attention_.raise();
}

void reliable_iface::expect_replies(int change) noexcept {
    expected_replies_ += change;
    attention_.keep_polling(expected_replies_ > 0);
}

void reliable_iface::handle_rare(const engine::cqe& entry) noexcept {
    if (entry.is_send()) {
        tx_->on_error(entry);
    } else if (entry.is(engine::receive_opcode::send_immediate)) {
        receive_special(entry);
    } else {
        rx_->recycle(entry);
        if (entry.is_error() && !entry.is_xrc_receive()) {
            tx_->on_error(entry);
        }
    }
}

void reliable_iface::publish() noexcept {
    reader_.publish();
    burst_ += rx_->publish();
    until_publish_ = std::clamp(rx_->stock() / 4, 1U, publish_batch);
}

void reliable_iface::publish_after(unsigned count) noexcept {
    publish();
    if (count < options_.max_poll) {
        burst_ = 0;
    } else if (burst_ > rx_->stock() / 2 && grows_with_bursts()) {
        rx_->restock(2 * rx_->stock() + 1);
        publish();
        burst_ = 0;
    }
}

// Returns whether there are queues.
bool reliable_iface::attend_under_lock() noexcept {
    adopt_queues();
    if (!adopted_) {
        return false;
    }
    while (!notified_.empty()) {
        turns_.wake(notified_.pop_front());
    }
    if (adapter().events().device_failed() && !std::exchange(has_failed_, true)) {
        for (const auto& [id, ep] : endpoints_) {
            ep->on_device_failure();
        }
    }
    rx_->restock();
    publish();
    attend_to_transport();
    return true;
}

unsigned reliable_iface::attend(bool has_completions) noexcept {
    std::unique_lock guard(lock());
    unsigned events = channel_ && expected_replies_ > 0 ? channel_->poll() : 0;
    if (turns_.is_running() ||
        !(attention_.is_raised() || (has_completions && awaits_messages()))) {
        return events;
    }
    attention_.lower();
    const bool watch = std::exchange(watch_due_, false);
    const bool ticked = std::exchange(reap_due_, false);
    turns_.announce_run();
    if (!attend_under_lock()) {
        return events + turns_.run();
    }
    guard.unlock();

    if (watch) {
        turns_.unsettled.for_each([](endpoint& ep) { ep.watch(); });
    }
    tx_->post_due_signals();
    events += turns_.run();
    tx_->ring_deferred();
    if (tx_->has_buried()) {
        guard.lock();
        tx_->reap(reader_, ticked);
    }
    has_unsettled_.store(!turns_.unsettled.empty(), std::memory_order_relaxed);
    return events;
}

void reliable_iface::on_tick() noexcept {
    const duration now = protocol_now();
    if (now - last_tick_ < tick_period / 2) {
        return;
    }
    last_tick_ = now;
    // Progress is only asked for, and a sleeping user only woken, if there is something to do.
    const bool watch = ++ticks_ % ticks_between_watches == 0 && has_unsettled_;
    const bool reap = tx_ && tx_->has_buried();
    watch_due_ |= watch;
    reap_due_ |= reap;
    if (on_transport_tick() || watch || reap) {
        attention_.raise();
    }
}

void reliable_iface::on_channel_event() noexcept {
    channel_->poll_and_arm(expected_replies_ > 0 && attention_.user_sleeps());
    channel_->resume();
}

disposition reliable_iface::on_message(link& from, const message& item, bool) noexcept {
    const auto kind = static_cast<control::kind>(item.kind);
    if (kind == control::kind::atomic_request) {
        if (const auto request = read_wire<control::atomic_request>(item.bytes())) {
            send_control(from, control::kind::atomic_reply,
                         execute_atomic(domain().regions(), *request), false);
        }
    } else if (!control::goes_to_endpoint(kind)) {
        on_request(from, kind, item.bytes());
    } else if (const auto id = read_wire<be64>(item.bytes())) {
        const auto found = endpoints_.find(id->host());
        if (found != endpoints_.end() && found->second->attached_link() == &from) {
            found->second->on_reply(kind, item.bytes());
        }
    }
    return disposition::done;
}

ucs_status_t reliable_iface::flush(unsigned, uct_completion_t* completion) noexcept {
    if (completion != nullptr) {
        return UCS_ERR_UNSUPPORTED;
    }
    // Word from the other thread, such as a new endpoint, is not in the lists yet.
    bool settled = !turns_.unsettled.find([](const endpoint& ep) { return ep.delays_flush(); });
    if (attention_.is_raised()) {
        const std::lock_guard guard(lock());
        adopt_queues();
        settled &= notified_.empty();
    }
    return (!adopted_ || tx_->flush_all()) && settled ? UCS_OK : UCS_INPROGRESS;
}

ucs_status_t reliable_iface::fence() noexcept {
    if (!adopted_) {
        const std::lock_guard guard(lock());
        adopt_queues();
    }
    ++fence_epoch_;
    if (adopted_) {
        tx_->fence_all();
    }
    turns_.unsettled.for_each([](endpoint& ep) { ep.on_iface_fence(); });
    return UCS_OK;
}

// One CQ serves both directions, so whichever events are asked for, any completion wakes the user.
ucs_status_t reliable_iface::arm(unsigned) noexcept {
    const std::lock_guard guard(lock());
    adopt_queues();
    if (!attention_.prepare_to_sleep() || reader_.ready()) {
        return UCS_ERR_BUSY;
    }
    if (expected_replies_ > 0 && !channel_->poll_and_arm(true)) {
        return UCS_ERR_BUSY;
    }
    if (adopted_) {
        publish();
        cq_->arm(lock_proof::of_handler(), reader_, engine::cq_reader::wake_on::any);
    }
    return reader_.ready() || attention_.is_raised() ? UCS_ERR_BUSY : UCS_OK;
}

} // namespace mlx4
