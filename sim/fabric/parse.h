// SPDX-License-Identifier: BSD-3-Clause
// Parses the words and numbers of settings and injected faults.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace mlx4sim {

// Removes and returns what comes before the first separator; all of `rest` if there is none.
std::string_view take_until(std::string_view& rest, char separator);

bool same_word(std::string_view a, std::string_view b);

// A decimal or 0x number within [min, max]. With base 16 the 0x is optional.
std::optional<uint64_t> parse_number(std::string_view word, uint64_t min, uint64_t max,
                                     int base = 10);

// A number of bytes, with an optional k, m or g (and b or ib) for powers of 1024.
std::optional<uint64_t> parse_size(std::string_view word);

// A fraction from 0 to 1, or a percentage.
std::optional<double> parse_probability(std::string_view word);

} // namespace mlx4sim
