// SPDX-License-Identifier: BSD-3-Clause
// The character device: opening it, writing commands to it and closing it.
#pragma once

#include "sim/kernel/objects.h"

#include <optional>
#include <span>

namespace mlx4sim {

// All of these need the fabric's lock.

// Null if the fabric has no room.
context* open_context(adapter& card);

// Destroys everything that the context still holds.
void close_context(context& ctx);

// Returns 0 or an errno value.
int run_command(context& ctx, std::span<const uint8_t> written);

// Closes the contexts of processes that have exited or called exec.
void reclaim_dead_processes();

// For injected failures. The names are those of the verbs: "reg_mr", "create_qp".
std::optional<int> verb_named(std::string_view name);
text verb_names();

} // namespace mlx4sim
