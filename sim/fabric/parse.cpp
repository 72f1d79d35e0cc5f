// SPDX-License-Identifier: BSD-3-Clause
// Parses the words and numbers of settings and injected faults.
#include "sim/fabric/parse.h"

#include <algorithm>
#include <charconv>
#include <strings.h>

namespace mlx4sim {

std::string_view take_until(std::string_view& rest, char separator) {
    const size_t end = std::min(rest.find(separator), rest.size());
    const std::string_view word(rest.data(), end);
    rest.remove_prefix(std::min(end + 1, rest.size()));
    return word;
}

bool same_word(std::string_view a, std::string_view b) {
    return a.size() == b.size() && strncasecmp(a.data(), b.data(), a.size()) == 0;
}

std::optional<uint64_t> parse_number(std::string_view word, uint64_t min, uint64_t max, int base) {
    if (word.starts_with("0x") || word.starts_with("0X")) {
        word.remove_prefix(2);
        base = 16;
    }
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), value, base);
    if (error != std::errc{} || end != word.end() || value < min || value > max) {
        return std::nullopt;
    }
    return value;
}

std::optional<uint64_t> parse_size(std::string_view word) {
    if (const auto plain = parse_number(word, 0, UINT64_MAX)) {
        return plain;
    }
    const size_t digits = std::min(word.find_first_not_of("0123456789"), word.size());
    std::string_view unit = word.substr(digits);
    unsigned shift = 0;
    if (const size_t at = std::string_view("kKmMgG").find(unit.empty() ? ' ' : unit[0]);
        at != std::string_view::npos) {
        shift = 10 * static_cast<unsigned>(at / 2 + 1);
        unit.remove_prefix(1);
    }
    const auto value = parse_number(word.substr(0, digits), 0, UINT64_MAX >> shift);
    if (!value || !(unit.empty() || same_word(unit, "b") || same_word(unit, "ib"))) {
        return std::nullopt;
    }
    return *value << shift;
}

std::optional<double> parse_probability(std::string_view word) {
    const bool percent = word.ends_with('%');
    word.remove_suffix(percent ? 1 : 0);
    double value = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
    value /= percent ? 100 : 1;
    if (error != std::errc{} || end != word.end() || !(value >= 0 && value <= 1)) {
        return std::nullopt;
    }
    return value;
}

} // namespace mlx4sim
