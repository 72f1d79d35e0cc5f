// SPDX-License-Identifier: BSD-3-Clause
// Admission and waiting, flushes, atomics for the peer's CPU, and the end of an endpoint.
#include "ep/reliable/reliable_ep.h"

namespace mlx4 {

using phase = life_cycle::phase;

reliable_ep::reliable_ep(lock_proof held, reliable_iface& home)
    : id_(home.endpoints().add(held, *this)) {
    iface = home.handle();
}

reliable_ep::~reliable_ep() {
    reliable_iface& home = owner();
    const async_guard guard(home.lock());
    if (attached_link() != nullptr) {
        home.control().links(guard).detach(*this);
    }
    update_expectation(guard);
    home.endpoints().remove(guard, id_, *this);
}

// Admission.

ucs_status_t reliable_ep::pass_gate(uint8_t ignored) noexcept {
    ignored |= gate::fence_due | gate::awaits_answer | (is_dispatching_ ? gate::has_pending : 0);
    const uint8_t reasons = gate_.reasons() & ~ignored;
    if (reasons == 0) [[likely]] {
        return UCS_OK;
    }
    if ((reasons & gate::peer_gone) != 0) {
        fail_for_lost_peer();
    }
    return life_.has_ended() ? life_.refusal() : UCS_ERR_NO_RESOURCE;
}

ucs_status_t reliable_ep::admit(wqe_class kind, bool) noexcept {
    if (const ucs_status_t status = pass_gate(0)) {
        if (gate_.has(gate::unconnected) && !life_.has_ended()) {
            note_refusal(wait_reason::connection);
        }
        return status;
    }
    if (!may_post()) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (kind <= wqe_class::packed && !credits_.has_any()) {
        note_refusal(wait_reason::credits); // which may find some
        return credits_.has_any() ? UCS_OK : UCS_ERR_NO_RESOURCE;
    }
    return UCS_OK;
}

void reliable_ep::note_refusal(wait_reason what) noexcept {
    was_refused_ = true;
    owner().turns().set_watched(*this, true);
    on_refusal(what);
}

reliable_ep::obstacle reliable_ep::obstacle_for_wqe() const noexcept {
    reliable_iface& home = owner();
    return gate_.has(gate::unconnected | gate::peer_gone) ? obstacle::connection
           : !queue_->has_room()                          ? obstacle::send_queue
           : !home.tx().has_cq_room_for(*queue_)          ? obstacle::completion_queue
           : !home.turns().lets_newcomers_send()          ? obstacle::turn
                                                          : obstacle::none;
}

// We are not told which operation waits, so this goes through all that any could lack. Credits come
// last, since they may take long and most operations need none.
reliable_ep::obstacle reliable_ep::next_obstacle() noexcept {
    if (const obstacle what = obstacle_for_wqe(); what != obstacle::none) {
        if (what == obstacle::connection) {
            note_refusal(wait_reason::connection);
        }
        return what;
    }
    if (has_own_wqe() || owes_ring_note()) {
        return obstacle::turn;
    }
    if (gate_.has(gate::behind_cpu_atomics)) {
        return obstacle::channel;
    }
    if (order_.waits_for() == order::wait::queue && has_adapter_work()) {
        queue_->request_signal();
        return obstacle::drain;
    }
    order_.on_drained(order::wait::queue);
    if (send_resources& tx = owner().tx();
        !tx.records().ensure_free() || !tx.ensure_buffer_for(*queue_)) {
        return obstacle::buffers;
    }
    if (!credits_.has_any()) {
        note_refusal(wait_reason::credits);
    }
    return credits_.has_any() ? obstacle::none : obstacle::credits;
}

void reliable_ep::wait_for(obstacle what) noexcept {
    last_obstacle_ = what;
    if (endpoint_queue::holds(*this)) {
        return;
    }
    if (what >= obstacle::completion_queue) {
        owner().tx().wait_for_any_completion(*this);
    } else if (what >= obstacle::send_queue) {
        queue_->waiters().push_back(*this);
    } else if (what <= obstacle::turn) {
        owner().turns().retry_later(*this);
    }
}

void reliable_ep::count_wait() noexcept {
    using to = wait_reason;
    constexpr std::array reasons{
        to::send_queue, to::send_queue, to::connection,       to::credits, to::order,
        to::send_queue, to::order,      to::completion_queue, to::buffers};
    static_assert(reasons.size() == static_cast<size_t>(obstacle::buffers) + 1);
    owner().counters().waits_for(reasons[static_cast<size_t>(last_obstacle_)]).add();
}

ucs_status_t reliable_ep::pending_add(uct_pending_req_t& request, unsigned flags) noexcept {
    if (gate_.has(gate::peer_gone)) {
        fail_for_lost_peer();
    }
    // While it is failing the request waits for the error handler, which purges it. After that the
    // retry fails, and tells why.
    if (pending_.empty() && life_.current() != phase::failing) {
        const obstacle what = life_.has_ended() ? obstacle::none : next_obstacle();
        if (what == obstacle::none) {
            return UCS_ERR_BUSY;
        }
        wait_for(what);
        gate_.set(gate::has_pending, true);
        owner().turns().set_watched(*this, true);
    }
    count_wait();
    pending_.push_back(request, flags);
    return UCS_OK;
}

void reliable_ep::pending_purge(uct_pending_purge_callback_t callback, void* arg) noexcept {
    pending_.purge(callback, arg);
    gate_.set(gate::has_pending, !pending_.empty());
}

// Its turns in progress.

unsigned reliable_ep::serve() noexcept {
    unsigned callbacks = has_news_.load(std::memory_order_relaxed) ? read_all_news() : 0;
    if (life_.current() == phase::invalidated) {
        fail(failure(link_loss::invalidated));
    }
    if (gate_.has(gate::peer_gone) && !pending_.empty()) {
        fail_for_lost_peer();
    }
    if (life_.has_ended()) {
        return callbacks + wind_down();
    }
    const bool has_moved = step(callbacks);
    const bool is_due = !pending_.empty() || has_own_wqe() ||
                        (owes_ring_note() && !gate_.has(gate::unconnected | gate::peer_gone));
    if (!life_.has_ended() && is_due) {
        has_moved ? owner().turns().wake(*this) : wait_for(next_obstacle());
    }
    update_watch();
    return callbacks;
}

// True if it got on.
bool reliable_ep::step(unsigned& callbacks) noexcept {
    const bool has_slot = may_post();
    if (has_own_wqe()) {
        return post_own_wqe(has_slot);
    }
    if (has_slot && owes_ring_note()) {
        post_ring_note();
        return true;
    }
    const bool has_moved = has_slot && !pending_.empty() && dispatch_pending();
    callbacks += has_moved ? 1 : 0;
    return has_moved;
}

bool reliable_ep::dispatch_pending() noexcept {
    is_dispatching_ = true;
    const ucs_status_t status = pending_.dispatch_one();
    is_dispatching_ = false;
    gate_.set(gate::has_pending, !pending_.empty());
    return status == UCS_OK || status == UCS_INPROGRESS;
}

void reliable_ep::notify(lock_proof held) noexcept {
    has_news_ = true;
    owner().endpoints().notify(held, *this);
}

unsigned reliable_ep::read_all_news() noexcept {
    reliable_iface& home = owner();
    {
        const async_guard guard(home.lock());
        has_news_ = false;
        read_news(guard);
    }
    // One at a time, since a callback may destroy the endpoint, which finishes the rest.
    unsigned callbacks = 0;
    while (!cpu_atomics_.is_idle()) {
        tx_op* op = cpu_atomics_.take_answered(async_guard(home.lock()));
        if (op == nullptr) {
            break;
        }
        order_.on_cpu_atomics(!cpu_atomics_.is_idle());
        home.tx().finish(*op, UCS_OK);
        ++callbacks;
    }

    const async_guard guard(home.lock());
    if (cpu_atomics_.was_refused(guard)) {
        fail({UCS_ERR_CONNECTION_RESET,
              "remote access error in a 32-bit atomic; check the remote key and address, and that "
              "the peer still has the region registered and writable"});
    }
    if ((link_news_.loss != link_loss::none || gate_.has(gate::peer_gone)) &&
        (link_news_.lost_data || cpu_atomics_.awaits_reply(guard))) {
        fail_for_lost_peer();
    }
    if (std::exchange(link_news_.is_silent, false) && can_probe()) {
        probe();
    }
    update_expectation(guard);
    return callbacks;
}

void reliable_ep::on_reply(lock_proof held, control::kind kind,
                           std::span<const std::byte> bytes) noexcept {
    if (const auto reply = read_wire<control::atomic_reply>(bytes);
        reply && kind == control::kind::atomic_reply) {
        cpu_atomics_.on_reply(held, *reply);
    }
    notify(held);
}

void reliable_ep::expect_transport_reply(lock_proof held, bool expects) noexcept {
    expects_transport_reply_ = expects;
    update_expectation(held);
}

void reliable_ep::update_expectation(lock_proof held) noexcept {
    const bool expects =
        attached_link() != nullptr && (expects_transport_reply_ || cpu_atomics_.awaits_reply(held));
    if (std::exchange(is_counted_as_expecting_, expects) != expects) {
        owner().control().expect_replies(held, expects ? 1 : -1);
    }
}

void reliable_ep::update_watch() noexcept {
    const bool waits = was_refused_ || is_counted_as_expecting_ || gate_.has(gate::awaits_answer);
    owner().turns().set_watched(*this, delays_flush() || (!life_.has_ended() && waits));
}

// Nothing of ours is on the wire while we wait for a peer, so its death would go unnoticed.
void reliable_ep::watch() noexcept {
    if (!life_.has_ended()) {
        const async_guard guard(owner().lock());
        if (link* peer = attached_link();
            peer != nullptr && (is_blocked() || is_counted_as_expecting_)) {
            owner().control().links(guard).keep_alive(*peer);
        }
    }
    was_refused_ = false;
    update_watch();
}

// The endpoint's own WQEs.

void reliable_ep::post_note(control::kind kind, std::span<const std::byte> bytes,
                            be32 immediate) noexcept {
    wqe_image image{};
    image.set_control(engine::opcode::send_immediate,
                      engine::write_inline_one_chunk(image.data(), sizeof(engine::ctrl_seg), 0,
                                                     bytes.data(), bytes.size()),
                      words_.srqn_bits, immediate | control::immediate_of(kind));
    submit(image, nullptr);
}

// A full queue is waiting for the peer's answer anyway.
void reliable_ep::post_probe(uint64_t address, be32 rkey, unsigned length,
                             be32 immediate) noexcept {
    if (gate_.has(gate::unconnected | gate::peer_gone | gate::ended) || !queue_->has_room() ||
        !owner().tx().has_cq_room_for(*queue_)) {
        return;
    }
    static constexpr std::array<std::byte, engine::wqe_chunk> zeros{};
    wqe_image image{};
    engine::write_remote(image.data(), address, rkey);
    image.set_control(engine::opcode::write,
                      engine::write_inline_one_chunk(image.data(), engine::atomic_offset, 0,
                                                     zeros.data(), length),
                      words_.srqn_bits, immediate);
    submit(image, nullptr);
}

// From the first note to the last, every send is marked, and counted in the ring's footers.
void reliable_ep::post_ring_note() noexcept {
    constexpr be32 mark = immediate::of_kind(immediate::behind_ring);
    const control::kind kind = ring_.take_note();
    const bool is_accepted = kind == control::kind::ring_accepted;
    ucs_debug("%s: ep %p %s an eager ring", owner().name(), static_cast<void*>(this),
              is_accepted ? "accepts" : "releases");
    ring_.count_send();
    post_note(kind, {}, words_.immediate | mark | spend_credit());
    words_.immediate =
        is_accepted ? words_.immediate | mark : words_.immediate & be32(~mark.host());
}

// Flushes, and atomics for the peer's CPU. Only one of the two paths has work at a time.

bool reliable_ep::has_adapter_work() const noexcept {
    return gate_.has(gate::has_replay) || (queue_ != nullptr && queue_->has_work_of(*this));
}

bool reliable_ep::delays_flush() const noexcept {
    if (life_.has_ended()) {
        return life_.is_draining();
    }
    return gate_.has(gate::has_pending | gate::has_replay | gate::behind_cpu_atomics) ||
           life_.current() == phase::invalidated;
}

tx_op* reliable_ep::new_flush(uct_completion_t* completion) noexcept {
    tx_op* flush = owner().tx().records().get();
    if (flush != nullptr) {
        flush->begin(*this, tx_op::role::flush, completion);
    }
    return flush;
}

ucs_status_t reliable_ep::flush(unsigned flags, uct_completion_t* completion) noexcept {
    if ((flags & UCT_FLUSH_FLAG_CANCEL) != 0) {
        return cancel(completion);
    }
    // A peer that has left may well have got everything first.
    if (const ucs_status_t status =
            pass_gate(gate::unconnected | gate::behind_cpu_atomics | gate::peer_gone)) {
        return status;
    }
    if (cpu_atomics_.is_idle() && !has_adapter_work()) {
        return UCS_OK;
    }
    tx_op* flush = completion != nullptr ? new_flush(completion) : nullptr;
    if (completion != nullptr && flush == nullptr) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (cpu_atomics_.is_idle()) {
        flush != nullptr ? queue_->append_flush(*flush) : queue_->request_signal();
    } else if (flush != nullptr) {
        cpu_atomics_.append_flush(async_guard(owner().lock()), *flush);
    }
    return UCS_INPROGRESS;
}

ucs_status_t reliable_ep::send_cpu_atomic(control::atomic_request request, void* result,
                                          uct_completion_t* completion) noexcept {
    if (const ucs_status_t status = pass_gate(gate::unconnected | gate::behind_cpu_atomics)) {
        return status;
    }
    // It needs no QP, but only through one can we ask whether a silent peer is just stopped.
    if (gate_.has(gate::unconnected)) [[unlikely]] {
        on_refusal(wait_reason::connection);
    }
    reliable_iface& home = owner();
    if (!order_.lets_cpu_atomic_go(cpu_atomics_.is_idle() && has_adapter_work())) {
        queue_->request_signal();
        return UCS_ERR_NO_RESOURCE;
    }
    if (!cpu_atomics_.has_room() || !home.tx().records().ensure_free()) {
        return UCS_ERR_NO_RESOURCE;
    }
    const async_guard guard(home.lock());
    if (attached_link() == nullptr) {
        if (const ucs_status_t status = attach_to_channel(guard)) {
            return status;
        }
    }
    tx_op& op = home.tx().records().take();
    const bool is_half = request.bytes.host() == sizeof(uint32_t);
    const tx_op::role fetch = is_half ? tx_op::role::fetch32 : tx_op::role::fetch64;
    op.begin(*this, result != nullptr ? fetch : tx_op::role::plain, completion);
    op.target = result;
    op.value = 0;
    cpu_atomics_.on_sent(guard, op);
    order_.on_cpu_atomics(true);
    request.endpoint = be64(id_);
    home.control().send(guard, *attached_link(), control::kind::atomic_request, request, true);
    update_expectation(guard);
    home.turns().set_watched(*this, true);
    return result != nullptr ? UCS_INPROGRESS : UCS_OK;
}

ucs_status_t reliable_ep::attach_to_channel(lock_proof held) noexcept {
    reliable_iface& home = owner();
    // A link that was lost takes the atomics that were on it along, and the endpoint with them.
    if (cpu_atomics_.awaits_reply(held) || gate_.has(gate::peer_gone)) {
        fail_for_lost_peer();
        return life_.refusal();
    }
    if (!home.control().is_possible()) {
        ucs_error("%s: 32-bit atomics need UD, which this libmlx4 does not allow", home.name());
        return UCS_ERR_UNSUPPORTED;
    }
    link_news_ = {};
    return abi::at_c_boundary(home.name(), [&] {
        home.control().links(held).attach(*this, peer_);
        return UCS_OK;
    });
}

// The end.

void reliable_ep::on_link_lost(const link&, link_loss loss, bool lost_data) noexcept {
    link_news_.loss = loss;
    link_news_.lost_data |= lost_data;
    notify(lock_proof::of_handler());
}

bool reliable_ep::can_probe() const noexcept {
    return !gate_.has(gate::unconnected | gate::peer_gone | gate::ended);
}

void reliable_ep::on_link_silent() noexcept {
    link_news_.is_silent = true;
    notify(lock_proof::of_handler());
}

void reliable_ep::lose_peer(const failure& cause) noexcept {
    ucs_debug("%s: ep %p has lost its peer: %s", owner().name(), static_cast<void*>(this),
              cause.reason());
    life_.note_loss(cause);
    gate_.set(gate::peer_gone, true);
    notify(async_guard(owner().lock()));
}

void reliable_ep::fail_for_lost_peer() noexcept {
    const async_guard guard(owner().lock());
    if (!life_.has_cause()) {
        life_.note_loss(failure(link_news_.loss));
    }
    fail(life_.cause());
}

ucs_status_t reliable_ep::invalidate() noexcept {
    life_.invalidate();
    owner().turns().set_watched(*this, true);
    owner().turns().wake(*this);
    return UCS_OK;
}

void reliable_ep::end(phase next, const failure& cause) noexcept {
    const bool had_ended = life_.has_ended();
    life_.end(next, cause);
    if (had_ended) {
        return;
    }
    reliable_iface& home = owner();
    ucs_debug("%s: ep %p ends: %s", home.name(), static_cast<void*>(this), life_.cause().reason());
    gate_.set(gate::ended, true);
    stop_sending();
    const async_guard guard(home.lock());
    while (tx_op* op = cpu_atomics_.take_any(guard)) {
        life_.abandon(*op);
    }
    expect_transport_reply(guard, false);
    home.turns().set_watched(*this, true);
    home.turns().wake(*this);
}

ucs_status_t reliable_ep::cancel(uct_completion_t* completion) noexcept {
    end(phase::canceling, {UCS_ERR_CANCELED, ""});
    if (!life_.has_abandoned() && !has_adapter_work()) {
        return UCS_OK;
    }
    return abi::at_c_boundary(owner().name(), [&] {
        if (completion != nullptr) {
            life_.await_cancellation(*completion);
        }
        return UCS_INPROGRESS;
    });
}

unsigned reliable_ep::wind_down() noexcept {
    reliable_iface& home = owner();
    if (has_adapter_work()) {
        queue_->request_signal();
        queue_->waiters().push_back(*this);
        return 0;
    }
    {
        const async_guard guard(home.lock());
        disconnect(guard);
        if (attached_link() != nullptr) {
            home.control().links(guard).detach(*this);
        }
        update_expectation(guard);
    }
    unsigned callbacks = life_.finish_operations(home.tx());
    if (life_.close()) {
        peer_name peer = channel::name_of(peer_);
        peer.qpn = peer_qpn_;
        home.report_failure(this, life_.cause().status(), peer, life_.cause().reason(),
                            was_checked_                     ? watched_by::user
                            : gate_.has(gate::awaits_answer) ? watched_by::transport
                                                             : watched_by::nobody);
        ++callbacks;
    }
    if (life_.current() == phase::destroyed) {
        delete this;
    } else {
        update_watch();
    }
    return callbacks;
}

void reliable_ep::destroy() noexcept {
    if (const unsigned forgotten = pending_.purge(nullptr, nullptr)) {
        ucs_warn("%s: destroying an endpoint with %u pending requests; purge them first",
                 owner().name(), forgotten);
    }
    end(phase::destroyed, {UCS_ERR_CANCELED, ""});

    // On a shared queue its WQEs stay, and their records with them, but nobody hears of them.
    const auto is_ours = [&](const tx_op& op) { return op.owner == this; };
    while (tx_op* op = queue_ != nullptr ? queue_->ops().find(is_ours) : nullptr) {
        op->owner = nullptr;
        op->then = op->then == tx_op::role::flush ? op->then : tx_op::role::plain;
        if (uct_completion_t* completion = std::exchange(op->completion, nullptr)) {
            abi::complete(*completion, UCS_ERR_CANCELED);
        }
    }
    life_.finish_operations(owner().tx());
    owner().turns().wake(*this);
}

} // namespace mlx4
