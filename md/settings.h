// SPDX-License-Identifier: BSD-3-Clause
// A memory domain's settings as UCX's parser fills them, and the check of a setting's range.
#pragma once

#include "abi/config.h"

#include <string>

namespace mlx4 {

inline constexpr unsigned long setting_auto = UCS_ULUNITS_AUTO;
inline constexpr unsigned long setting_infinite = UCS_ULUNITS_INF;

enum class atomic32_mode : int { cpu, masked };

// Also set by UCX_IB_RCACHE_* and UCX_RCACHE_*.
struct rcache_settings {
    unsigned long max_regions;
    size_t max_size;
    size_t max_unreleased;
    int purge_on_fork;
};

struct md_settings {
    // Also set by UCX_IB_*.
    struct inherited {
        abi::md_config base;
        unsigned long gid_index;
        char* subnet_prefix;
        int fork_init; // ucs_ternary_auto_value_t
        int prefer_nearest_device;
        UCS_CONFIG_ARRAY_FIELD(ucs_config_bw_spec_t, adapters) pci_bandwidth;
        ucs_linear_func_t registration_cost;
        // These two are filled only if abi::md_owns_rcache.
        ucs_config_names_array_t registration_methods;
        rcache_settings rcache;
    } ib;
    atomic32_mode atomic32;
    int blueflame;
    char* engine; // the loader has read it
    int rcache;
    char* report;
    char* xrc_domain;
};

// Logs a warning about a setting, unless this process has given the same one before.
void warn_once(const std::string& message);

// Keeps settings within their ranges. A value that one of our own variables gave is refused by that
// variable's name. An inherited one, which stock UCX may well run with, gives way to the nearest
// that works.
class range_check {
public:
    explicit range_check(const abi::config_table& table) noexcept : table_(table) {}

    // "inf" stands for `high`. "auto" stands for `automatic`, or without one for the table's
    // default. So does an inherited 0 that is out of range, as it does for stock UCX.
    unsigned count_or(const char* name, unsigned long value, unsigned long low, unsigned long high,
                      std::optional<unsigned long> automatic = {}) const;
    double seconds(const char* name, double value, double low, double high) const {
        return real(name, value, low, high, "s");
    }
    double factor(const char* name, double value, double low, double high) const {
        return real(name, value, low, high, "");
    }

    // Refuses any value out of range, even an inherited one. It is for an index, where the nearest
    // value would name something else.
    unsigned count(const char* name, unsigned long value, unsigned long low,
                   unsigned long high) const;

    // Whether the user has set our own variable for this setting, and not only one that we inherit.
    bool is_own(const char* name) const;
    std::string variable(const char* name) const {
        return std::string("UCX_") + table_.prefix + name;
    }

private:
    double real(const char* name, double value, double low, double high, const char* unit) const;

    abi::config_table table_;
};

} // namespace mlx4
