// SPDX-License-Identifier: BSD-3-Clause
// What the adapter reports about one request or one received message.
#pragma once

#include "engine/compiler.h"
#include "engine/native/cqe.h"

#include <cstring>

namespace mlx4::engine {

// A view of a CQ's entry, which is valid until the reader publishes its position.
class completion {
public:
    MLX4_INLINE completion(const cqe& entry) noexcept : entry_(&entry) {} // NOLINT(*-explicit-*)

    // A send with immediate data has been received.
    MLX4_INLINE bool is_message() const noexcept {
        return entry_->is(receive_opcode::send_immediate);
    }
    // A send without has been received.
    MLX4_INLINE bool is_datagram() const noexcept { return entry_->is(receive_opcode::send); }
    // Whether it is about a request of the send queue, of whatever kind.
    MLX4_INLINE bool is_send() const noexcept { return entry_->is_send(); }
    MLX4_INLINE bool is_good_send() const noexcept { return entry_->is_good_send(); }
    MLX4_INLINE bool is_error() const noexcept { return entry_->is_error(); }
    syndrome cause() const noexcept { return entry_->cause; } // of an error

    MLX4_INLINE uint32_t qpn() const noexcept { return entry_->qpn(); }
    MLX4_INLINE bool is_of_qp(be32 qpn) const noexcept {
        return (entry_->vlan_qpn & be32(number_mask)) == qpn;
    }
    MLX4_INLINE uint16_t request_index() const noexcept { return entry_->wqe_index.host(); }

    // Of a received message.
    MLX4_INLINE uint32_t length() const noexcept { return entry_->length.host(); }
    MLX4_INLINE const be32& immediate() const noexcept { return entry_->immediate; }
    MLX4_INLINE uint32_t srqn() const noexcept { return entry_->srqn(); } // XRC only

    // Two properties as one word, so that one comparison tests both. The static functions give the
    // word to compare with. `mask` selects bits of the immediate.
    MLX4_INLINE uint64_t qp_and_immediate(be32 mask) const noexcept {
        return words_at(offsetof(cqe, vlan_qpn)) & as_word(be32(number_mask), mask);
    }
    static uint64_t qp_and_immediate(uint32_t qpn, be32 immediate) noexcept {
        return as_word(be32(qpn), immediate);
    }
    MLX4_INLINE uint64_t immediate_and_srq(be32 mask) const noexcept {
        return words_at(offsetof(cqe, immediate)) & as_word(mask, be32(number_mask));
    }
    MLX4_INLINE static uint64_t immediate_and_srq(be32 immediate, uint32_t srqn) noexcept {
        return as_word(immediate, be32(srqn));
    }

    // For the rest of the engine.
    MLX4_INLINE const cqe& entry() const noexcept { return *entry_; }

private:
    static_assert(offsetof(cqe, immediate) == offsetof(cqe, vlan_qpn) + sizeof(be32) &&
                  offsetof(cqe, grh_path_source) == offsetof(cqe, immediate) + sizeof(be32));

    MLX4_INLINE uint64_t words_at(size_t offset) const noexcept {
        uint64_t words;
        std::memcpy(&words, reinterpret_cast<const std::byte*>(entry_) + offset, sizeof words);
        return words;
    }

    const cqe* entry_;
};

// A copy, which outlives the CQ's entry.
class saved_completion {
public:
    explicit saved_completion(completion original) noexcept : entry_(original.entry()) {}
    completion get() const noexcept { return entry_; }

private:
    cqe entry_;
};

} // namespace mlx4::engine
