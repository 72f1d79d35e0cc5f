// SPDX-License-Identifier: BSD-3-Clause
// Parsers for UCX's tables that take what people type, and nothing else. UCX's own read "12 apples"
// as 12 and "-1" as four billion, and refuse "on" or "8k" for some types in some versions.
#pragma once

#include "abi/config.h"

#include <optional>
#include <string_view>

namespace mlx4 {

// Without the blanks, quotes and carriage return that a configuration file may leave around it.
std::string_view trim(std::string_view text) noexcept;

// A number, perhaps hexadecimal, perhaps with k, M, G or T and B; "auto"; "inf" or -1.
std::optional<unsigned long> parse_count(std::string_view text) noexcept;
// Hexadecimal with or without 0x, or "auto".
std::optional<unsigned long> parse_hex(std::string_view text) noexcept;
// y, yes, on, true or 1, and their opposites.
std::optional<bool> parse_switch(std::string_view text) noexcept;
// Seconds from a number with ns, us, ms, s, m or nothing; "inf".
std::optional<double> parse_seconds(std::string_view text) noexcept;

ucs_config_parser_t count_type() noexcept;   // unsigned long
ucs_config_parser_t bytes_type() noexcept;   // size_t
ucs_config_parser_t hex_type() noexcept;     // unsigned long
ucs_config_parser_t switch_type() noexcept;  // int
ucs_config_parser_t seconds_type() noexcept; // double

// `type`, for a setting that stock UCX has too: it also takes whatever stock's parser takes.
ucs_config_parser_t inherited(ucs_config_parser_t type) noexcept;
// The reverse of inherited(). Returns nothing for a type that inherited() has not changed.
std::optional<ucs_config_parser_t> strict_form_of(ucs_config_parser_t type) noexcept;

} // namespace mlx4
