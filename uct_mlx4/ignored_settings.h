// SPDX-License-Identifier: BSD-3-Clause
// Settings that a user has given, and that can have no effect on our transports.
#pragma once

#include <string_view>

namespace mlx4 {

// Warns, once in a process, of each that limits or steers stock UCX's traffic, either under UCX_IB_
// or under `family`, which is "RC_" or "UD_".
void warn_of_ignored_settings(std::string_view family);

// The loader has chosen this binary by the environment, and cannot see UCX's other sources.
void warn_of_ignored_engine(const char* wanted);

} // namespace mlx4
