// SPDX-License-Identifier: BSD-3-Clause
// The memory domain of one adapter, which all three transports share. Where it has adopted stock's
// domain, rc_verbs and ud_verbs use it too, so that each buffer is registered only once.
#pragma once

#include "abi/md.h"
#include "abi/rcache.h"
#include "md/device.h"
#include "md/neighbours.h"
#include "md/region_table.h"
#include "md/settings.h"
#include "md/shared_ports.h"

namespace mlx4 {

// What a uct_mem_h points to.
struct memory_region {
    memory_region() = default;
    memory_region(const memory_region&) = delete;
    memory_region& operator=(const memory_region&) = delete;
    ~memory_region();

    abi::raw::ib_mem for_stock{}; // first, where stock's transports read the local key
    bool is_cached = false;
    registration memory;
    region_table* listed_in = nullptr;
};

inline be32 local_key_of(uct_mem_h memh) noexcept {
    return static_cast<const memory_region*>(memh)->memory.key;
}

class memory_domain : public abi::md {
public:
    // `table` describes `settings`, so that they can be copied.
    memory_domain(const char* name, const md_settings& settings, ucs_config_field_t* table);
    memory_domain(const abi::stock_domain& stock, const md_settings& settings,
                  ucs_config_field_t* table);

    device& adapter() noexcept { return device_; }
    const md_settings& settings() const noexcept { return *settings_; }
    const region_table& regions() const noexcept { return regions_; }
    // With GPUDirect a registered buffer may be a GPU's, which the CPU must not touch.
    bool has_gpudirect() const noexcept { return has_gpudirect_; }

    // What all transports tell UCP of the adapter's ports.
    shared_ports& ports() noexcept { return ports_; }
    neighbours& roce_neighbours() noexcept { return neighbours_; }

    abi::md_attr query() const noexcept;
    ucs_status_t mem_reg(void* address, size_t length, unsigned flags, uct_mem_h* memh);
    ucs_status_t mem_dereg(uct_mem_h memh, uct_completion_t* invalidated) noexcept;
    ucs_status_t mkey_pack(uct_mem_h memh, void* buffer) const noexcept;

    // The cache calls this on a miss.
    ucs_status_t register_range(void* address, size_t length, unsigned flags,
                                memory_region& region);

private:
    void start_cache();
    ucs_status_t register_with(unsigned access, void* address, size_t length, unsigned flags,
                               memory_region& region);

    abi::config_copy<md_settings> settings_;
    device device_;
    bool has_gpudirect_ = false;
    shared_ports ports_{device_.place().system_device()};
    neighbours neighbours_;
    region_table regions_;
    std::optional<abi::rcache<memory_region, memory_domain>> cache_;
};

} // namespace mlx4
