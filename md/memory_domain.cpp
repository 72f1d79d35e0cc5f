// SPDX-License-Identifier: BSD-3-Clause
// Registers memory, through a cache where UCP has none, and packs remote keys.
#include "md/memory_domain.h"

#include "engine/error.h"
#include "md/remote_key.h"

#include <strings.h>

#include <span>

namespace mlx4 {
namespace {

// Applies FORK_INIT, and returns `name`, so that a constructor can call it before it opens the
// adapter. ibv_fork_init() must precede the process's first registration.
const char* after_fork_init(const char* name, const md_settings& settings) {
    if (settings.ib.fork_init == UCS_NO) {
        return name;
    }
    // Call it even where the kernel needs no help. Otherwise stock's memory domain may be the first
    // to call it, after one of our registrations, where it fails and draws a warning.
    if (int err = ibv_fork_init(); err != 0 && ibv_is_fork_initialized() == IBV_FORK_DISABLED) {
        if (settings.ib.fork_init == UCS_YES) {
            fail(err,
                 "cannot make registered memory safe from fork(): %s; set "
                 "UCX_MLX4_FORK_INIT=try to go on without",
                 std::strerror(err));
        }
        ucs_diag("%s: registered memory is not safe from fork(): %s", name, std::strerror(err));
    }
    return name;
}

bool wants_cache(const md_settings& settings) noexcept {
    const ucs_config_names_array_t& methods = settings.ib.registration_methods;
    for (const char* method : std::span(methods.names, methods.count)) {
        if (strcasecmp(method, "rcache") == 0) {
            return settings.rcache != 0;
        }
        if (strcasecmp(method, "direct") == 0) {
            break;
        }
    }
    return false;
}

abi::rcache_limits limits_of(const rcache_settings& settings, bool has_gpudirect) noexcept {
    return {.max_regions = settings.max_regions,
            .max_size = settings.max_size,
            .max_unreleased = settings.max_unreleased,
            .purge_on_fork = settings.purge_on_fork != 0,
            .holds_gpu_memory = has_gpudirect};
}

// Whether memory that cannot be written may be registered for reading only. UCP asks for write
// access even to a buffer that it only sends, so that is no sign. But it asks for atomics only on
// memory that the application maps for its peers.
//
// UCP's own cache would offer such a region for receiving, once mprotect() has made it writable. So
// where UCP has the cache, and hides errors because it can copy instead, we refuse as stock does.
bool may_be_read_only(unsigned flags) noexcept {
    return (flags & UCT_MD_MEM_ACCESS_REMOTE_ATOMIC) == 0 &&
           (abi::md_owns_rcache || (flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) == 0);
}

} // namespace

memory_region::~memory_region() {
    if (listed_in != nullptr) {
        listed_in->remove(memory.key);
    }
}

memory_domain::memory_domain(const char* name, const md_settings& settings,
                             ucs_config_field_t* table)
    : abi::md(abi::make_md_ops<memory_domain>()), settings_(settings, table),
      device_(after_fork_init(name, settings), settings.blueflame != 0) {
    start_cache();
}

memory_domain::memory_domain(const abi::stock_domain& stock, const md_settings& settings,
                             ucs_config_field_t* table)
    : abi::md(abi::make_md_ops<memory_domain>()), settings_(settings, table),
      device_(stock, settings.blueflame != 0), has_gpudirect_(stock.has_gpudirect()) {
    start_cache();
    adopt(stock.handle());
}

void memory_domain::start_cache() {
    if (!abi::md_owns_rcache || !wants_cache(settings())) {
        return;
    }
    try {
        cache_.emplace("mlx4", limits_of(settings().ib.rcache, has_gpudirect_), *this);
    } catch (const abi::status_error&) {
        ucs_diag("%s: registrations are not cached, because UCX cannot watch for unmapped "
                 "memory; check UCX_MEM_EVENTS",
                 device_.name());
    }
}

abi::md_attr memory_domain::query() const noexcept {
    // The nominal cost in seconds that UCX assumes for its cache.
    constexpr ucs_linear_func_t lookup_cost{180e-9, 0};
    // Like UCX's own "ib" domain, it does not offer to allocate. UCP would take the offer, and then
    // register the same memory with this domain again.
    abi::md_attr attr{.flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY |
                               UCT_MD_FLAG_ADVISE,
                      .can_invalidate = true,
                      .rkey_packed_size = sizeof(uct_rkey_t),
                      .reg_cost = cache_ ? lookup_cost : settings().ib.registration_cost};
    for (unsigned cpu = 0; cpu < CPU_SETSIZE && cpu < UCS_CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &device_.place().near_cpus())) {
            UCS_CPU_SET(cpu, &attr.local_cpus);
        }
    }
    return attr;
}

// Returns UCS_ERR_INVALID_ADDR, and logs nothing, if it is worth trying again without write access.
ucs_status_t memory_domain::register_with(unsigned access, void* address, size_t length,
                                          unsigned flags, memory_region& region) {
    const bool is_writable = access == every_right;
    try {
        region.memory = device_.register_memory(address, length, access);
    } catch (const error& refused) {
        if (is_writable && refused.code().value() == EFAULT && may_be_read_only(flags)) {
            return UCS_ERR_INVALID_ADDR;
        }
        // Never UCS_ERR_NO_MEMORY, which UCX takes for a lack of heap.
        ucs_log((flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) != 0 ? UCS_LOG_LEVEL_DEBUG
                                                           : UCS_LOG_LEVEL_ERROR,
                "%s: %s", device_.name(), refused.what());
        return UCS_ERR_IO_ERROR;
    }
    region.for_stock.lkey = region.memory.key.host();
    if (is_writable) {
        regions_.add(region.memory.key, address, length);
        region.listed_in = &regions_;
    }
    return UCS_OK;
}

ucs_status_t memory_domain::register_range(void* address, size_t length, unsigned flags,
                                           memory_region& region) {
    region.is_cached = true;
    return register_with(every_right, address, length, flags, region);
}

// A read-only region is not cached, or it would be found for a receive after mprotect().
ucs_status_t memory_domain::mem_reg(void* address, size_t length, unsigned flags, uct_mem_h* memh) {
    const auto register_uncached = [&](unsigned access) {
        auto region = std::make_unique<memory_region>();
        const ucs_status_t status = register_with(access, address, length, flags, *region);
        *memh = status == UCS_OK ? region.release() : nullptr;
        return status;
    };
    ucs_status_t status = UCS_OK;
    if (cache_) {
        memory_region* cached = nullptr;
        status = cache_->get(address, length, flags, cached);
        *memh = cached;
    } else {
        status = register_uncached(every_right);
    }
    return status == UCS_ERR_INVALID_ADDR ? register_uncached(IBV_ACCESS_REMOTE_READ) : status;
}

ucs_status_t memory_domain::mem_dereg(uct_mem_h memh, uct_completion_t* invalidated) noexcept {
    auto* region = static_cast<memory_region*>(memh);
    if (region->is_cached) {
        cache_->put(*region, invalidated);
        return UCS_OK;
    }
    delete region;
    if (invalidated != nullptr) {
        abi::complete(*invalidated, UCS_OK);
    }
    return UCS_OK;
}

ucs_status_t memory_domain::mkey_pack(uct_mem_h memh, void* buffer) const noexcept {
    const uct_rkey_t packed = rkey_of(local_key_of(memh));
    std::memcpy(buffer, &packed, sizeof packed);
    return UCS_OK;
}

} // namespace mlx4
