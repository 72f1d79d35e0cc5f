// SPDX-License-Identifier: BSD-3-Clause
// The two calls into UCX's registration cache whose arguments differ between versions.
#include "abi/rcache.h"

#include <sys/mman.h>
#include <ucm/api/ucm.h>
#include <unistd.h>

namespace mlx4::abi::detail {
namespace {

// The cache rounds a range to cache lines and not to pages, so that a peer's key opens little more
// than the buffer.
constexpr size_t range_alignment = 64;
constexpr int memory_event_priority = 1000;

} // namespace

ucs_rcache_t* create_rcache(const char* name, const rcache_limits& limits, size_t region_size,
                            const ucs_rcache_ops_t& ops, void* context) {
    ucs_rcache_params_t params{};
    params.region_struct_size = region_size;
#if MLX4_UCX_MINOR < 17
    params.alignment = range_alignment;
    params.max_alignment = sysconf(_SC_PAGESIZE);
#endif
    params.ucm_events =
        UCM_EVENT_VM_UNMAPPED | (limits.holds_gpu_memory ? UCM_EVENT_MEM_TYPE_FREE : 0);
    params.ucm_event_priority = memory_event_priority;
    params.ops = &ops;
    params.context = context;
    params.flags = limits.purge_on_fork ? UCS_RCACHE_FLAG_PURGE_ON_FORK : 0;
    params.max_regions = limits.max_regions;
    params.max_size = limits.max_size;
    params.max_unreleased = limits.max_unreleased;

    ucs_rcache_t* cache = nullptr;
    const ucs_status_t status = ucs_rcache_create(&params, name, nullptr, &cache);
    if (status != UCS_OK) {
        throw status_error(status);
    }
    return cache;
}

ucs_status_t get_region(ucs_rcache_t* cache, void* address, size_t length, unsigned flags,
                        ucs_rcache_region_t** region) noexcept {
    constexpr int rights = PROT_READ | PROT_WRITE;
#if MLX4_UCX_MINOR >= 17
    return ucs_rcache_get(cache, address, length, range_alignment, rights, &flags, region);
#else
    return ucs_rcache_get(cache, address, length, rights, &flags, region);
#endif
}

} // namespace mlx4::abi::detail
