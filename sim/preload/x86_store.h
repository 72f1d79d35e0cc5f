// SPDX-License-Identifier: BSD-3-Clause
// Decodes the x86-64 store instruction that hit a trapped page.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <ucontext.h>

namespace mlx4sim {

struct store {
    size_t size;
    uint8_t data[64];
};

// Returns what the interrupted instruction stores, and moves the program past it. Returns nothing
// if it is not a plain store from a register or of a constant.
std::optional<store> step_over_store(ucontext_t& interrupted);

} // namespace mlx4sim
