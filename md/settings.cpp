// SPDX-License-Identifier: BSD-3-Clause
// Refuses our own settings when they are out of range, and brings inherited ones into it.
#include "md/settings.h"

#include "engine/error.h"

#include <algorithm>
#include <mutex>
#include <set>

namespace mlx4 {

void warn_once(const std::string& message) {
    static std::mutex lock;
    static auto& given = *new std::set<std::string>; // interfaces may open during exit
    const std::lock_guard guard(lock);
    if (given.insert(message).second) {
        ucs_warn("%s", message.c_str());
    }
}

bool range_check::is_own(const char* name) const {
    return abi::read_variable(std::string(table_.prefix) + name) ||
           abi::read_variable(std::string("MLX4_") + name);
}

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
                               unsigned long high, std::optional<unsigned long> automatic) const {
    const auto within_range = [&](unsigned long wanted) {
        return std::clamp(wanted == setting_auto ? automatic.value() : wanted, low, high);
    };
    if (value == setting_auto) {
        return within_range(automatic ? value : abi::default_count(table_, name));
    }
    if (value == setting_infinite) {
        return high;
    }
    if ((value >= low && value <= high) || is_own(name)) {
        return count(name, value, low, high);
    }
    const unsigned long used = within_range(value == 0 ? abi::default_count(table_, name) : value);
    const std::string message = format("mlx4: using %lu for %s instead of %lu", used, name, value);
    if (std::string_view(name).ends_with("RETRY_COUNT")) { // the only ones that stock warns of
        warn_once(message);
    } else {
        ucs_diag("%s", message.c_str());
    }
    return used;
}

double range_check::real(const char* name, double value, double low, double high,
                         const char* unit) const {
    if (value >= low && value <= high) {
        return value;
    }
    if (is_own(name)) {
        fail(EINVAL, "%s is %g%s, but must be from %g%s to %g%s", variable(name).c_str(), value,
             unit, low, unit, high, unit);
    }
    const double used = value < low ? low : high;
    ucs_diag("mlx4: using %g%s for %s instead of %g%s", used, unit, name, value, unit);
    return used;
}

} // namespace mlx4
