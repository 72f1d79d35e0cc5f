// SPDX-License-Identifier: BSD-3-Clause
// What `mlx4sim run` and `mlx4sim vm` both do before and after their command.
#pragma once

#include "sim/cli/run.h"
#include "sim/cli/stats.h"
#include "sim/fabric/text.h"

#include <filesystem>
#include <functional>

namespace mlx4sim {

// Throws std::runtime_error unless the error is empty.
void check(const text& error);

// Beside the command in a build tree; in an installation, wherever that has been moved to.
std::filesystem::path find_library(const std::string& name);

// Has the programs that this process starts load a library. One whose path LD_PRELOAD cannot hold
// gets a link in `scratch`.
void preload(std::filesystem::path library, const std::filesystem::path& scratch);

// Applies the options to a new fabric.
void configure(const run_options& options);

// Writes the statistics, and turns the command's exit status into ours.
int conclude(const run_options& options, int status,
             const std::function<void(std::ostream&)>& write = write_stats);

} // namespace mlx4sim
