// SPDX-License-Identifier: BSD-3-Clause
// The memory domain of one adapter, shared by all three transports.
#pragma once

#include "abi/md.h"
#include "abi/rcache.h"
#include "md/device.h"
#include "md/region_table.h"
#include "md/settings.h"

namespace mlx4 {

// What a uct_mem_h points to.
struct memory_region {
    memory_region() = default;
    memory_region(const memory_region&) = delete;
    memory_region& operator=(const memory_region&) = delete;
    ~memory_region();

    registration memory;
    region_table* listed_in = nullptr;
};

inline be32 local_key_of(uct_mem_h memh) noexcept {
    return static_cast<const memory_region*>(memh)->memory.key;
}

class memory_domain : public abi::md {
public:
    // `table` is the one that `settings` were read by.
    memory_domain(const char* name, const md_settings& settings, ucs_config_field_t* table);

    device& adapter() noexcept { return device_; }
    const md_settings& settings() const noexcept { return *settings_; }
    const region_table& regions() const noexcept { return regions_; }

    abi::md_attr query() const noexcept;
    ucs_status_t mem_reg(void* address, size_t length, unsigned flags, uct_mem_h* memh);
    ucs_status_t mem_dereg(uct_mem_h memh, uct_completion_t* invalidated) noexcept;
    ucs_status_t mem_advise(uct_mem_h memh, void* address, size_t length, unsigned advice) noexcept;
    ucs_status_t mkey_pack(uct_mem_h memh, void* buffer) const noexcept;

    ucs_status_t register_range(void* address, size_t length, unsigned flags,
                                memory_region& region);

private:
    abi::config_copy<md_settings> settings_;
    device device_;
    region_table regions_;
    std::optional<abi::rcache<memory_region, memory_domain>> cache_;
};

} // namespace mlx4
