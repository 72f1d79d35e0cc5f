// SPDX-License-Identifier: BSD-3-Clause
// Opens and closes sessions, and routes messages and requests to them.
#include "iface/xrc/sessions.h"

#include "engine/error.h"
#include "iface/failure.h"
#include "protocol/xrc_join.h"

#include <sys/mman.h>

namespace mlx4 {
namespace {

// A sender that has taken us for dead may still have messages on the way. They are delivered until
// its slot is reused, so that happens only once this many slots are retired.
constexpr unsigned slots_in_quarantine = 1024;

} // namespace

xrc_sessions::xrc_sessions(reliable_iface& iface, const uct_iface_params_t& params,
                           xrc_domain& domain, unsigned small_buffers,
                           std::function<void(lock_proof)> activate)
    : iface_(iface), domain_(domain), activate_(std::move(activate)),
      small_layout_(params, 0, small_buffer_size),
      later_small_layout_(receive_layout::never_kept(params, small_buffer_size)),
      later_large_layout_(receive_layout::never_kept(params, iface.layout().payload_size)),
      small_buffers_(std::min(small_buffers, iface.options().receive.max_buffers - 1)),
      targets_(iface, domain) {
    void* pages = mmap(nullptr, max_sessions * sizeof(session_slot), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) {
        throw std::bad_alloc();
    }
    slots_ = static_cast<session_slot*>(pages);
}

xrc_sessions::~xrc_sessions() {
    records_.clear();
    delete first_pair();
    munmap(slots_, max_sessions * sizeof(session_slot));
}

unsigned xrc_sessions::receive_cqes() const noexcept {
    return srq_pair::cq_entries(small_buffers_);
}

srq_feeder* xrc_sessions::feeder_of(engine::completion entry) const noexcept {
    for (srq_pair* pair = first_pair(); pair != nullptr; pair = pair->next()) {
        if (entry.srqn() == pair->large().srqn()) {
            return &pair->large();
        }
        if (entry.srqn() == pair->small().srqn()) {
            return &pair->small();
        }
    }
    ucs_error("%s: ignoring a completion for the unknown SRQ 0x%x", iface_.name(), entry.srqn());
    return nullptr;
}

void xrc_sessions::make_due(xrc_session& sender) noexcept {
    if (!due_.holds(sender)) {
        due_.push_back(sender);
    }
    iface_.publish_soon();
}

void xrc_sessions::receive_other(engine::completion entry) noexcept {
    srq_feeder* const from = feeder_of(entry);
    if (from == nullptr) {
        return;
    }
    // Credits do not count the large buffers, so repost those before their SRQ runs low.
    if (4 * ++unpublished_ >= from->stock()) {
        iface_.publish_soon();
    }
    const session_slot& slot = slots_[slot_index_of(entry.immediate())];
    if (key_of(entry, UINT8_MAX) != slot.key.load(std::memory_order_acquire)) [[unlikely]] {
        receive_unlisted(entry, *from);
    } else if (slot.session->receive(entry, *from)) {
        make_due(*slot.session);
    }
}

// Handles a message whose key is not in its slot. It came through a session's earlier target QP,
// or for a session that is retired, or from a process that means an earlier owner of the SRQ.
void xrc_sessions::receive_unlisted(engine::completion entry, srq_feeder& from) noexcept {
    const uint8_t flags = immediate::kind_of(entry.immediate());
    const uint16_t index = slot_index_of(entry.immediate());
    xrc_session* live = nullptr;
    bool is_in_order = false;
    {
        const async_guard guard(iface_.lock());
        const record* known = index < records_.size() ? &records_[index] : nullptr;
        if (known != nullptr && std::ranges::count(known->keys, key_of(entry, UINT8_MAX)) > 0) {
            live = known->status != record::state::retired ? known->session.get() : nullptr;
            is_in_order = live == nullptr && !known->session->has_gap(guard);
        } else if (!std::exchange(has_warned_of_stranger_, true)) {
            ucs_diag("%s: dropping messages that are meant for an earlier owner of SRQ 0x%x",
                     iface_.name(), entry.srqn());
        }
    }
    if (live != nullptr) {
        live->receive(entry, from);
        make_due(*live);
        return;
    }
    if (is_in_order && (flags & immediate::behind_ring) != 0) {
        iface_.rings().on_send_behind_ring(index); // the ring can outlive its session by a moment
    }
    if (is_in_order && (flags & immediate::is_control) == 0) {
        from.deliver(iface_, entry, flags & immediate::id_mask);
    } else {
        from.recycle(entry);
    }
    iface_.publish_soon(); // the sender had no credit for this buffer, so repost it at once
}

void xrc_sessions::on_receive_error(engine::completion entry) noexcept {
    if (srq_feeder* from = feeder_of(entry)) {
        from->recycle(entry);
        iface_.publish_soon();
    }
}

void xrc_sessions::publish() noexcept {
    for (srq_pair* pair = first_pair(); pair != nullptr; pair = pair->next()) {
        pair->publish();
    }
    unpublished_ = 0;
    if (due_.empty()) {
        return;
    }
    const async_guard guard(iface_.lock());
    while (!due_.empty()) {
        xrc_session& sender = due_.pop_front();
        if (sender.try_renew(guard)) [[likely]] {
            continue;
        }
        sender.replenish(guard);
        if (sender.credits() == 0 && sender.attached_link() != nullptr) [[unlikely]] {
            waiting_.push_back(sender);
        }
    }
}

unsigned xrc_sessions::poll_pair(srq_pair& pair) noexcept {
    engine::cq_reader& reader = pair.own_reader();
    unsigned count = 0;
    for (; count < iface_.options().max_poll && reader.ready(); ++count) {
        const engine::completion entry = reader.take();
        entry.is_message() ? receive(entry) : on_receive_error(entry);
    }
    if (count > 0) {
        reader.publish();
    }
    return count;
}

unsigned xrc_sessions::attend(bool is_raised) noexcept {
    srq_pair* const first = first_pair();
    if (first == nullptr) {
        return 0;
    }
    unsigned events = 0;
    for (srq_pair* pair = first->next(); pair != nullptr; pair = pair->next()) {
        events += poll_pair(*pair);
    }
    if (is_raised) {
        for (srq_pair* pair = first; pair != nullptr; pair = pair->next()) {
            pair->small().restock();
            pair->large().restock();
        }
        {
            const async_guard guard(iface_.lock());
            while (!waiting_.empty()) {
                due_.push_back(waiting_.pop_front());
            }
        }
        retire_closed();
    }
    if (events > 0 || !due_.empty()) {
        publish();
    }
    return events;
}

void xrc_sessions::retire_closed() noexcept {
    const auto next_finished = [this]() -> xrc_session* {
        const async_guard guard(iface_.lock());
        return closed_.find([&](xrc_session& ended) {
            iface_.rings().abandon(ended.name().index, ended.srqs().reader());
            return !ended.srqs().reader().ready() &&
                   static_cast<int>(ticks_ - records_[ended.name().index].drained_at) >= 0;
        });
    };
    while (xrc_session* ended = next_finished()) {
        due_.remove(*ended);
        const async_guard guard(iface_.lock());
        waiting_.remove(*ended);
        ended->finish(guard);
        ended->srqs().publish(); // its credits are about to be another sender's
        records_[ended->name().index].status = record::state::retired;
        retired_.push_back(*ended);
        ++retired_count_;
    }
}

bool xrc_sessions::prepare_to_sleep(lock_proof held) noexcept {
    bool may_sleep = true;
    for (srq_pair* pair = first_pair(); pair != nullptr && pair->next() != nullptr;) {
        pair = pair->next();
        may_sleep &= pair->prepare_to_sleep(held);
    }
    return may_sleep;
}

// Closes the sessions whose senders have left a ping unanswered for `patience`, but only if there
// are `at_least` so many of them.
void xrc_sessions::drop_silent(lock_proof held, duration patience, size_t at_least) noexcept {
    const auto is_silent = [&](const record& entry) {
        const link* peer = entry.session->attached_link();
        return peer != nullptr && peer->silence() > patience;
    };
    if (std::cmp_less(std::ranges::count_if(records_, is_silent), at_least)) {
        return;
    }
    for (const record& entry : records_) {
        if (is_silent(entry)) {
            iface_.control().links(held).give_up(*entry.session->attached_link());
        }
    }
}

// A dead sender cannot be told from one that a debugger has stopped. So a silent sender keeps its
// session until an SRQ pair is full. Only then are the senders pinged, a few on each tick.
void xrc_sessions::reclaim(lock_proof held) noexcept {
    const duration timeout = iface_.options().control.peer_timeout;
    const size_t round = std::max<size_t>(timeout / 4 / reliable_iface::tick_period, 1);
    const bool has_refused = std::exchange(has_refused_a_sender_, false);
    if (std::exchange(has_filled_a_pair_, false) || has_refused) {
        ticks_of_pings_ = round;
    }
    if (ticks_of_pings_ > 0) {
        --ticks_of_pings_;
        for (size_t index = ticks_ % round; index < records_.size(); index += round) {
            if (link* peer = records_[index].session->attached_link()) {
                iface_.control().links(held).keep_alive(*peer);
            }
        }
    }
    if (has_refused) {
        drop_silent(held, timeout / 4, 1); // the new sender tries for one time-out only
    } else if (ticks_ % round == 0 && first_pair() != nullptr &&
               !first_pair()->budget(held).has_room()) {
        drop_silent(held, 4 * timeout, (by_name_.size() + 1) / 2); // they displace live ones
    }
}

bool xrc_sessions::tick(lock_proof held) noexcept {
    ++ticks_;
    for (srq_pair* pair = first_pair(); pair != nullptr; pair = pair->next()) {
        pair->tick(held);
    }
    reclaim(held);
    targets_.tick(held);
    return !waiting_.empty() || !closed_.empty();
}

void xrc_sessions::on_request(lock_proof held, link& from, control::kind kind,
                              std::span<const std::byte> bytes) noexcept {
    if (kind == control::kind::open) {
        if (const auto request = read_wire<control::open>(bytes)) {
            open(held, from, *request);
        }
        return;
    }
    const auto word = read_wire<control::word>(bytes);
    const auto found = word ? by_name_.find({from.peer_id, word->endpoint.host()}) : by_name_.end();
    if (!word || found == by_name_.end()) {
        return;
    }
    record& entry = records_[found->second];
    xrc_session& sender = *entry.session;
    if (kind == control::kind::close) {
        close(held, entry, word->value.host() != 0);
    } else if (kind == control::kind::want) {
        sender.on_want(held, word->value.host());
    }
}

// The senders of the first pair get the usual window. A later pair saves memory: its senders get
// the least window, and handlers have to copy the messages that they keep.
srq_pair& xrc_sessions::pair_with_room(lock_proof held) {
    srq_pair* last = nullptr;
    for (srq_pair* pair = first_pair(); pair != nullptr; pair = pair->next()) {
        if (pair->budget(held).has_room()) {
            return *pair;
        }
        last = pair;
    }
    const bool is_first = last == nullptr;
    const unsigned per_sender =
        is_first ? credit_budget::usual_window - 1 : credit_budget::least_window;
    auto made = std::make_unique<srq_pair>(
        iface_, srq_pair::spec{.small_layout = is_first ? small_layout_ : later_small_layout_,
                               .large_layout = is_first ? iface_.layout() : later_large_layout_,
                               .sizes = {.credits = small_buffers_,
                                         .max_senders = std::max(small_buffers_ / per_sender, 1U)},
                               .large = iface_.options().receive,
                               .domain = domain_.open(iface_.adapter()),
                               .cq = is_first ? &iface_.cq() : nullptr,
                               .reader = &iface_.reader()});
    srq_pair& pair = *made;
    ucs_debug("%s: new SRQs 0x%x and 0x%x", iface_.name(), pair.small().srqn(),
              pair.large().srqn());
    if (is_first) {
        first_pair_.store(made.release(), std::memory_order_release);
    } else {
        last->set_next(held, std::move(made));
        iface_.signal().set(attention::has_more_cqs, true);
        iface_.signal().raise(); // so that a sleeping user arms the new CQ
    }
    return pair;
}

xrc_sessions::record& xrc_sessions::record_for(lock_proof held, link& from,
                                               const control::open& request) {
    const session_name name(from.peer_id, request.endpoint.host());
    if (const auto known = by_name_.find(name); known != by_name_.end()) {
        return records_[known->second];
    }
    const bool is_full = records_.size() == max_sessions;
    const bool reuse = retired_count_ > (is_full ? 0 : slots_in_quarantine);
    if (is_full && !reuse) {
        fail(EMFILE, "an xrc_mlx4 interface can hear from at most %u endpoints; use ud_mlx4",
             max_sessions);
    }
    srq_pair& pair = pair_with_room(held);
    pair.prepare_for_sender(held);
    const uint16_t index = reuse ? retired_.front().name().index : records_.size();
    const unsigned own_window = iface_.options().credit_window;
    const auto index_bytes = std::bit_cast<std::array<uint8_t, 2>>(index);
    record fresh;
    fresh.counter = std::make_unique<order_counter>(held, iface_.control().atomics());
    fresh.session = std::make_unique<xrc_session>(
        iface_, static_cast<session_owner&>(*this), pair, slots_[index],
        xrc_session::identity{name.first, name.second, index},
        std::min(own_window != 0 ? own_window : UINT_MAX, request.max_window.host()));
    const uint8_t tag = request.tag & immediate::tag_mask;
    fresh.handle =
        std::bit_cast<be32>(std::array<uint8_t, 4>{0, tag, index_bytes[0], index_bytes[1]});
    fresh.keys.reserve(1);
    fresh.drained_at = ticks_;
    records_.reserve(std::bit_ceil(records_.size() + 1));
    by_name_.emplace(name, index);

    retired_count_ -= reuse ? 1 : 0;
    record& made = reuse ? records_[index] : records_.emplace_back();
    made = std::move(fresh);
    made.session->start(held);
    has_filled_a_pair_ |= !pair.budget(held).has_room();
    if (made.session->credits() == 0) {
        waiting_.push_back(*made.session);
    }
    channel::attach(*made.session, from);
    ucs_debug("%s: session %u is open, with %u credits", iface_.name(), index,
              made.session->credits());
    return made;
}

void xrc_sessions::admit(lock_proof held, link& from, const control::open& request,
                         control::opened& reply) {
    activate_(held);
    xrc_targets::handle target = targets_.open(held, request);
    if (target.empty()) {
        reply.result = be32(control::opened::target_gone);
        return;
    }
    record& entry = record_for(held, from, request);
    reply.target_qpn = be32(target.front().qp->qp_num);
    reply.handle = entry.handle;
    entry.keys.push_back(
        engine::completion::qp_and_immediate(reply.target_qpn.host(), entry.handle));
    slots_[entry.session->name().index].key.store(entry.keys.back(), std::memory_order_release);
    entry.target = std::move(target);
    reply.small_srqn = be32(entry.session->srqs().small().srqn());
    reply.large_srqn = be32(entry.session->srqs().large().srqn());
    reply.counter_rkey = entry.counter->place().key;
    reply.counter_address = be64(entry.counter->place().address);
    reply.counter_id = be32(entry.counter->id());
    reply.grant = be64(entry.session->grant().packed());
    reply.result = be32(control::opened::ok);
}

void xrc_sessions::open(lock_proof held, link& from, const control::open& request) noexcept {
    control::opened reply{};
    reply.endpoint = request.endpoint;
    // Drain the old target even if we then refuse the session: the sender reports a stopped QP only
    // once.
    if (const auto known = by_name_.find({from.peer_id, request.endpoint.host()});
        known != by_name_.end() && request.stopped_old_qp != 0) {
        drain_target(held, records_[known->second]);
    }
    try {
        admit(held, from, request, reply);
    } catch (const std::exception& problem) {
        const control::opened::outcome refusal = refusal_of(request, is_lack_of_memory(problem));
        ucs_log(refusal == control::opened::busy ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
                "%s: cannot accept a connection: %s", iface_.name(), problem.what());
        reply.result = be32(refusal);
        has_refused_a_sender_ = true;
    }
    iface_.control().send(held, from, control::kind::opened, reply, false);
}

void xrc_sessions::drain_target(lock_proof held, record& entry) noexcept {
    targets_.drain(held, std::exchange(entry.target, {}));
    entry.drained_at = ticks_ + xrc_targets::drain_ticks;
}

void xrc_sessions::close(lock_proof held, record& ended, bool must_drain) noexcept {
    xrc_session& sender = *ended.session;
    MLX4_ASSERT(ended.status == record::state::open);
    ucs_debug("%s: session %u is closed", iface_.name(), sender.name().index);
    ended.status = record::state::closed;
    if (must_drain) {
        drain_target(held, ended);
    }
    ended.target.clear();
    iface_.control().links(held).detach(sender);
    by_name_.erase({sender.name().peer, sender.name().endpoint});
    closed_.push_back(sender);
    iface_.signal().raise();
}

// The target QP is drained only if the sender's QP is dead. After a reset, or when it is we who
// close, the sender may still use that target to reach the other ranks of this node.
void xrc_sessions::on_sender_lost(lock_proof held, xrc_session& ended, link_loss loss) noexcept {
    close(held, records_[ended.name().index],
          loss == link_loss::timeout || (loss == link_loss::goodbye && !is_leaving_));
}

} // namespace mlx4
