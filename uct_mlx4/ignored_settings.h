// SPDX-License-Identifier: BSD-3-Clause
// Settings that limit or steer stock UCX's traffic, and for which ours have nothing to match.
#pragma once

#include <string_view>

namespace mlx4 {

// Warns, once in a process, of each such setting that the user has given, either under UCX_IB_ or
// under `family`, which is "RC_" or "UD_".
void warn_of_ignored_settings(std::string_view family);

} // namespace mlx4
