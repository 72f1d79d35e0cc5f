// SPDX-License-Identifier: BSD-3-Clause
// BlueFlame: pushing a whole WQE to the adapter, which then need not fetch it.
#pragma once

#include "engine/barrier.h"
#include "engine/native/wqe.h"

#include <infiniband/verbs.h>

#include <atomic>

namespace mlx4::engine {

class completion_queue;

inline constexpr unsigned blueflame_half = 256; // and so the largest WQE that can be pushed

// One register: two halves, used in turn, by one writer at a time. It may be absent.
class blueflame {
public:
    blueflame() = default;
    explicit blueflame(std::byte* half) noexcept : half_(reinterpret_cast<uintptr_t>(half)) {}

    explicit operator bool() const noexcept { return half_ != 0; }

    // Rule: the copy in memory is complete first; the push is whole chunks, ascending, in wide
    // stores; and it leaves the CPU before the other half is touched.
    MLX4_INLINE void push(const std::byte* wqe, unsigned chunks) noexcept {
        using wide = uint64_t __attribute__((vector_size(16), may_alias));
        constexpr unsigned per_chunk = wqe_chunk / sizeof(wide);
        auto* to = reinterpret_cast<volatile wide*>(half_);
        const auto* from = reinterpret_cast<const wide*>(wqe);
        fence_write_combining();
#pragma GCC unroll 4
        for (unsigned i = 0; i < chunks; ++i, to += per_chunk, from += per_chunk) {
            to[0] = from[0];
            to[1] = from[1];
            to[2] = from[2];
            to[3] = from[3];
        }
        fence_write_combining();
        half_ ^= blueflame_half;
    }

private:
    friend class blueflame_page;
    uintptr_t half_ = 0;
};

// The registers of one verbs context, less the first, which is libmlx4's. Each is lent to one
// writer, so none needs a lock; a writer that finds none left rings doorbells.
class blueflame_page {
public:
    // Finding the page takes a CQ of its context. The first form creates one for a moment.
    explicit blueflame_page(ibv_context* context);
    explicit blueflame_page(const completion_queue& any);
    ~blueflame_page();
    blueflame_page(const blueflame_page&) = delete;
    blueflame_page& operator=(const blueflame_page&) = delete;

    bool present() const noexcept { return page_ != nullptr; }

    blueflame borrow() noexcept;
    void give_back(blueflame& reg) noexcept;

private:
    static constexpr unsigned registers = 8;

    std::byte* page_ = nullptr;
    bool mapped_here_ = false;
    // The half that is due next, kept from one borrower to the next; 0 while it is lent.
    std::array<std::atomic<uintptr_t>, registers> idle_{};
};

} // namespace mlx4::engine
