// SPDX-License-Identifier: BSD-3-Clause
// Reads numbers, sizes, times and switches in any letter case.
#include "uct_mlx4/setting_types.h"

#include "md/settings.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

namespace mlx4 {
namespace {

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words) noexcept {
    return std::ranges::any_of(words, [&](std::string_view word) {
        return text.size() == word.size() &&
               strncasecmp(text.data(), word.data(), word.size()) == 0;
    });
}

bool strip_hex_prefix(std::string_view& text) noexcept {
    const bool found = is_one_of(text.substr(0, 2), {"0x"});
    text.remove_prefix(found ? 2 : 0);
    return found;
}

// Takes a number off the front, and leaves what follows it.
template <typename Number>
std::optional<Number> take_number(std::string_view& text, auto... base) noexcept {
    Number value{};
    const auto [rest, problem] =
        std::from_chars(text.data(), text.data() + text.size(), value, base...);
    text = trim(text.substr(rest - text.data()));
    return problem == std::errc{} ? std::optional(value) : std::nullopt;
}

template <typename Stored, auto Parse>
int read_into(const char* text, void* target, const void*) {
    if (text == nullptr) { // UCX restores the default of an alias row, which has none
        return 1;
    }
    const auto value = Parse(text);
    if (value) {
        *static_cast<Stored*>(target) = *value;
    }
    return value ? 1 : 0;
}

template <typename Stored, auto Parse>
ucs_config_parser_t reading_with(ucs_config_parser_t parser) noexcept {
    parser.read = read_into<Stored, Parse>;
    return parser;
}

using reader = int (*)(const char* text, void* target, const void* argument);

template <reader Strict, reader Stock>
int read_either_way(const char* text, void* target, const void* argument) {
    return Strict(text, target, argument) == 1 ? 1 : Stock(text, target, argument);
}

int read_stock_hex(const char* text, void* target, const void* argument) {
    unsigned value = 0;
    const int matched = ucs_config_sscanf_hex(text, &value, argument);
    *static_cast<unsigned long*>(target) = value;
    return matched;
}

// Stock UCX has two parsers for whole numbers, and only the one for sizes takes a unit.
int read_stock_count(const char* text, void* target, const void* argument) {
    return ucs_config_sscanf_memunits(text, target, argument) == 1
               ? 1
               : ucs_config_sscanf_ulunits(text, target, argument);
}

struct reader_pair {
    reader strict;
    reader inherited;
};

template <reader Strict, reader Stock>
constexpr reader_pair pair_with{Strict, read_either_way<Strict, Stock>};

constexpr reader_pair reader_pairs[] = {
    pair_with<read_into<unsigned long, parse_count>, read_stock_count>,
    pair_with<read_into<unsigned long, parse_hex>, read_stock_hex>,
    pair_with<read_into<double, parse_seconds>, ucs_config_sscanf_time>};

} // namespace

std::string_view trim(std::string_view text) noexcept {
    constexpr std::string_view ignored = " \t\r\n\"'";
    text.remove_prefix(std::min(text.find_first_not_of(ignored), text.size()));
    return text.substr(0, text.find_last_not_of(ignored) + 1);
}

std::optional<unsigned long> parse_count(std::string_view text) noexcept {
    text = trim(text);
    if (is_one_of(text, {"auto"})) {
        return setting_auto;
    }
    if (is_one_of(text, {"inf", "-1"})) {
        return setting_infinite;
    }
    const int base = strip_hex_prefix(text) ? 16 : 10;
    const auto number = take_number<unsigned long>(text, base);
    unsigned shift = 0;
    if (const size_t unit = std::string_view("kmgt").find(text.empty() ? ' ' : text[0] | 0x20);
        unit != std::string_view::npos) {
        shift = 10 * (unit + 1);
        text.remove_prefix(1);
    }
    const bool is_whole = is_one_of(text, {"", "b"}) || (shift > 0 && is_one_of(text, {"ib"}));
    if (!number || !is_whole || *number >= setting_auto >> shift) {
        return std::nullopt;
    }
    return *number << shift;
}

std::optional<unsigned long> parse_hex(std::string_view text) noexcept {
    text = trim(text);
    if (is_one_of(text, {"auto"})) {
        return setting_auto;
    }
    strip_hex_prefix(text);
    const auto number = take_number<uint32_t>(text, 16);
    return text.empty() ? number : std::nullopt;
}

std::optional<bool> parse_switch(std::string_view text) noexcept {
    text = trim(text);
    if (is_one_of(text, {"y", "yes", "on", "true", "1"})) {
        return true;
    }
    return is_one_of(text, {"n", "no", "off", "false", "0"}) ? std::optional(false) : std::nullopt;
}

std::optional<double> parse_seconds(std::string_view text) noexcept {
    constexpr std::pair<std::string_view, double> units[] = {
        {"", 1},      {"s", 1},     {"sec", 1}, {"ms", 1e-3},
        {"us", 1e-6}, {"ns", 1e-9}, {"m", 60},  {"min", 60}};
    text = trim(text);
    const auto number = take_number<double>(text);
    for (const auto& [name, seconds] : units) {
        if (number && !std::isnan(*number) && is_one_of(text, {name})) {
            return *number * seconds;
        }
    }
    return std::nullopt;
}

ucs_config_parser_t count_type() noexcept {
    return reading_with<unsigned long, parse_count>(UCS_CONFIG_TYPE_ULUNITS);
}

ucs_config_parser_t bytes_type() noexcept {
    return reading_with<size_t, parse_count>(UCS_CONFIG_TYPE_MEMUNITS);
}

ucs_config_parser_t hex_type() noexcept {
    auto parser = reading_with<unsigned long, parse_hex>(UCS_CONFIG_TYPE_ULUNITS);
    parser.write = [](char* text, size_t room, const void* source, const void*) {
        const unsigned long value = *static_cast<const unsigned long*>(source);
        return value == setting_auto ? std::snprintf(text, room, "auto")
                                     : std::snprintf(text, room, "0x%lx", value);
    };
    parser.arg = "hexadecimal number or \"auto\"";
    return parser;
}

ucs_config_parser_t switch_type() noexcept {
    return reading_with<int, parse_switch>(UCS_CONFIG_TYPE_BOOL);
}

ucs_config_parser_t seconds_type() noexcept {
    return reading_with<double, parse_seconds>(UCS_CONFIG_TYPE_TIME);
}

ucs_config_parser_t inherited(ucs_config_parser_t type) noexcept {
    const auto* found = std::ranges::find(reader_pairs, type.read, &reader_pair::strict);
    if (found != std::end(reader_pairs)) {
        type.read = found->inherited;
    }
    return type;
}

std::optional<ucs_config_parser_t> strict_form_of(ucs_config_parser_t type) noexcept {
    const auto* found = std::ranges::find(reader_pairs, type.read, &reader_pair::inherited);
    if (found == std::end(reader_pairs)) {
        return std::nullopt;
    }
    type.read = found->strict;
    return type;
}

} // namespace mlx4
