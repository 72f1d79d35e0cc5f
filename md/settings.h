// SPDX-License-Identifier: BSD-3-Clause
// A memory domain's settings as UCX's parser fills them, and the check of a setting's range.
#pragma once

#include "abi/config.h"

#include <string>

namespace mlx4 {

inline constexpr unsigned long setting_auto = UCS_ULUNITS_AUTO;
inline constexpr unsigned long setting_infinite = UCS_ULUNITS_INF;

enum class atomic32_mode : int { cpu, masked };

struct md_settings {
    // Also set by UCX_IB_*.
    struct inherited {
        abi::md_config base;
        unsigned long gid_index;
        int fork_init; // ucs_ternary_auto_value_t
        int prefer_nearest_device;
    } ib;
    atomic32_mode atomic32;
    int blueflame;
    int rcache;
    char* xrc_domain;
};

// Refuses values that are out of range, naming the variable that has them.
class range_check {
public:
    explicit range_check(const char* prefix) noexcept : prefix_(prefix) {}

    unsigned count(const char* name, unsigned long value, unsigned long low,
                   unsigned long high) const;
    // The same, but "auto" and "inf" stand for values of their own.
    unsigned count_or(const char* name, unsigned long value, unsigned long low, unsigned long high,
                      unsigned long automatic) const;
    double seconds(const char* name, double value, double low, double high) const;

    std::string variable(const char* name) const { return std::string("UCX_") + prefix_ + name; }

private:
    const char* prefix_;
};

} // namespace mlx4
