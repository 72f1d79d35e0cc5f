// SPDX-License-Identifier: BSD-3-Clause
// UCT's atomics: posted to the adapter, or sent to the target's process where that cannot be done.
#pragma once

#include "ep/reliable/send_path.h"
#include "md/remote_key.h"

namespace mlx4::operation {

// Out of line, so that the adapter's atomics need no room on the stack for it.
template <typename Word>
MLX4_NOINLINE ucs_status_t send_to_target(auto& ep, unsigned op, Word value, Word compare,
                                          uint64_t address, uct_rkey_t rkey, Word* fetched,
                                          uct_completion_t* completion) noexcept {
    return ep.send_to_target(
        {static_cast<engine::atomic_operation::kind>(op), sizeof(Word), value, compare},
        {address, key_of(rkey)}, fetched, completion);
}

// `fetched` is null for an atomic that fetches nothing.
template <typename Word>
struct atomic {
    using result = ucs_status_t;
    static constexpr op_class kind = op_class::atomic;
    static constexpr records needs = records::record;

    MLX4_INLINE static engine::atomic_operation of(unsigned op, Word value = 0,
                                                   Word compare = 0) noexcept {
        return {static_cast<engine::atomic_operation::kind>(op), sizeof(Word), value, compare};
    }

    MLX4_INLINE static ucs_status_t check(const auto& verdict, connected_ep&, unsigned op, Word,
                                          Word, uint64_t address, auto...) noexcept {
        if (address % sizeof(Word) != 0) {
            return verdict.refuse("an atomic's address must be a multiple of its size");
        }
        return op <= UCT_ATOMIC_OP_CSWAP
                   ? UCS_OK
                   : verdict.refuse("atomic operation", op, UCT_ATOMIC_OP_CSWAP);
    }

    static std::optional<result> detour(auto& ep, unsigned op, Word value, Word compare,
                                        uint64_t address, uct_rkey_t rkey, Word* fetched,
                                        uct_completion_t* completion) noexcept {
        const engine::atomic_operation wanted = of(op);
        if (ep.state().has(gate::has_pending)) [[unlikely]] {
            ep.clear_way_for_atomic();
        }
        if (const auto lost = ep.lose_atomic(fetched, completion)) [[unlikely]] {
            return lost;
        }
        const atomic_way way = ep.way_of(wanted);
        if (way == atomic_way::target ||
            (way == atomic_way::adapter && ep.diverts_atomic(fetched != nullptr))) {
            return send_to_target<Word>(ep, op, value, compare, address, rkey, fetched, completion);
        }
        if (way == atomic_way::unknown) { // it is not connected yet, or has been for just a moment
            const ucs_status_t status = ep.admit({kind});
            return status != UCS_OK ? status : UCS_ERR_NO_RESOURCE;
        }
        if (way == atomic_way::nobody) {
            const bool could = ep.owner().tested().masked_atomics;
            return ep.owner().refuse(could                  ? "the peer offers no 32-bit atomics"
                                     : wanted.needs_masks() ? "this adapter has no masked atomics"
                                                            : "this adapter has no atomics");
        }
        return std::nullopt;
    }

    MLX4_INLINE static result run(const auto& slot, unsigned op, Word value, Word compare,
                                  uint64_t address, uct_rkey_t rkey, Word* fetched,
                                  uct_completion_t* completion) noexcept {
        const engine::atomic_operation wanted = of(op, value, compare);
        send_resources& tx = slot.iface.tx();
        tx_op* const record = fetched != nullptr
                                  ? &tx.begin_fetch(slot.ep, sizeof(Word), wanted.shift_at(address),
                                                    fetched, completion)
                                  : nullptr;
        tx_op& landing = record != nullptr ? *record : tx.discard();
        slot.request.atomic(wanted, {address, key_of(rkey)}, landing.payload(), landing.lkey,
                            poster(slot, {.op = record, .before_flush = record == nullptr}));
        return fetched != nullptr ? UCS_INPROGRESS : UCS_OK;
    }
};

template <typename Word, typename Ep>
MLX4_INLINE ucs_status_t start_atomic(uct_ep_h handle, unsigned op, Word value, Word compare,
                                      uint64_t address, uct_rkey_t rkey, Word* fetched,
                                      uct_completion_t* completion) noexcept {
    Ep& ep = Ep::from(handle);
    if (const atomic_way way = ep.way_of(atomic<Word>::of(op)); way != atomic_way::adapter) {
        if (way == atomic_way::target && !ep.state().has(gate::has_pending) &&
            atomic<Word>::check(silent_verdict{}, ep, op, value, compare, address) == UCS_OK) {
            return send_to_target<Word>(ep, op, value, compare, address, rkey, fetched, completion);
        }
        return perform_carefully<atomic<Word>, Ep>(handle, op, value, compare, address, rkey,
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
