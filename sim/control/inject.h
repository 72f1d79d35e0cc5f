// SPDX-License-Identifier: BSD-3-Clause
// Faults on demand: the actions of `mlx4sim inject`.
#pragma once

#include "sim/control/front_end.h"

namespace mlx4sim {

// Carries out "ACTION [KEY=VALUE]...". Returns what is wrong with it, or nothing. Needs the lock.
text inject_fault(front_end& front, std::string_view line, int own_node,
                  signal_order& left_to_caller);

// Prints every action with its keys.
void list_actions(FILE* out);

} // namespace mlx4sim
