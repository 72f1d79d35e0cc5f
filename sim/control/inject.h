// SPDX-License-Identifier: BSD-3-Clause
// Faults on demand: the actions of `mlx4sim inject`.
#pragma once

#include "sim/fabric/text.h"

namespace mlx4sim {

// Carries out "ACTION [KEY=VALUE]...". Returns what is wrong with it, or nothing. Takes the lock.
text inject(std::string_view line, int own_node);

// Prints every action with its keys.
void list_actions(FILE* out);

} // namespace mlx4sim
