// SPDX-License-Identifier: BSD-3-Clause
// The messages for a setting that is out of range.
#include "md/settings.h"

#include "engine/error.h"

namespace mlx4 {

unsigned range_check::count(const char* name, unsigned long value, unsigned long low,
                            unsigned long high) const {
    if (value < low || value > high) {
        const std::string given = value == setting_auto       ? "auto"
                                  : value == setting_infinite ? "inf"
                                                              : std::to_string(value);
        fail(EINVAL, "%s is %s, but must be from %lu to %lu", variable(name).c_str(), given.c_str(),
             low, high);
    }
    return value;
}

unsigned range_check::count_or(const char* name, unsigned long value, unsigned long low,
                               unsigned long high, unsigned long automatic) const {
    if (value == setting_auto) {
        return automatic;
    }
    return count(name, value == setting_infinite ? high : value, low, high);
}

double range_check::seconds(const char* name, double value, double low, double high) const {
    if (!(value >= low && value <= high)) {
        fail(EINVAL, "%s is %gs, but must be from %gs to %gs", variable(name).c_str(), value, low,
             high);
    }
    return value;
}

} // namespace mlx4
