// SPDX-License-Identifier: BSD-3-Clause
// Buffers of one size, near the adapter. A pool starts small and grows on demand. If it is refused
// memory it goes on with what it has, and asks again a little later.
//
// UCS's memory pool is not used because its inline fast path is in no installed header.
#pragma once

#include "iface/clock.h"
#include "iface/counters.h"
#include "md/device.h"

#include <climits>

namespace mlx4 {

// Every element starts with these two members.
template <typename T>
struct pool_element {
    T* next; // the pool's while the element is free, and its user's otherwise
    be32 lkey;
};

struct pool_geometry {
    const char* name = "";
    size_t element_size = 0;
    size_t alignment = 64; // of the element's address plus align_offset
    size_t align_offset = 0;
    unsigned first_count = 1;
    unsigned first_wish = 0; // instead of first_count, if that much memory can be spared
    unsigned max_growth = 256;
    bool rounds_up_growth = true; // beyond max_growth, to a huge page
    unsigned max_count = UINT_MAX;
    bool is_registered = true;
    counter* refusals = nullptr;                   // counts the times that it could not grow
    std::span<const uct_alloc_method_t> methods{}; // of allocating; none means plain pages
};

// Whether a job can do without more elements. If so they are not pinned near `ulimit -l`.
enum class need { speed, liveness };

// The memory of a pool, whatever its elements are. Any thread may add to it.
class pool_memory {
public:
    pool_memory(const device& adapter, const pool_geometry& geometry) noexcept;

    unsigned size() const noexcept { return count_; }
    // Whether it has as many elements as the user's setting allows.
    bool is_at_limit() const noexcept { return count_ == geometry_.max_count; }

protected:
    struct fresh_elements {
        std::byte* first = nullptr;
        size_t stride = 0;
        unsigned count = 0;
        be32 lkey{0};
    };

    // About `wanted` elements, or with 0 as many as it has, within the limits. The chunk may be
    // rounded up to a huge page, unless that holds more than `most`. Throws if the memory is
    // refused.
    fresh_elements add_chunk(unsigned wanted, need why, unsigned most = 0);
    // The same for speed alone. Empty if it is refused, or was a moment ago.
    fresh_elements try_add_chunk(unsigned wanted, unsigned most = 0) noexcept;
    fresh_elements add_first_chunk();
    // For the pool's own free list, when that is empty.
    fresh_elements try_add_own_chunk() noexcept {
        return try_add_chunk(0, geometry_.rounds_up_growth ? UINT_MAX : 0);
    }

private:
    struct chunk {
        mapped_pages<std::byte> pages;
        registration memory;
    };

    const device& device_;
    pool_geometry geometry_;
    std::atomic<unsigned> count_{0};
    std::atomic<duration> next_attempt_{};
    std::mutex growing_;
    std::vector<chunk> chunks_;
};

// The free list belongs to one thread at a time.
template <typename T>
class buffer_pool : public pool_memory {
public:
    // Allocates the first chunk, so that a user who waits for an element always gets one.
    buffer_pool(const device& adapter, const pool_geometry& geometry)
        : pool_memory(adapter, geometry) {
        free_ = chain_of(add_first_chunk());
    }

    MLX4_INLINE bool has_free() const noexcept { return free_ != nullptr; }

    // The element that get() will return. There must be one.
    MLX4_INLINE T& peek() const noexcept { return *free_; }

    MLX4_INLINE T& take() noexcept {
        T& element = *free_;
        free_ = element.next;
        return element;
    }

    // Whether there is a free element, after growing if need be. No event tells when a pool that
    // was refused memory can grow again, so whoever waits for that must try on a timer.
    MLX4_INLINE bool ensure_free() noexcept { return has_free() || grow(); }
    MLX4_INLINE T* get() noexcept { return ensure_free() ? &take() : nullptr; }

    MLX4_INLINE void put(T& element) noexcept {
        element.next = free_;
        free_ = &element;
    }

    // New elements, linked by `next`, for a thread that must not touch the free list. There may be
    // fewer or a few more than `wanted`, and for speed up to `most`. Only for liveness does a
    // refusal throw.
    T* take_new(unsigned wanted, need why, unsigned most = 0) {
        return chain_of(why == need::speed ? try_add_chunk(wanted, most) : add_chunk(wanted, why));
    }

private:
    MLX4_COLD bool grow() noexcept {
        free_ = chain_of(try_add_own_chunk());
        return has_free();
    }

    static T* chain_of(const fresh_elements& fresh) noexcept {
        T* first = nullptr;
        for (unsigned i = fresh.count; i-- > 0;) {
            T* element = new (fresh.first + i * fresh.stride) T{};
            element->lkey = fresh.lkey;
            element->next = std::exchange(first, element);
        }
        return first;
    }

    T* free_ = nullptr;
};

} // namespace mlx4
