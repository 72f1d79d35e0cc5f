// SPDX-License-Identifier: BSD-3-Clause
// Offers, recalls and frees eager rings.
#include "iface/reliable/ring_set.h"

#include "engine/error.h"

namespace mlx4 {

ring_set::ring::ring(const device& adapter, size_t bytes)
    : pages(adapter.place().map<std::byte>("an eager ring", bytes)), reader({pages.get(), bytes}) {}

ring_set::ring_set(interface& iface, control_channel& control, const ring_sizes& sizes)
    : sizes_(sizes), policy_(sizes.most_rings), iface_(iface), control_(control),
      watch_(iface, [this](lock_proof held) { watch_for_sleeper(held); }) {}

ring_set::~ring_set() {
    while (cursor_ != nullptr) {
        remove(*cursor_);
    }
}

ring_set::ring* ring_set::find(auto&& matches) const noexcept {
    ring* at = cursor_;
    for (unsigned left = count_; left > 0; --left, at = at->next) {
        if (matches(*at)) {
            return at;
        }
    }
    return nullptr;
}

ring_set::ring* ring_set::of(source from) const noexcept {
    return find([from](const ring& each) { return each.from == from; });
}

// A lone message needs no loop, and so no register is saved for it.
MLX4_NOINLINE unsigned ring_set::deliver_landed(ring& source_ring) noexcept {
    cursor_ = source_ring.next;
    ring_reader::message first;
    if (source_ring.reader.check_landed(first) != ring_reader::head::ready ||
        !source_ring.reader.is_alone(first)) [[unlikely]] {
        return deliver(source_ring, sizes_.max_poll);
    }
    source_ring.reader.consume(first);
    iface_.invoke_am(first.id, first.data, first.length, 0);
    return 1;
}

// A handler may abandon the ring, but nothing frees it meanwhile.
unsigned ring_set::deliver(ring& source_ring, unsigned most) noexcept {
    ring_reader& reader = source_ring.reader;
    for (unsigned count = 0; count < most; ++count) {
        ring_reader::message next{};
        if (const ring_reader::head found = reader.peek(next); found != ring_reader::head::ready)
            [[unlikely]] {
            if (found == ring_reader::head::malformed) {
                // Without its key, the sender's next write fails its endpoint.
                ucs_error("%s: a peer has written something other than a message to its eager "
                          "ring, which is closed; if this recurs, set UCX_MLX4_EAGER_RINGS=0 and "
                          "report it",
                          iface_.name());
                remove(source_ring);
            }
            return count;
        }
        reader.consume(next);
        iface_.invoke_am(next.id, next.data, next.length, 0);
        if (reader.leave_full_segment()) [[unlikely]] {
            source_ring.status.segments_read = be32(reader.segments_read());
            send_room(source_ring);
        }
    }
    return most;
}

void ring_set::on_send_behind_ring(source from) noexcept {
    ring* found = of(from);
    if (found != nullptr && found->reader.has_landed()) {
        deliver(*found, UINT_MAX);
        found = of(from);
    }
    if (found != nullptr) {
        found->reader.count_send();
    }
}

void ring_set::on_released(source from) noexcept {
    if (ring* found = of(from)) {
        remove(*found);
    }
}

void ring_set::on_report(ring_sender& sender, source from, unsigned messages,
                         bool are_short) noexcept {
    if (sizes_.most_rings == 0) {
        return;
    }
    // A sender with a ring may be using the SRQ only because our word of room was lost.
    const ring* const own = of(from);
    if (own != nullptr) {
        send_room(*own);
    }
    const ring_policy::verdict verdict =
        policy_.on_report(sender.history, messages, are_short && own == nullptr, count_);
    if (verdict.due.interval > 0) {
        review(verdict.due);
    }
    if (verdict.offer) {
        offer(sender, from);
    }
}

void ring_set::send_room(const ring& read) noexcept {
    const async_guard guard(iface_.lock());
    if (link* peer = read.sender != nullptr ? read.sender->link_to_sender(guard) : nullptr) {
        control_.send_unreliably(
            guard, *peer, control::kind::ring_room, read.status.endpoint.host(),
            uint64_t{read.status.serial.host()} << 32 | read.status.segments_read.host());
    }
}

// A ring only adds speed, so without memory for one the sender simply goes on as it was.
void ring_set::offer(ring_sender& sender, source from) noexcept {
    const async_guard guard(iface_.lock());
    link* const peer =
        spare_lockable_bytes() >= sizes_.bytes ? sender.link_to_sender(guard) : nullptr;
    if (peer == nullptr) {
        return;
    }
    std::unique_ptr<ring> made;
    try {
        made = std::make_unique<ring>(iface_.adapter(), sizes_.bytes);
        made->memory =
            iface_.adapter().register_memory(made->reader.memory().data(), sizes_.bytes,
                                             IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    } catch (const std::exception& refused) {
        ucs_diag("%s: no eager ring for now: %s", iface_.name(), refused.what());
        iface_.counters().refused_registrations.add();
        return;
    }
    ring& fresh = *made.release();
    fresh.from = from;
    fresh.sender = &sender;
    fresh.status.endpoint = be64(sender.sender_id());
    fresh.status.address = be64(reinterpret_cast<uintptr_t>(fresh.reader.memory().data()));
    fresh.status.rkey = fresh.memory.key;
    fresh.status.size = be32(sizes_.bytes);
    fresh.status.serial = be32(++last_serial_);
    ucs_debug("%s: offering eager ring %u to sender 0x%x", iface_.name(), last_serial_, from);
    iface_.counters().rings_offered.add();

    if (cursor_ != nullptr) {
        fresh.next = std::exchange(cursor_->next, &fresh);
    }
    anchor_ = cursor_ = &fresh;
    ++count_;
    iface_.signal().set(attention::has_rings, true);
    control_.send(guard, *peer, control::kind::ring_status, fresh.status, true);
}

void ring_set::recall(ring& unwanted) noexcept {
    if (unwanted.sender != nullptr && unwanted.status.is_recalled.host() == 0) {
        ucs_debug("%s: recalling eager ring %u", iface_.name(), unwanted.status.serial.host());
        const async_guard guard(iface_.lock());
        unwanted.ticks_recalled = 1;
        unwanted.status.is_recalled = be32(1);
        if (link* peer = unwanted.sender->link_to_sender(guard)) {
            control_.send(guard, *peer, control::kind::ring_status, unwanted.status, true);
        }
    }
}

void ring_set::review(const ring_policy::review& due) noexcept {
    ring* idlest = nullptr;
    uint64_t least = UINT64_MAX;
    find([&](ring& each) {
        const uint64_t messages =
            each.reader.messages() - std::exchange(each.reviewed, each.reader.messages());
        if (std::exchange(each.is_new, false)) {
            return false;
        }
        if (due.is_cold(messages, sizes_.most_rings)) {
            recall(each);
        } else if (messages < least && each.status.is_recalled.host() == 0) {
            least = messages;
            idlest = &each;
        }
        return false;
    });
    if (idlest != nullptr && due.yields_to_busier_sender(least)) {
        recall(*idlest);
    }
}

void ring_set::remove(ring& ended) noexcept {
    ucs_debug("%s: freeing eager ring %u", iface_.name(), ended.status.serial.host());
    update_counters();
    const async_guard guard(iface_.lock());
    ring* before = &ended;
    while (before->next != &ended) {
        before = before->next;
    }
    before->next = ended.next;
    anchor_ = cursor_ = --count_ > 0 ? ended.next : nullptr;
    abandoned_ -= ended.sender == nullptr ? 1 : 0;
    iface_.signal().set(attention::has_rings, cursor_ != nullptr);
    delete &ended;
}

// The key goes first, so that nothing lands after the last look.
void ring_set::abandon(source from, const engine::cq_reader& cq) noexcept {
    if (ring* found = of(from); found != nullptr && found->sender != nullptr) {
        found->memory = {};
        found->sender = nullptr;
        found->cq = &cq;
        ++abandoned_;
        iface_.signal().raise();
    }
}

unsigned ring_set::finish_abandoned() noexcept {
    unsigned messages = 0;
    while (ring* ended =
               find([](const ring& each) { return each.sender == nullptr && !each.cq->ready(); })) {
        const source from = ended->from;
        messages += deliver(*ended, UINT_MAX);
        on_released(from);
    }
    return messages;
}

bool ring_set::prepare_to_sleep(lock_proof held) noexcept {
    policy_.on_arm();
    if (empty()) {
        return true;
    }
    constexpr unsigned ticks_of_watch = 5;
    bool has_message = false;
    find([&](ring& each) {
        recall(each);
        if (!std::exchange(each.has_sleeper, true)) {
            watching_ticks_ = ticks_of_watch;
        }
        has_message |= each.reader.has_landed();
        return false;
    });
    return !has_message &&
           (watching_ticks_ == 0 || abi::at_c_boundary(iface_.name(), [&] {
                                        watch_.run_every(held, std::chrono::milliseconds(1));
                                        return UCS_OK;
                                    }) == UCS_OK);
}

void ring_set::tick(lock_proof held) noexcept {
    constexpr unsigned ticks_between_doubts = 50;
    watching_ticks_ -= watching_ticks_ > 0 ? 1 : 0;
    ring* at = anchor_;
    for (unsigned left = count_; left > 0; --left, at = at->next) {
        if (at->sender != nullptr && at->ticks_recalled > 0 &&
            ++at->ticks_recalled % ticks_between_doubts == 0) {
            at->sender->on_recall_unanswered(held);
        }
    }
    watch_for_sleeper(held);
}

void ring_set::watch_for_sleeper(lock_proof held) noexcept {
    const bool sleeps = iface_.signal().user_sleeps();
    if (count_ == 0 || !sleeps || watching_ticks_ == 0) {
        watch_.stop(held);
    }
    const ring* at = anchor_;
    for (unsigned left = sleeps ? count_ : 0; left > 0; --left, at = at->next) {
        if (at->reader.has_landed()) {
            iface_.signal().raise();
        }
    }
}

void ring_set::update_counters() noexcept {
    find([this](ring& each) {
        iface_.counters().ring_messages.add(each.reader.messages() -
                                            std::exchange(each.counted, each.reader.messages()));
        return false;
    });
}

} // namespace mlx4
