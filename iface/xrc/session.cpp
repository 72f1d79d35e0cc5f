// SPDX-License-Identifier: BSD-3-Clause
// Delivers one sender's messages in order, and returns its credits.
#include "iface/xrc/session.h"

namespace mlx4 {

xrc_session::xrc_session(reliable_iface& iface, session_owner& owner, srq_pair& pair,
                         session_slot& slot, const identity& name, unsigned max_window) noexcept
    : allowance(max_window), iface_(iface), owner_(owner), srqs_(pair), slot_(slot), name_(name) {}

MLX4_INLINE void xrc_session::update_next_short() noexcept {
    slot_.next_short = engine::completion::immediate_and_srq(immediate::of_count(long_messages_),
                                                             srqs_.small().srqn());
}

// The first period is short, so that a busy sender soon gets an eager ring.
void xrc_session::start(lock_proof held) noexcept {
    srqs_.admit(held, *this);
    slot_.small = &srqs_.small();
    slot_.session = this;
    update_next_short();
    start_period(held, ring_policy::least_report);
}

void xrc_session::start_period(lock_proof, unsigned at_most) noexcept {
    slot_.until_due = period_ = static_cast<int>(std::min(period(), at_most));
}

void xrc_session::finish(lock_proof held) noexcept {
    slot_.key.store(0, std::memory_order_relaxed);
    srqs_.budget(held).dismiss(*this);
    for (const early_message& stranded : std::exchange(early_, {})) {
        stranded.from->recycle(stranded.entry.get());
        has_gap_ = true;
    }
}

void xrc_session::grant_reliably(lock_proof held) noexcept {
    if (link* peer = attached_link()) {
        iface_.control().send(held, *peer, control::kind::grant,
                              control::word{be64(name_.endpoint), be64(grant().packed())}, false);
    }
}

void xrc_session::on_want(lock_proof held, uint64_t last_grant) noexcept {
    must_grant_reliably_ = last_grant == grant().packed();
    if (!must_grant_reliably_) {
        grant_reliably(held);
    }
}

void xrc_session::replenish(lock_proof held) noexcept {
    link* const peer = attached_link();
    if (peer == nullptr) {
        return;
    }
    const uint64_t before = grant().packed();
    const unsigned messages = period_ - slot_.until_due;
    unreported_ += messages - std::exchange(too_long_for_ring_, 0);
    srqs_.budget(held).replenish(*this, messages);
    start_period(held, UINT_MAX);
    if (const uint64_t now = grant().packed(); now != before) {
        if (std::exchange(must_grant_reliably_, false)) [[unlikely]] {
            grant_reliably(held);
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
    iface_.rings().on_report(*this, name_.index, std::exchange(unreported_, 0), true);
}

void xrc_session::on_link_lost(const link&, link_loss loss, bool) noexcept {
    owner_.on_sender_lost(async_guard(iface_.lock()), *this, loss);
}

// Each SRQ keeps its own order, so this is asked only about the oldest message of either.
MLX4_INLINE bool xrc_session::is_next(engine::completion entry,
                                      const srq_feeder& from) const noexcept {
    const unsigned count =
        &from == &srqs_.large() ? spent() + (period_ - slot_.until_due) : long_messages_;
    return (entry.immediate() & immediate::count_bits) == immediate::of_count(count);
}

MLX4_INLINE void xrc_session::deliver(engine::completion entry, srq_feeder& from) noexcept {
    const uint8_t flags = immediate::kind_of(entry.immediate());
    const uint8_t id = flags & immediate::id_mask;
    --slot_.until_due;
    long_messages_ += &from == &srqs_.large() ? 1 : 0;
    too_long_for_ring_ += entry.length() > iface_.rings().longest_message() ? 1 : 0;
    if ((flags & immediate::behind_ring) != 0) {
        iface_.rings().on_send_behind_ring(name_.index);
    }
    if ((flags & immediate::is_control) == 0) [[likely]] {
        from.deliver(iface_, entry, id);
        return;
    }
    if (static_cast<control::kind>(id) == control::kind::ring_released) {
        iface_.rings().on_released(name_.index);
    }
    from.recycle(entry);
}

// Keeps a message that has come before its turn. If the oldest messages of both SRQs seem early,
// their two-bit counts have wrapped and the order cannot be restored.
void xrc_session::hold(engine::completion entry, srq_feeder& from) noexcept {
    const async_guard guard(iface_.lock());
    const char* why = "their order is lost; please report this, and leave xrc_mlx4 out of UCX_TLS";
    try {
        if (!has_gap_ && (early_.empty() || early_.front().from == &from) &&
            early_.size() < credits()) {
            early_.push_back({engine::saved_completion(entry), &from});
            return;
        }
    } catch (const std::bad_alloc&) {
        why = "out of memory";
    }
    from.recycle(entry);
    if (!std::exchange(has_gap_, true)) {
        ucs_error("%s: dropping a peer's messages, and failing its endpoints: %s", iface_.name(),
                  why);
        if (link* peer = attached_link()) {
            iface_.control().links(guard).give_up(*peer);
        }
    }
}

MLX4_NOINLINE void xrc_session::receive_out_of_turn(engine::completion entry,
                                                    srq_feeder& from) noexcept {
    if (has_gap_ || (!early_.empty() && early_.front().from == &from) || !is_next(entry, from)) {
        hold(entry, from);
    } else {
        deliver(entry, from);
        while (!early_.empty() && is_next(early_.front().entry.get(), *early_.front().from)) {
            deliver(early_.front().entry.get(), *early_.front().from);
            early_.pop_front();
        }
    }
    if (early_.empty() && !has_gap_) {
        update_next_short();
    } else {
        slot_.next_short = session_slot::no_marks;
    }
}

bool xrc_session::receive(engine::completion entry, srq_feeder& from) noexcept {
    if (slot_.next_short != session_slot::no_marks && is_next(entry, from)) [[likely]] {
        deliver(entry, from);
        update_next_short();
    } else {
        receive_out_of_turn(entry, from);
    }
    return slot_.until_due <= 0;
}

} // namespace mlx4
