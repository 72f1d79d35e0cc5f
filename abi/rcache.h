// SPDX-License-Identifier: BSD-3-Clause
// UCX's registration cache, which forgets a registration when its memory is unmapped.
#pragma once

#include "abi/completion.h"
#include "abi/guard.h"

extern "C" {
#include <ucs/memory/rcache.h>
}

#include <climits>
#include <new>

namespace mlx4::abi {

struct rcache_limits {
    unsigned long max_regions = ULONG_MAX;
    size_t max_size = SIZE_MAX;
    size_t max_unreleased = SIZE_MAX;
    bool purge_on_fork = true;
    bool holds_gpu_memory = false; // a GPU's memory is freed without being unmapped
};

namespace detail {

ucs_rcache_t* create_rcache(const char* name, const rcache_limits&, size_t region_size,
                            const ucs_rcache_ops_t&, void* context);
ucs_status_t get_region(ucs_rcache_t*, void* address, size_t length, unsigned flags,
                        ucs_rcache_region_t**) noexcept;

} // namespace detail

// Each cached range holds a default-constructed Memh, whose destructor deregisters it. A miss calls
//   ucs_status_t Owner::register_range(void* address, size_t length, unsigned flags, Memh&);
// which may throw. A hit ignores `flags`, so register with every right. Thread-safe.
template <class Memh, class Owner>
class rcache {
public:
    // Throws status_error, with no message, if UCX cannot watch this process's memory.
    rcache(const char* name, const rcache_limits& limits, Owner& owner)
        : cache_(detail::create_rcache(name, limits, memh_offset + sizeof(Memh), ops(), &owner)) {}
    rcache(const rcache&) = delete;
    rcache& operator=(const rcache&) = delete;
    ~rcache() { ucs_rcache_destroy(cache_); }

    ucs_status_t get(void* address, size_t length, unsigned flags, Memh*& memh) noexcept {
        ucs_rcache_region_t* region = nullptr;
        const ucs_status_t status = detail::get_region(cache_, address, length, flags, &region);
        memh = status == UCS_OK ? memh_of(region) : nullptr;
        return status;
    }

    // Releases a handle from get(). With `invalidated`, also drops its range from the cache, and
    // calls that completion once the last user has let it be deregistered.
    void put(Memh& memh, uct_completion_t* invalidated = nullptr) noexcept {
        auto* region =
            reinterpret_cast<ucs_rcache_region_t*>(reinterpret_cast<char*>(&memh) - memh_offset);
        if (invalidated != nullptr) {
            const auto done = [](void* arg) {
                complete(*static_cast<uct_completion_t*>(arg), UCS_OK);
            };
            ucs_rcache_region_invalidate(cache_, region, done, invalidated);
        }
        ucs_rcache_region_put(cache_, region);
    }

private:
    static constexpr size_t memh_offset = sizeof(ucs_rcache_region_t);

    static Memh* memh_of(ucs_rcache_region_t* region) noexcept {
        static_assert(memh_offset % alignof(Memh) == 0);
        return reinterpret_cast<Memh*>(reinterpret_cast<char*>(region) + memh_offset);
    }

    static ucs_status_t on_miss(void* owner, ucs_rcache_t*, void* arg, ucs_rcache_region_t* region,
                                uint16_t cache_flags) {
        unsigned flags = *static_cast<unsigned*>(arg);
        if (cache_flags & UCS_RCACHE_MEM_REG_HIDE_ERRORS) {
            flags |= UCT_MD_MEM_FLAG_HIDE_ERRORS;
        }
        Memh* memh = new (memh_of(region)) Memh();
        const ucs_status_t status = at_c_boundary("mlx4: register memory", [&] {
            return static_cast<Owner*>(owner)->register_range(
                reinterpret_cast<void*>(region->super.start),
                region->super.end - region->super.start, flags, *memh);
        });
        if (status != UCS_OK) {
            memh->~Memh();
        }
        return status;
    }

    static const ucs_rcache_ops_t& ops() noexcept {
        static constexpr ucs_rcache_ops_t table {
            .mem_reg = on_miss,
            .mem_dereg = [](void*, ucs_rcache_t*,
                            ucs_rcache_region_t* region) { memh_of(region)->~Memh(); },
#if MLX4_UCX_MINOR >= 18
            .merge = [](void*, ucs_rcache_t*, void*, ucs_rcache_region_t*) {},
#endif
            .dump_region = [](void*, ucs_rcache_t*, ucs_rcache_region_t*, char* text, size_t) {
                *text = '\0';
            }
        };
        return table;
    }

    ucs_rcache_t* cache_;
};

} // namespace mlx4::abi
