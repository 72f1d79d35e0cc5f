// SPDX-License-Identifier: BSD-3-Clause
// The send path of RC and XRC. Each operation is written once, against a "slot", and compiled for
// each transport twice: straight into the send queue, and into a copy for everything rare.
//
// An operation is a type with:
//   op_class kind;  records needs;
//   ucs_status_t check(verdict, ep, arguments...);   // of the caller's mistakes
//   result run(slot, arguments...);
// and, if it likes:
//   bool is_common(arguments...);                    // these arguments get code of their own
//   range writes(ep, arguments...);                  // of a put, in the peer's memory
//   optional<result> detour(ep, arguments...);       // another path has taken it after all
#pragma once

#include "ep/reliable/reliable_ep.h"
#include "md/iov.h"

namespace mlx4 {

// What an operation may take one of.
enum class records { none, record, buffer };

// The fast path only finds that something is wrong. The careful one then says what.
struct silent_verdict {
    static constexpr ucs_status_t refuse(auto...) noexcept { return UCS_ERR_INVALID_PARAM; }
};

struct loud_verdict {
    const interface& iface;

    ucs_status_t refuse(const char* what, size_t value, size_t limit) const noexcept {
        return iface.refuse_excess(what, value, limit);
    }
    ucs_status_t refuse(const char* why) const noexcept { return iface.refuse(why); }
};

MLX4_INLINE ucs_status_t check_length(const auto& verdict, size_t length, size_t limit) noexcept {
    return length <= limit ? UCS_OK : verdict.refuse("length", length, limit);
}

MLX4_INLINE ucs_status_t check_iov(const auto& verdict, iov_list list, size_t limit) noexcept {
    if (list.size() > reliable_iface::max_iov) {
        return verdict.refuse("iov count", list.size(), reliable_iface::max_iov);
    }
    return check_length(verdict, length_of(list), limit);
}

// What goes with a request, besides what the operation has written.
struct request_plan {
    tx_op* op = nullptr;       // asks for a completion
    tx_op* buffer = nullptr;   // is freed with the queue's next completion
    be32 immediate{0};         // of a send, beside what the QP path adds
    unsigned length = 0;       // of a send that may be long
    bool before_flush = false; // a put or an atomic, whose user may flush next
};

MLX4_INLINE engine::request_route route_of(auto& ep, engine::request_shape shape,
                                           const request_plan& plan) noexcept {
    if (!shape.is_send()) {
        return ep.qp().route_of_transfer();
    }
    ep.ring().count_send();
    return ep.qp().route_of_send(plan.length).with(plan.immediate);
}

// A slot in the send queue, which is claimed already.
template <typename Ep>
struct queue_slot {
    using queue_type = std::remove_reference_t<decltype(std::declval<Ep>().qp().queue())>;

    Ep& ep;
    reliable_iface& iface;
    queue_type& queue;
    const engine::request_writer request = queue.requests().next();

    MLX4_INLINE queue_slot found_again() const noexcept {
        return {ep, ep.owner(), ep.qp().queue()};
    }

    MLX4_INLINE void post(engine::request_shape shape, const request_plan& plan) const noexcept {
        if (plan.op != nullptr) {
            queue.add_op(*plan.op);
        } else if (plan.buffer != nullptr) {
            queue.add_op(*plan.buffer);
        }
        if (shape.fetches()) {
            queue.add_fetch(static_cast<uct_ep_t*>(&ep));
            iface.tx().on_fetch();
        }
        queue.requests().post_claimed(
            request, shape, route_of(ep, shape, plan),
            {.signal = plan.op != nullptr, .before_flush = plan.before_flush}, iface.blueflame());
        ep.qp().on_posted(queue, request, ep);
    }
};

// A copy on the stack, which the QP path posts or keeps.
template <typename Ep, op_class Class>
struct saved_slot {
    Ep& ep;
    reliable_iface& iface;
    engine::saved_request& saved;
    const engine::request_writer request = saved.writer();

    const saved_slot& found_again() const noexcept { return *this; }

