// SPDX-License-Identifier: BSD-3-Clause
// Registered buffers of one size, near the adapter. A pool starts small and grows on demand.
//
// UCS's memory pool is not used because its inline fast path is in no installed header.
#pragma once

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
    unsigned max_growth = 256;
    unsigned max_count = UINT_MAX;
};

// The memory of a pool, whatever its elements are.
class pool_memory {
public:
    pool_memory(const device& adapter, const pool_geometry& geometry) noexcept;

    bool can_grow() const noexcept { return count_ < geometry_.max_count; }

protected:
    struct fresh_elements {
        std::byte* first = nullptr;
        size_t stride = 0;
        unsigned count = 0;
        be32 lkey{0};
    };

    fresh_elements add_chunk();
    // After a failure, warns once and stays at the present size.
    fresh_elements try_add_chunk() noexcept;

private:
    struct unmap {
        size_t bytes;
        void operator()(void* pages) const noexcept;
    };
    struct chunk {
        std::unique_ptr<void, unmap> pages;
        registration memory;
    };

    const device& device_;
    pool_geometry geometry_;
    unsigned count_ = 0;
    std::vector<chunk> chunks_;
};

template <typename T>
class buffer_pool : public pool_memory {
public:
    // Allocates the first chunk, so that a user who waits for an element always gets one.
    buffer_pool(const device& adapter, const pool_geometry& geometry)
        : pool_memory(adapter, geometry) {
        adopt(add_chunk());
    }

    MLX4_INLINE bool has_free() const noexcept { return free_ != nullptr; }
    bool can_give() const noexcept { return has_free() || can_grow(); }

    // The element that get() will return. There must be one.
    MLX4_INLINE T& peek() const noexcept { return *free_; }

    MLX4_INLINE T& take() noexcept {
        T& element = *free_;
        free_ = element.next;
        return element;
    }

    // Whether there is a free element, after growing if need be.
    MLX4_INLINE bool ensure_free() noexcept { return has_free() || grow(); }
    MLX4_INLINE T* get() noexcept { return ensure_free() ? &take() : nullptr; }

    MLX4_INLINE void put(T& element) noexcept {
        element.next = free_;
        free_ = &element;
    }

private:
    MLX4_COLD bool grow() noexcept {
        adopt(try_add_chunk());
        return has_free();
    }

    void adopt(const fresh_elements& fresh) noexcept {
        for (unsigned i = fresh.count; i-- > 0;) {
            T* element = new (fresh.first + i * fresh.stride) T{};
            element->lkey = fresh.lkey;
            put(*element);
        }
    }

    T* free_ = nullptr;
};

} // namespace mlx4
