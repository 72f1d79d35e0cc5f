// SPDX-License-Identifier: BSD-3-Clause
// The send path of RC and XRC. Each operation is written once, against a "slot", and compiled
// three times: straight into the ring of an RC queue, the same for a shared XRC queue, and into an
// image for everything rare.
//
// An operation is a type with:
//   wqe_class kind;  records needs;
//   ucs_status_t check(verdict, ep, arguments...);   // of the caller's mistakes
//   result run(slot, arguments...);
#pragma once

#include "ep/reliable_ep.h"

namespace mlx4 {

// The pool from which an operation may take one record.
enum class records { none, small, large };

template <records Needs>
MLX4_INLINE buffer_pool<tx_op>& pool_of(send_resources& tx) noexcept {
    return Needs == records::large ? tx.large_ops : tx.small_ops;
}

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
    tx_op* op = nullptr; // asks for a CQE
    uint8_t am_id = 0;
};

inline constexpr unsigned units_per_chunk = engine::wqe_chunk / engine::wqe_unit;

template <bool Shared, wqe_class Class>
class ring_slot {
public:
    // The slot is claimed already.
    MLX4_INLINE ring_slot(reliable_ep& sender, reliable_iface& home, send_queue& queue) noexcept
        : ep(sender), iface(home), wqe(queue.ring().next_slot()), queue_(queue) {}

    template <unsigned Chunks>
    MLX4_INLINE void post(unsigned units, const wqe_plan& plan) const noexcept {
        // The flags and the immediate as one word. Only a send has the latter read.
        constexpr auto as_word = [](be32 flags, be32 value) {
            constexpr bool little = std::endian::native == std::endian::little;
            return uint64_t{(little ? value : flags).raw()} << 32 | (little ? flags : value).raw();
        };
        const be32 signal(plan.op != nullptr ? engine::ctrl_seg::signal : 0);
        const uint64_t word =
            as_word(signal, immediate::of_kind(plan.am_id)) | (Shared ? ep.destination_words() : 0);
        std::memcpy(wqe + offsetof(engine::ctrl_seg, srqn_flags), &word, sizeof word);
        engine::send_ring& ring = queue_.ring();
        ring.write_size(wqe, units);
        if (plan.op != nullptr) {
            queue_.note_signal(*plan.op);
        }
        if (engine::fetches(plan.opcode)) {
            queue_.note_fetch(ep);
            iface.tx().note_fetch();
        }
        if constexpr (Chunks > 1) {
            ring.note_long_wqe(Chunks);
        }
        ring.hand_over_within_lap<wqe_stride>(wqe, plan.opcode);
        ring.announce(iface.blueflame(), wqe, Chunks);
        if constexpr (Shared) {
            queue_.note_owner(wqe, ep);
        }
    }

    reliable_ep& ep;
    reliable_iface& iface;
    std::byte* const wqe;

private:
    send_queue& queue_;
};

template <wqe_class Class>
class image_slot {
public:
    image_slot(reliable_ep& sender, wqe_image& image) noexcept
        : ep(sender), iface(sender.owner()), wqe(image.data()), image_(image) {}

    template <unsigned Chunks>
    void post(unsigned units, const wqe_plan& plan) const noexcept {
        const be32 id = immediate::of_kind(plan.am_id);
        image_.ctrl() = {be32(static_cast<uint32_t>(plan.opcode)), be32(units), ep.srqn_bits(),
                         Class == wqe_class::message ? ep.session_handle() | id : id};
        ep.submit(image_, plan.op, Class);
    }

    reliable_ep& ep;
    reliable_iface& iface;
    std::byte* const wqe;

private:
    wqe_image& image_;
};

template <typename Slot>
MLX4_INLINE void post_any_length(const Slot& slot, unsigned units, const wqe_plan& plan) noexcept {
    if (units <= units_per_chunk) [[likely]] {
        slot.template post<1>(units, plan);
    } else {
        slot.template post<2>(units, plan);
    }
}

template <typename Op, typename... Arguments>
MLX4_NOINLINE typename Op::result perform_carefully(uct_ep_h handle,
                                                    Arguments... arguments) noexcept {
    reliable_ep& ep = reliable_ep::from(handle);
    if (const ucs_status_t status = Op::check(loud_verdict{ep.owner()}, ep, arguments...)) {
        return status;
    }
    if (const ucs_status_t status = ep.admit(Op::kind)) {
        return status;
    }
    if (Op::needs != records::none && !pool_of<Op::needs>(ep.owner().tx()).ensure_free()) {
        return UCS_ERR_NO_RESOURCE;
    }
    wqe_image image;
    return Op::run(image_slot<Op::kind>(ep, image), arguments...);
}

template <typename Op, bool Shared, typename... Arguments>
MLX4_INLINE typename Op::result perform_inline(uct_ep_h handle, Arguments... arguments) noexcept {
    reliable_ep& ep = reliable_ep::from(handle);
    if (Op::check(silent_verdict{}, ep, arguments...) == UCS_OK && ep.is_open()) [[likely]] {
        reliable_iface& home = ep.owner();
        send_queue& queue = ep.queue();
        if ((Op::needs == records::none || pool_of<Op::needs>(home.tx()).has_free()) &&
            ep.try_claim<Shared, Op::kind>(queue, home.tx())) [[likely]] {
            return Op::run(ring_slot<Shared, Op::kind>(ep, home, queue), arguments...);
        }
    }
    return perform_carefully<Op>(handle, arguments...);
}

template <typename Op, bool Shared, typename... Arguments>
MLX4_NOINLINE typename Op::result perform_any(uct_ep_h handle, Arguments... arguments) noexcept {
    return perform_inline<Op, Shared>(handle, arguments...);
}

// Has the signature of the operation's slot in UCT's table. An operation may name its commonest
// arguments, which then get a copy of their own with the tests that they imply folded away.
template <typename Op, bool Shared, typename... Arguments>
typename Op::result perform(uct_ep_h handle, Arguments... arguments) noexcept {
    if constexpr (requires { Op::is_common(arguments...); }) {
        if (!Op::is_common(arguments...)) {
            return perform_any<Op, Shared>(handle, arguments...);
        }
    }
    return perform_inline<Op, Shared>(handle, arguments...);
}

} // namespace mlx4
