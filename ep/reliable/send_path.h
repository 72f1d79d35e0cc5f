// SPDX-License-Identifier: BSD-3-Clause
// The send path of RC and XRC. Each operation is written once, against a "slot", and compiled for
// each transport twice: straight into the send queue, and into an image for everything rare.
//
// An operation is a type with:
//   wqe_class kind;  records needs;
//   ucs_status_t check(verdict, ep, arguments...);   // of the caller's mistakes
//   result run(slot, arguments...);
#pragma once

#include "ep/reliable/reliable_ep.h"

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

// What a WQE's control segment says, besides its length.
struct wqe_plan {
    engine::opcode opcode;
    tx_op* op = nullptr;     // asks for a CQE
    tx_op* buffer = nullptr; // is freed with the queue's next CQE
    be32 immediate{0};       // of a send, beside what the endpoint adds
    bool is_large = false;   // XRC: it goes to the SRQ of large buffers

    MLX4_INLINE bool is_send() const noexcept { return opcode == engine::opcode::send_immediate; }
};

inline constexpr unsigned units_per_chunk = engine::wqe_chunk / engine::wqe_unit;

// The last two words of the control segment.
template <typename Ep>
MLX4_INLINE uint64_t control_words(Ep& ep, const wqe_plan& plan, bool signal) noexcept {
    constexpr auto as_word = [](be32 flags, be32 value) {
        constexpr bool little = std::endian::native == std::endian::little;
        return uint64_t{(little ? value : flags).raw()} << 32 | (little ? flags : value).raw();
    };
    const uint64_t own = as_word(be32(signal ? engine::ctrl_seg::signal : 0), plan.immediate);
    if (!plan.is_send()) {
        return own | (Ep::shares_queue ? as_word(ep.words().srqn_bits, be32(0)) : 0);
    }
    ep.ring().count_send();
    if constexpr (Ep::shares_queue) {
        if (plan.is_large) {
            return own | std::bit_cast<uint64_t>(ep.take_large_words());
        }
    }
    return own | std::bit_cast<uint64_t>(ep.words());
}

template <typename Ep>
class queue_slot {
public:
    // The slot is claimed already.
    MLX4_INLINE queue_slot(Ep& sender, reliable_iface& home, send_queue& queue) noexcept
        : ep(sender), iface(home), wqe(queue.ring().next_slot()), queue_(queue) {}

    MLX4_INLINE queue_slot found_again() const noexcept { return {ep, ep.owner(), ep.queue()}; }

    MLX4_INLINE void post(unsigned units, unsigned chunks, const wqe_plan& plan) const noexcept {
        const uint64_t words = control_words(ep, plan, plan.op != nullptr);
        std::memcpy(wqe + offsetof(engine::ctrl_seg, srqn_flags), &words, sizeof words);
        engine::send_ring& ring = queue_.ring();
        ring.write_size(wqe, units);
        if (plan.op != nullptr) {
            queue_.note_op(*plan.op);
            queue_.note_signal();
        } else if (plan.buffer != nullptr) {
            queue_.note_op(*plan.buffer);
        }
        if (engine::fetches(plan.opcode)) {
            queue_.note_fetch(ep);
            iface.tx().note_fetch();
        }
        if (chunks > 1) {
            ring.note_long_wqe(chunks);
        }
        ring.hand_over_within_lap<wqe_stride>(wqe, plan.opcode);
        ring.announce(iface.blueflame(), wqe, chunks);
        if constexpr (Ep::shares_queue) {
            queue_.note_owner(wqe, ep);
        }
    }

    Ep& ep;
    reliable_iface& iface;
    std::byte* const wqe;

private:
    send_queue& queue_;
};

template <typename Ep, wqe_class Class>
class image_slot {
public:
    image_slot(Ep& sender, wqe_image& image) noexcept
        : ep(sender), iface(sender.owner()), wqe(image.data()), image_(image) {}

    const image_slot& found_again() const noexcept { return *this; }

    void post(unsigned units, unsigned /*chunks*/, wqe_plan plan) const noexcept {
        if constexpr (Class == wqe_class::message) {
            plan.immediate = plan.immediate | ep.spend_credit();
        }
        const bool signal =
            plan.op != nullptr || (plan.buffer != nullptr && !iface.tx().buffers_abound());
        const auto words = std::bit_cast<reliable_ep::send_words>(control_words(ep, plan, signal));
        image_.set_control(plan.opcode, units, words.srqn_bits, words.immediate);
        ep.submit(image_, plan.op != nullptr ? plan.op : plan.buffer);
    }

    Ep& ep;
    reliable_iface& iface;
    std::byte* const wqe;

private:
    wqe_image& image_;
};

template <typename Op, typename Ep, typename... Arguments>
MLX4_NOINLINE typename Op::result perform_carefully(uct_ep_h handle,
                                                    Arguments... arguments) noexcept {
    Ep& ep = Ep::from(handle);
    if (const ucs_status_t status = Op::check(loud_verdict{ep.owner()}, ep, arguments...)) {
        return status;
    }
    if (const ucs_status_t status = ep.admit(Op::kind, Op::needs == records::record)) {
        return status;
    }
    send_resources& tx = ep.owner().tx();
    if ((Op::needs == records::record && !tx.records().ensure_free()) ||
        (Op::needs == records::buffer && !tx.ensure_buffer_for(ep.queue()))) {
        return UCS_ERR_NO_RESOURCE;
    }
    wqe_image image;
    return Op::run(image_slot<Ep, Op::kind>(ep, image), arguments...);
}

template <typename Op, typename Ep, typename... Arguments>
MLX4_NOINLINE typename Op::result perform(uct_ep_h handle, Arguments... arguments) noexcept;

// With many senders, XRC's fast path stops at the credits' mark every few messages.
template <typename Op, typename Ep, typename... Arguments>
MLX4_NOINLINE typename Op::result perform_past_mark(uct_ep_h handle,
                                                    Arguments... arguments) noexcept {
    Ep& ep = Ep::from(handle);
    if (!ep.pass_credit_mark()) {
        return perform_carefully<Op, Ep>(handle, arguments...);
    }
    const typename Op::result result = perform<Op, Ep>(handle, arguments...);
    ep.expect_grant();
    return result;
}

template <typename Op, typename Ep, typename... Arguments>
MLX4_INLINE typename Op::result perform_inline(uct_ep_h handle, Arguments... arguments) noexcept {
    Ep& ep = Ep::from(handle);
    if (Op::check(silent_verdict{}, ep, arguments...) == UCS_OK && ep.is_open()) [[likely]] {
        reliable_iface& home = ep.owner();
        send_queue& queue = ep.queue();
        if ((Op::needs != records::record || home.tx().records().has_free()) &&
            (Op::needs != records::buffer || home.tx().has_buffer_for_anybody()) &&
            ep.template try_claim<Ep::shares_queue, Op::kind>(queue, home.tx())) [[likely]] {
            return Op::run(queue_slot<Ep>(ep, home, queue), arguments...);
        }
    }
    if constexpr (Op::kind == wqe_class::message && Ep::shares_queue) {
        return perform_past_mark<Op, Ep>(handle, arguments...);
    } else {
        return perform_carefully<Op, Ep>(handle, arguments...);
    }
}

template <typename Op, typename Ep, typename... Arguments>
MLX4_NOINLINE typename Op::result perform_any(uct_ep_h handle, Arguments... arguments) noexcept {
    return perform_inline<Op, Ep>(handle, arguments...);
}

// Has the signature of the operation's slot in UCT's table. An operation may name its commonest
// arguments, which then get a copy of their own with the tests that they imply folded away.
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
