// SPDX-License-Identifier: BSD-3-Clause
// UCT's atomics: posted to the adapter, or sent to the target's process where that cannot be done.
#pragma once

#include "ep/reliable/payloads.h"
#include "md/atomic_wqe.h"

namespace mlx4::operation {

// `result` is null for an atomic that fetches nothing.
template <typename Word>
struct atomic {
    using result = ucs_status_t;
    static constexpr wqe_class kind = wqe_class::atomic;
    static constexpr records needs = records::record;
    static constexpr bool is_half = sizeof(Word) == sizeof(uint32_t);

    static constexpr bool needs_masks(unsigned op) noexcept {
        return is_half || (op != UCT_ATOMIC_OP_ADD && op != UCT_ATOMIC_OP_CSWAP);
    }

    // Whether it goes over the channel. UCP picks XRC for atomics by what the target offers alone,
    // so a target also runs those that our adapter lacks and its own has.
    MLX4_INLINE static bool is_left_to_target(reliable_ep& ep, unsigned op) noexcept {
        if (is_half && ep.peer_terms().atomics == atomic32_path::cpu) {
            return true;
        }
        const self_test_result& tested = ep.owner().tested();
        return !(needs_masks(op) ? tested.masked_atomics : tested.atomics) &&
               ep.peer_terms().runs_any_atomic != 0;
    }

    MLX4_INLINE static ucs_status_t check_request(const auto& verdict, unsigned op,
                                                  uint64_t address) noexcept {
        if (address % sizeof(Word) != 0) {
            return verdict.refuse("an atomic's address must be a multiple of its size");
        }
        return op <= UCT_ATOMIC_OP_CSWAP
                   ? UCS_OK
                   : verdict.refuse("atomic operation", op, UCT_ATOMIC_OP_CSWAP);
    }

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep& ep, unsigned op, Word,
                                          Word, uint64_t address, uct_rkey_t, Word*,
                                          uct_completion_t*) noexcept {
        if (const ucs_status_t status = check_request(verdict, op, address)) {
            return status;
        }
        const self_test_result& tested = ep.owner().tested();
        if (!needs_masks(op)) {
            return tested.atomics ? UCS_OK : verdict.refuse("this adapter has no atomics");
        }
        if (is_half && ep.peer_terms().atomics != atomic32_path::masked && ep.knows_peer()) {
            return verdict.refuse("the peer offers no 32-bit atomics");
        }
        return tested.masked_atomics ? UCS_OK
                                     : verdict.refuse("this adapter has no masked atomics");
    }

    MLX4_INLINE static result run(const auto& slot, unsigned op, Word value, Word compare,
                                  uint64_t address, uct_rkey_t rkey, Word* fetched,
                                  uct_completion_t* completion) noexcept {
        const unsigned shift = shift_in_word(address, sizeof(Word));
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
    if (reliable_ep& ep = Ep::from(handle); atomic<Word>::is_left_to_target(ep, op)) {
        if (const ucs_status_t status =
                atomic<Word>::check_request(loud_verdict{ep.owner()}, op, address)) {
            return status;
        }
        return ep.send_cpu_atomic({.endpoint = be64(0),
                                   .address = be64(address),
                                   .rkey = key_of(rkey),
                                   .operation = be16(op),
                                   .bytes = be16(sizeof(Word)),
                                   .value = be64(value),
                                   .compare = be64(compare)},
                                  fetched, completion);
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
