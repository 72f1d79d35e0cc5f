// SPDX-License-Identifier: BSD-3-Clause
// Writes the counters as JSON.
#pragma once

#include <iosfwd>

namespace mlx4sim {

void write_stats(std::ostream& out);

} // namespace mlx4sim
