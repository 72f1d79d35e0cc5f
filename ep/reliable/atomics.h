// SPDX-License-Identifier: BSD-3-Clause
// UCT's atomics, from the adapter's four: fetch-add and compare-swap, plain and masked.
#pragma once

#include "ep/reliable/payloads.h"

namespace mlx4::operation {

struct atomic_wqe {
    opcode op;
    uint64_t swap_add;
    uint64_t compare = 0; // for a masked fetch-add: the top bit of each field
    uint64_t swap_mask = 0;
    uint64_t compare_mask = 0;
};

// The WQE for `op` on the bits `field` of a word. The operands are shifted into the field.
MLX4_INLINE constexpr atomic_wqe translate_atomic(unsigned op, uint64_t value, uint64_t compare,
                                                  uint64_t field) noexcept {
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

// `result` is null for an atomic that fetches nothing.
template <typename Word>
struct atomic {
    using result = ucs_status_t;
    static constexpr wqe_class kind = wqe_class::atomic;
    static constexpr records needs = records::record;
    static constexpr bool is_half = sizeof(Word) == sizeof(uint32_t);

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep& ep, unsigned op, Word,
                                          Word, uint64_t address, uct_rkey_t, Word*,
                                          uct_completion_t*) noexcept {
        if (address % sizeof(Word) != 0) {
            return verdict.refuse("an atomic's address must be a multiple of its size");
        }
        const self_test_result& tested = ep.owner().tested();
        if (!is_half && (op == UCT_ATOMIC_OP_ADD || op == UCT_ATOMIC_OP_CSWAP)) {
            return tested.atomics ? UCS_OK : verdict.refuse("this adapter has no atomics");
        }
        if (op > UCT_ATOMIC_OP_CSWAP) {
            return verdict.refuse("atomic operation", op, UCT_ATOMIC_OP_CSWAP);
        }
        if (is_half && ep.atomics_path() == atomic32_path::cpu) {
            return UCS_OK;
        }
        if (is_half && ep.atomics_path() != atomic32_path::masked && ep.knows_peer()) {
            return verdict.refuse("the peer offers no 32-bit atomics");
        }
        return tested.masked_atomics ? UCS_OK
                                     : verdict.refuse("this adapter has no masked atomics");
    }

    MLX4_INLINE static result run(const auto& slot, unsigned op, Word value, Word compare,
                                  uint64_t address, uct_rkey_t rkey, Word* fetched,
                                  uct_completion_t* completion) noexcept {
        // The adapter keeps the word in the host's byte order, which we take to be the peer's too.
        const bool is_upper = is_half && (address % sizeof(uint64_t) != 0) ==
                                             (std::endian::native == std::endian::little);
        const unsigned shift = is_upper ? 32 : 0;
        const atomic_wqe wqe =
            translate_atomic(op, uint64_t{value} << shift, uint64_t{compare} << shift,
                             uint64_t{static_cast<Word>(-1)} << shift);
        send_resources& tx = slot.iface.tx();
        tx_op* record = nullptr;
        if (fetched != nullptr) {
            record = &tx.records().take();
            record->begin(slot.ep, is_half ? tx_op::role::fetch32 : tx_op::role::fetch64,
                          completion);
            record->target = fetched;
            if constexpr (is_half) {
                record->value = shift;
            }
        }
        tx_op& landing = record != nullptr ? *record : tx.discard();
        const auto write_landing = [&](unsigned offset) {
            engine::write_data(engine::segment_at<engine::data_seg>(slot.wqe, offset),
                               landing.payload(), sizeof(uint64_t), landing.lkey);
        };
        engine::write_remote(slot.wqe, is_half ? address & ~uint64_t{7} : address, key_of(rkey));
        engine::write_atomic(slot.wqe, wqe.swap_add, wqe.compare);
        if (wqe.op == opcode::masked_compare_swap) {
            engine::write_atomic_masks(slot.wqe, wqe.swap_mask, wqe.compare_mask);
            write_landing(engine::wqe_chunk);
            slot.post(units_per_chunk + 1, 2, {.opcode = wqe.op, .op = record});
        } else {
            write_landing(engine::atomic_masks_offset);
            slot.post(units_per_chunk, 1, {.opcode = wqe.op, .op = record});
        }
        return fetched != nullptr ? UCS_INPROGRESS : UCS_OK;
    }
};

template <typename Word, typename Ep>
MLX4_INLINE ucs_status_t start_atomic(uct_ep_h handle, unsigned op, Word value, Word compare,
                                      uint64_t address, uct_rkey_t rkey, Word* fetched,
                                      uct_completion_t* completion) noexcept {
    if constexpr (atomic<Word>::is_half) {
        reliable_ep& ep = Ep::from(handle);
        if (ep.atomics_path() == atomic32_path::cpu) {
            if (const ucs_status_t status =
                    atomic<Word>::check(loud_verdict{ep.owner()}, ep, op, value, compare, address,
                                        rkey, fetched, nullptr)) {
                return status;
            }
            return ep.send_cpu_atomic(
                {be64(0), be64(address), key_of(rkey), be32(op), be32(value), be32(compare)},
                fetched, completion);
        }
    }
    return perform_inline<atomic<Word>, Ep>(handle, op, value, compare, address, rkey, fetched,
                                            completion);
}

// UCT's three entry points for each width. Addition and compare-swap get code of their own.
template <typename Word, typename Ep>
class atomic_entries {
public:
    static ucs_status_t post(uct_ep_h ep, unsigned op, Word value, uint64_t address,
                             uct_rkey_t rkey) noexcept {
        if (op != UCT_ATOMIC_OP_ADD) {
            return any(ep, op, value, nullptr, address, rkey, nullptr);
        }
        return start_atomic<Word, Ep>(ep, UCT_ATOMIC_OP_ADD, value, 0, address, rkey, nullptr,
                                      nullptr);
    }

    static ucs_status_t fetch(uct_ep_h ep, unsigned op, Word value, Word* fetched, uint64_t address,
                              uct_rkey_t rkey, uct_completion_t* completion) noexcept {
        if (op != UCT_ATOMIC_OP_ADD || fetched == nullptr) {
            return any(ep, op, value, fetched, address, rkey, completion);
        }
        return start_atomic<Word, Ep>(ep, UCT_ATOMIC_OP_ADD, value, 0, address, rkey, fetched,
                                      completion);
    }

    static ucs_status_t compare_swap(uct_ep_h ep, Word compare, Word swap, uint64_t address,
                                     uct_rkey_t rkey, Word* fetched,
                                     uct_completion_t* completion) noexcept {
        return start_atomic<Word, Ep>(ep, UCT_ATOMIC_OP_CSWAP, swap, compare, address, rkey,
                                      fetched, completion);
    }

private:
    MLX4_NOINLINE static ucs_status_t any(uct_ep_h ep, unsigned op, Word value, Word* fetched,
                                          uint64_t address, uct_rkey_t rkey,
                                          uct_completion_t* completion) noexcept {
        return start_atomic<Word, Ep>(ep, op, value, 0, address, rkey, fetched, completion);
    }
};

} // namespace mlx4::operation