    void post(engine::request_shape shape, request_plan plan) const noexcept {
        if constexpr (Class == op_class::message) {
            plan.immediate = plan.immediate | ep.qp().spend_credit();
        }
        saved.shape = shape;
        saved.route = route_of(ep, shape, plan);
        saved.flags.before_flush = plan.before_flush;
        saved.flags.signal =
            plan.op != nullptr || (plan.buffer != nullptr && !iface.tx().has_plenty_of_buffers());
        ep.qp().post(saved, plan.op != nullptr ? plan.op : plan.buffer, origin::user);
        if (!ep.state().is_open()) {
            ep.review();
        }
    }
};

// What the engine calls when it has written a request. It reads `plan` only then.
MLX4_INLINE auto poster(const auto& slot, const request_plan& plan) noexcept {
    return [&](engine::request_shape shape) MLX4_INLINE_LAMBDA { slot.post(shape, plan); };
}

// Posts bytes that lie in the next free send buffer. If they go inline, the buffer stays free.
template <engine::transfer Kind>
MLX4_INLINE void post_from_buffer(const auto& slot, const std::byte* data, unsigned length,
                                  request_plan plan) noexcept {
    const auto keep = [&]() MLX4_INLINE_LAMBDA {
        plan.buffer = &slot.iface.tx().take_buffer();
        plan.buffer->begin(slot.ep, tx_op::role::plain, nullptr);
        return plan.buffer->lkey;
    };
    slot.request.template copy_or_refer<Kind>(data, length, keep, poster(slot, plan));
}

MLX4_INLINE tx_op& begin_zcopy(const auto& slot, uct_completion_t* completion) noexcept {
    tx_op& op = slot.iface.tx().records().take();
    op.begin(slot.ep, tx_op::role::plain, completion);
    return op;
}

// Takes all that an operation needs for a queue_slot, or nothing.
template <op_class Class, records Needs = records::none>
MLX4_INLINE bool try_claim(auto& ep, reliable_iface& home, auto& queue) noexcept {
    return (Needs != records::record || home.tx().records().has_free()) &&
           (Needs != records::buffer || home.tx().has_buffer_for_anybody()) &&
           ep.qp().lets_pass(queue, ep) && ep.qp().template try_claim<Class>(queue, home.tx());
}

template <typename Op, typename Ep, typename... Arguments>
MLX4_NOINLINE typename Op::result perform_carefully(uct_ep_h handle,
                                                    Arguments... arguments) noexcept {
    Ep& ep = Ep::from(handle);
    if (const ucs_status_t status = Op::check(loud_verdict{ep.owner()}, ep, arguments...)) {
        return status;
    }
    if constexpr (requires { Op::detour(ep, arguments...); }) {
        if (const auto result = Op::detour(ep, arguments...)) [[unlikely]] {
            return *result;
        }
    }
    demand wanted{Op::kind, Op::needs == records::record};
    if constexpr (requires { Op::writes(ep, arguments...); }) {
        std::tie(wanted.begin, wanted.end) = Op::writes(ep, arguments...);
        // Puts often alternate with 32-bit atomics, so those take the fast path after all.
        if (const std::optional<bool> admits = ep.channel_admits(wanted); admits == false) {
            return UCS_ERR_NO_RESOURCE;
        } else if (admits && try_claim<Op::kind, Op::needs>(ep, ep.owner(), ep.qp().queue())) {
            return Op::run(queue_slot<Ep>{ep, ep.owner(), ep.qp().queue()}, arguments...);
        }
    }
    if (const ucs_status_t status = ep.admit(wanted)) {
        return status;
    }
    send_resources& tx = ep.owner().tx();
    if ((Op::needs == records::record && !tx.records().ensure_free()) ||
        (Op::needs == records::buffer && !tx.ensure_buffer_for(ep.qp().queue()))) {
        return UCS_ERR_NO_RESOURCE;
    }
    engine::saved_request saved;
    return Op::run(saved_slot<Ep, Op::kind>{ep, ep.owner(), saved}, arguments...);
}

template <typename Op, typename Ep, typename... Arguments>
MLX4_NOINLINE typename Op::result perform(uct_ep_h handle, Arguments... arguments) noexcept;

// The fast path may have stopped only because a grant of credits falls due, and can then go on.
template <typename Op, typename Ep, typename... Arguments>
MLX4_NOINLINE typename Op::result perform_past_mark(uct_ep_h handle,
                                                    Arguments... arguments) noexcept {
    Ep& ep = Ep::from(handle);
    if (!ep.qp().pass_credit_mark()) {
        return perform_carefully<Op, Ep>(handle, arguments...);
    }
    const typename Op::result result = perform<Op, Ep>(handle, arguments...);
    ep.review_waits();
    return result;
}

template <typename Op, typename Ep, typename... Arguments>
MLX4_INLINE typename Op::result perform_inline(uct_ep_h handle, Arguments... arguments) noexcept {
    Ep& ep = Ep::from(handle);
    if (Op::check(silent_verdict{}, ep, arguments...) == UCS_OK && ep.state().is_open())
        [[likely]] {
        reliable_iface& home = ep.owner();
        auto& queue = ep.qp().queue();
        if (try_claim<Op::kind, Op::needs>(ep, home, queue)) [[likely]] {
            return Op::run(queue_slot<Ep>{ep, home, queue}, arguments...);
        }
    }
    if constexpr (Op::kind == op_class::message) {
        return perform_past_mark<Op, Ep>(handle, arguments...);
    } else {
        return perform_carefully<Op, Ep>(handle, arguments...);
    }
}

template <typename Op, typename Ep, typename... Arguments>
MLX4_NOINLINE typename Op::result perform_any(uct_ep_h handle, Arguments... arguments) noexcept {
    return perform_inline<Op, Ep>(handle, arguments...);
}

// Has the signature of the operation's slot in UCT's table. The commonest arguments get a copy of
// the code in which the tests that they imply are folded away.
template <typename Op, typename Ep, typename... Arguments>
typename Op::result perform(uct_ep_h handle, Arguments... arguments) noexcept {
    if constexpr (requires { Op::is_common(arguments...); }) {
        if (!Op::is_common(arguments...)) {
            return perform_any<Op, Ep>(handle, arguments...);
        }
    }
    return perform_inline<Op, Ep>(handle, arguments...);
}

} // namespace mlx4
