// SPDX-License-Identifier: BSD-3-Clause
// UCT's atomics, from the adapter's four: fetch-add and compare-swap, plain and masked.
#pragma once

#include "abi/ucx.h"
#include "engine/compiler.h"
#include "engine/wqe.h"

#include <bit>

namespace mlx4 {

struct atomic_wqe {
    engine::opcode op;
    uint64_t swap_add;
    uint64_t compare = 0; // for a masked fetch-add: the top bit of each field
    uint64_t swap_mask = 0;
    uint64_t compare_mask = 0;
};

// The lowest bit that the `bytes` at `address` have in their aligned 64-bit word. The adapter keeps
// that word in the host's byte order, which we take to be the peer's too.
MLX4_INLINE constexpr unsigned shift_in_word(uint64_t address, unsigned bytes) noexcept {
    const bool is_upper =
        bytes == sizeof(uint32_t) &&
        (address % sizeof(uint64_t) != 0) == (std::endian::native == std::endian::little);
    return is_upper ? 32 : 0;
}

// The WQE for `op` on the bits `field` of a word. The operands are shifted into the field.
MLX4_INLINE constexpr atomic_wqe translate_atomic(unsigned op, uint64_t value, uint64_t compare,
                                                  uint64_t field) noexcept {
    using engine::opcode;
    constexpr uint64_t both_halves = 0x80000000'80000000;
    const bool whole = field == UINT64_MAX;
    switch (op) {
    case UCT_ATOMIC_OP_ADD:
        return whole ? atomic_wqe{opcode::fetch_add, value}
                     : atomic_wqe{opcode::masked_fetch_add, value, both_halves};
    case UCT_ATOMIC_OP_XOR: // an addition that drops every carry
        return {opcode::masked_fetch_add, value, UINT64_MAX};
    case UCT_ATOMIC_OP_AND: // swaps that compare nothing
        return {opcode::masked_compare_swap, 0, 0, ~value & field};
    case UCT_ATOMIC_OP_OR:
        return {opcode::masked_compare_swap, UINT64_MAX, 0, value};
    case UCT_ATOMIC_OP_SWAP:
        return {opcode::masked_compare_swap, value, 0, field};
    default:
        return {whole ? opcode::compare_swap : opcode::masked_compare_swap, value, compare, field,
                field};
    }
}

} // namespace mlx4
