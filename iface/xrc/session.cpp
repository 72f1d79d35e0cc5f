// SPDX-License-Identifier: BSD-3-Clause
// Delivers one sender's messages in order, and returns its credits.
#include "iface/xrc/session.h"

namespace mlx4 {

xrc_session::xrc_session(reliable_iface& iface, session_owner& owner, xrc_bank& bank,
                         session_slot& slot, const identity& name, unsigned max_window) noexcept
    : allowance(max_window), iface_(iface), owner_(owner), bank_(bank), slot_(slot), name_(name) {}

// The first period is short, so that a busy sender soon gets an eager ring.
void xrc_session::start(lock_proof held) noexcept {
    bank_.budget(held).admit(*this);
    slot_.small = &bank_.small();
    slot_.small_srqn = be32(bank_.small().srqn());
    slot_.session = this;
    start_period(held, ring_policy::least_report);
}

void xrc_session::start_period(lock_proof, unsigned at_most) noexcept {
    slot_.until_due = period_ = static_cast<int>(std::min(small_period(), at_most));
    large_period_ = large_period();
}

void xrc_session::finish(lock_proof held) noexcept {
    slot_.key.store(0, std::memory_order_relaxed);
    bank_.budget(held).dismiss(*this);
    order_ = held_.empty() ? order_ : order::broken;
    held_.clear();
    announced_ = {};
}

// The bytes of an announcement are gone by now, and so nothing behind it has a turn.
bool xrc_session::admits_late(lock_proof, uint8_t flags) noexcept {
    order_ = (flags & immediate::announces) == 0 ? order_ : order::broken;
    return order_ == order::intact;
}

void xrc_session::send_word(lock_proof held, control::kind kind, uint64_t value,
                            bool urgent) noexcept {
    if (link* peer = attached_link()) {
        iface_.control().send(held, *peer, kind, control::word{be64(name_.endpoint), be64(value)},
                              urgent);
    }
}

void xrc_session::on_want(lock_proof held, uint64_t last_grant) noexcept {
    must_grant_reliably_ = last_grant == grant().packed();
    if (!must_grant_reliably_) {
        send_word(held, control::kind::grant, grant().packed(), false);
    }
}

void xrc_session::replenish(lock_proof held) noexcept {
    link* const peer = attached_link();
    if (peer == nullptr) {
        return;
    }
    const uint64_t before = grant().packed();
    used_.messages = period_ - slot_.until_due;
    unreported_ += used_.messages - std::min(used_.large, used_.messages);
    bank_.budget(held).replenish(*this, std::exchange(used_, {}));
    start_period(held, UINT_MAX);
    if (const uint64_t now = grant().packed(); now != before) {
        if (std::exchange(must_grant_reliably_, false)) [[unlikely]] {
            send_word(held, control::kind::grant, now, false);
        } else {
            iface_.control().send_unreliably(held, *peer, control::kind::grant, name_.endpoint,
                                             now);
        }
    }
    if (unreported_ >= ring_policy::least_report) {
        report_to_rings();
    }
}

void xrc_session::report_to_rings() noexcept {
    // If it has a ring, it may be using the SRQ because it missed that there is room.
    if (may_have_ring_) {
        iface_.rings().remind(name_.index);
    }
    iface_.rings().on_report(*this, name_.index, std::exchange(unreported_, 0), true);
}

void xrc_session::send_recall() noexcept {
    send_word(async_guard(iface_.lock()), control::kind::recall, 0, true);
}

void xrc_session::send_status(const control::ring_status& status, bool only_room) noexcept {
    const async_guard guard(iface_.lock());
    may_have_ring_ = true;
    link* const peer = attached_link();
    if (peer != nullptr && only_room) {
        iface_.control().send_unreliably(guard, *peer, control::kind::ring_room, name_.endpoint,
                                         uint64_t{status.serial.host()} << 32 |
                                             status.segments_read.host());
    } else if (peer != nullptr) {
        control::ring_status addressed = status;
        addressed.endpoint = be64(name_.endpoint);
        iface_.control().send(guard, *peer, control::kind::ring_status, addressed, true);
    }
}

void xrc_session::on_link_lost(const link&, link_loss loss, bool) noexcept {
    owner_.on_sender_lost(lock_proof::of_handler(), *this, loss);
}

// Nothing more of this sender's can be delivered, and it is told to fail.
void xrc_session::refuse(lock_proof held, const char* why) noexcept {
    if (std::exchange(order_, order::broken) != order::broken) {
        ucs_error("%s: dropping a peer's messages, and failing its endpoint: %s", iface_.name(),
                  why);
        send_word(held, control::kind::stored, 1, true);
    }
}

bool xrc_session::on_piece(lock_proof held, std::span<const std::byte> bytes) noexcept {
    using enum announcement_receiver::outcome;
    if (order_ == order::broken) {
        return false;
    }
    try {
        const auto outcome = announced_.store(
            bytes, std::max(iface_.options().send.segment_size, max_short_message), small_held());
        if (outcome == whole) {
            send_word(held, control::kind::stored, 0, false);
        } else if (outcome == refused) {
            refuse(held, "a message is malformed, or longer than SEG_SIZE here");
        }
        return outcome == whole && order_ == order::holding;
    } catch (const std::bad_alloc&) {
        refuse(held, "out of memory");
        return false;
    }
}

bool xrc_session::is_due() const noexcept {
    return slot_.until_due <= 0 || used_.lacked_large ||
           (used_.large > 0 && used_.large >= large_period_);
}

// For the oldest message that is not delivered.
bool xrc_session::must_hold(uint8_t flags) noexcept {
    if ((flags & immediate::announces) == 0) [[likely]] {
        return false;
    }
    const async_guard guard(iface_.lock());
    if (order_ != order::broken) {
        order_ = announced_.has_message() ? order::intact : order::holding;
    }
    return order_ != order::intact;
}

void xrc_session::hold(uint8_t flags, std::span<const std::byte> bytes) noexcept {
    slot_.small_srqn = be32(UINT32_MAX);
    const async_guard guard(iface_.lock());
    try {
        if (held_.size() > small_held()) {
            refuse(guard, "it has sent more than its credits");
        } else if (order_ != order::broken) {
            held_.push_back({flags, {bytes.begin(), bytes.end()}});
        }
    } catch (const std::bad_alloc&) {
        refuse(guard, "out of memory");
    }
}

// Does all that a message asks for, except delivering its own bytes. True if it has such.
bool xrc_session::take_turn(uint8_t flags) noexcept {
    const uint8_t id = flags & immediate::id_mask;
    --slot_.until_due;
    if ((flags & immediate::behind_ring) != 0) {
        iface_.rings().on_send_behind_ring(name_.index);
    }
    if ((flags & immediate::announces) != 0) {
        used_.lacked_large = true;
        std::vector<std::byte> bytes;
        {
            const async_guard guard(iface_.lock());
            bytes = announced_.take_message();
        }
        deliver_copy(id, std::move(bytes));
    } else if ((flags & immediate::is_note) != 0 &&
               static_cast<control::kind>(id) == control::kind::ring_released) {
        iface_.rings().on_released(name_.index);
        may_have_ring_ = false;
    }
    return (flags & (immediate::announces | immediate::is_note)) == 0;
}

// Through a receive buffer if there is one to spare, which has the alignment that the user wants.
void xrc_session::deliver_copy(uint8_t id, std::vector<std::byte> bytes) noexcept {
    if (!bank_.large().deliver_copy(iface_, bytes, id)) {
        iface_.invoke_am(id, bytes.data(), bytes.size(), 0);
    }
}

bool xrc_session::receive(const engine::cqe& entry, srq_feeder& from) noexcept {
    const uint8_t flags = immediate::kind_of(entry.immediate);
    used_.large += &from == &bank_.large() ? 1 : 0;
    if (slot_.small_srqn == be32(UINT32_MAX) || must_hold(flags)) [[unlikely]] {
        hold(flags, from.bytes_of(entry));
        from.recycle(entry);
    } else if (take_turn(flags)) [[likely]] {
        from.deliver(iface_, entry, flags & immediate::id_mask);
    } else {
        from.recycle(entry);
    }
    return is_due();
}

bool xrc_session::release_held() noexcept {
    while (!held_.empty() && !must_hold(held_.front().flags)) {
        held_message next = std::move(held_.front());
        held_.pop_front();
        if (take_turn(next.flags)) {
            deliver_copy(next.flags & immediate::id_mask, std::move(next.bytes));
        }
    }
    const async_guard guard(iface_.lock());
    if (held_.empty() && order_ == order::intact) {
        slot_.small_srqn = be32(bank_.small().srqn());
    }
    return is_due();
}

} // namespace mlx4
