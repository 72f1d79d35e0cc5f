// SPDX-License-Identifier: BSD-3-Clause
// Violations and the trace.
#pragma once

#include "sim/fabric/fabric.h"

namespace mlx4sim {

// "mlx4_0" or "mthca0".
text device_name(const adapter& card);

// "node1 mlx4_0", and "node1 mlx4_0 RC QP 0x200".
text name_of(const adapter& card);
text name_of(const qp& queue);
text name_of(const srq& list);

// Prints and counts something that hardware would punish. `rule` is a short fixed name.
void violation(adapter& card, const char* rule, const text& subject, const text& details);
inline void violation(const qp& queue, const char* rule, const text& details) {
    violation(*queue.card, rule, name_of(queue), details);
}

inline bool tracing() {
    return !shared().trace_path.empty();
}
void trace(const text& subject, const text& event);

} // namespace mlx4sim
