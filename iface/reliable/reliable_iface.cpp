// SPDX-License-Identifier: BSD-3-Clause
// Activation, and all that progress does besides polling the CQ.
#include "iface/reliable/reliable_iface.h"

#include "abi/ucp_config.h"
#include "engine/error.h"

namespace mlx4 {
namespace {

constexpr unsigned ticks_between_watches =
    reliable_endpoint::watch_period / reliable_iface::tick_period;

} // namespace

reliable_iface::queues::queues(reliable_iface& iface, unsigned other_cqes)
    : cq(iface, iface.options_.cq_entries + other_cqes,
         [&iface](lock_proof) { iface.attention_.raise(); }),
      tx(iface, iface.turns_, iface.blueflame_, cq.queue().get(),
         cq.queue().capacity() - other_cqes, iface.options_.send) {}

// A receive buffer must hold any short message: a peer keeps to our SEG_SIZE only with longer ones.
reliable_iface::reliable_iface(const iface_request& request, const reliable_settings& settings,
                               const transport_costs& costs, uint64_t connect_flag)
    : interface(request, settings.rc.ib, costs), options_(*this, settings, request.params),
      layout_(request.params, 0, std::max(options_.send.segment_size, max_short_message)),
      turns_(attention_), endpoints_(attention_), control_(*this, endpoints_, options_.control),
      rings_(*this, control_, options_.rings),
      ticker_(*this, [this](lock_proof held) { on_tick(held); }), connect_flag_(connect_flag),
      member_(*this, connect_flag == UCT_IFACE_FLAG_CONNECT_TO_IFACE) {}

void reliable_iface::activate(lock_proof held, unsigned receives,
                              const std::function<void()>& add_receive_queue) {
    if (adapter().events().device_failed()) {
        fail(EIO, "the adapter has failed; see the kernel's log");
    }
    if (queues_) {
        return;
    }
    try {
        // Entries that were read but not yet published take room too.
        queues_.emplace(*this, receives + options_.max_poll + publish_batch);
        ticker_.run_every(held, tick_period);
        add_receive_queue();
    } catch (...) {
        ticker_.stop(held);
        queues_.reset();
        throw;
    }
    ucs_debug("%s: active, with a CQ of %u entries", name(), queues_->cq.queue().capacity());
    member_.mark_used();
    acquire_blueflame();
    attention_.raise();
}

void reliable_iface::shut_down(lock_proof held) noexcept {
    ticker_.stop(held);
    endpoints_.delete_all(held);
    control_.close(held);
    if (queues_) {
        tx().destroy_stopped(held);
    }
}

connection_terms reliable_iface::terms() const noexcept {
    const bool masked =
        domain().settings().atomic32 == atomic32_mode::masked && tested().masked_atomics;
    return {.reads_served = options_.timers.reads_served,
            .atomics = masked                   ? atomic32_path::masked
                       : control_.is_possible() ? atomic32_path::cpu
                                                : atomic32_path::none,
            .runs_any_atomic =
                control_.is_possible() && tested().masked_atomics && local_port().reaches_itself(),
            .has_other_ports = member_.has_other_ports()};
}

// Containers may share a port and memory under different host names.
bool reliable_iface::is_local(const channel_address& peer) const {
    static const bool may_share_memory = abi::allows_shared_memory();
    return local_port().address().is_same_port(peer.port) ||
           (may_share_memory && peer.host.host() == hash_of_host(host().substr(0, max_host_name)));
}

engine::connection reliable_iface::connection_to(const port_address& peer,
                                                 const connection_terms& terms,
                                                 unsigned path) const {
    check_reachable(peer);
    engine::connection to = options_.timers;
    to.path = local_port().path_to(peer, path);
    to.mtu = local_port().connected_mtu(peer);
    to.reads_sent = std::clamp<uint8_t>(terms.reads_served, 1, to.reads_sent);
    return to;
}

void reliable_iface::query_reliable(uct_iface_attr_t& attr) const noexcept {
    query_common(attr);
    attr.cap.flags |= connect_flag_ | UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY |
                      UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_BCOPY |
                      UCT_IFACE_FLAG_GET_ZCOPY | UCT_IFACE_FLAG_ERRHANDLE_ZCOPY_BUF |
                      UCT_IFACE_FLAG_ERRHANDLE_REMOTE_MEM | abi::iface_flag_put_am_order;
    const size_t segment = options_.send.segment_size;
    attr.cap.am.max_short = max_short_message;
    attr.cap.am.max_bcopy = attr.cap.am.max_zcopy = segment;
    attr.cap.am.max_hdr = send_resources::small_payload;
    attr.cap.put.max_short = engine::max_short_write;
    attr.cap.put.max_bcopy = attr.cap.get.max_bcopy = segment;
    attr.cap.put.max_zcopy = attr.cap.get.max_zcopy = max_message();
    attr.cap.am.max_iov = attr.cap.put.max_iov = attr.cap.get.max_iov = max_iov;

    if (!tested().atomics || !member_.offers_atomics()) {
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

// The queues may have been built by the other thread. Returns whether there are any.
bool reliable_iface::adopt_queues(lock_proof) noexcept {
    if (!has_adopted_queues_ && queues_) {
        reader_ = engine::cq_reader(queues_->cq.queue());
        has_adopted_queues_ = true;
    }
    return has_adopted_queues_;
}

void reliable_iface::on_error(engine::completion entry) noexcept {
    if (entry.is_send()) {
        tx().on_error(entry);
    } else {
        on_receive_error(entry);
    }
}

void reliable_iface::publish() noexcept {
    reader_.publish();
    until_publish_ = static_cast<int>(std::clamp(publish_receives(), 1U, publish_batch));
}

// Eager rings are polled first, so that other work does not delay their messages.
unsigned reliable_iface::attend() noexcept {
    if (turns_.is_running()) {
        return 0;
    }
    unsigned events = rings_.empty() ? 0 : rings_.poll();
    if (attention_.has(attention::polls_channel)) {
        events += control_.poll();
    }
    if (attention_.has(attention::work | attention::has_more_cqs | attention::missed_event)) {
        events += attend_to_the_rest();
    }
    return turns_.has_ready() && !attention_.is_raised() ? events + run_turns() : events;
}

MLX4_NOINLINE unsigned reliable_iface::attend_to_the_rest() noexcept {
    handle_missed_events();
    if (!attention_.is_raised()) {
        return has_adopted_queues_ ? attend_to_receivers(false) : 0;
    }
    attention_.lower();
    return serve_endpoints();
}

MLX4_NOINLINE unsigned reliable_iface::run_turns() noexcept {
    const unsigned callbacks = turns_.run();
    tx().announce_deferred();
    return callbacks;
}

unsigned reliable_iface::serve_endpoints() noexcept {
    unsigned ticks = 0;
    {
        const async_guard guard(lock());
        if (!adopt_queues(guard)) {
            return 0;
        }
        turns_.announce_run();
        while (endpoints_.has_notified(guard)) {
            turns_.wake(endpoints_.take_notified(guard));
        }
        if (adapter().events().device_failed() && !std::exchange(has_seen_device_fail_, true)) {
            endpoints_.for_each(guard, [](reliable_endpoint& ep) { ep.on_device_failure(); });
        }
        ticks = ticks_;
    }
    const unsigned before = std::exchange(ticks_seen_, ticks);
    unsigned events = attend_to_receivers(true);
    events += rings_.has_abandoned() ? rings_.finish_abandoned() : 0;
    if (ticks != before) {
        tx().on_tick();
    }
    if (ticks / ticks_between_watches != before / ticks_between_watches) {
        endpoints_.watched().for_each([](reliable_endpoint& ep) { ep.watch(); });
    }
    tx().post_due_signals();
    events += run_turns();

    const async_guard guard(lock());
    tx().destroy_drained(guard, reader_, ticks != before);
    return events;
}

// Progress is only asked for, and a sleeping user only woken, if there is something to do.
void reliable_iface::on_tick(lock_proof held) noexcept {
    const duration now = protocol_now();
    if (now - last_tick_ < tick_period * 9 / 10) {
        return;
    }
    last_tick_ = now;
    control_.tick(held);
    rings_.tick(held);
    const bool watch = ++ticks_ % ticks_between_watches == 0 && endpoints_.has_watched();
    if (on_receivers_tick(held) || watch || tx().needs_tick(held) || rings_.has_abandoned()) {
        attention_.raise();
    }
}

ucs_status_t reliable_iface::flush(unsigned, uct_completion_t* completion) noexcept {
    if (completion != nullptr) {
        return UCS_ERR_UNSUPPORTED;
    }
    bool is_done = !endpoints_.watched().find(std::mem_fn(&reliable_endpoint::delays_flush));
    // News from the other thread, such as a new endpoint, is not in that list yet.
    if (attention_.is_raised()) {
        const async_guard guard(lock());
        adopt_queues(guard);
        is_done &= !endpoints_.has_notified(guard);
    }
    const bool is_fence = is_done && member_.is_flushed_for_fence();
    if (is_fence) {
        fence_endpoints();
    }
    return (!has_adopted_queues_ || tx().flush_all(is_fence)) && is_done ? UCS_OK : UCS_INPROGRESS;
}

void reliable_iface::fence_endpoints() noexcept {
    if (has_adopted_queues_ || adopt_queues(async_guard(lock()))) {
        tx().fence_all();
    }
    ++fences_;
}

ucs_status_t reliable_iface::fence() noexcept {
    fence_endpoints();
    return member_.fence();
}

// One CQ serves both directions, so whichever events are asked for, any completion wakes the user.
ucs_status_t reliable_iface::arm(unsigned) noexcept {
    const async_guard guard(lock());
    const bool is_active = adopt_queues(guard);
    if (!attention_.prepare_to_sleep() || reader_.ready() || !rings_.prepare_to_sleep(guard) ||
        !control_.prepare_to_sleep(guard)) {
        return UCS_ERR_BUSY;
    }
    if (is_active) {
        publish();
        queues_->cq.arm(guard, reader_, engine::cq_reader::wake_on::any);
        if (!arm_receivers(guard)) {
            return UCS_ERR_BUSY;
        }
    }
    return reader_.ready() || attention_.is_raised() ? UCS_ERR_BUSY : UCS_OK;
}

} // namespace mlx4
