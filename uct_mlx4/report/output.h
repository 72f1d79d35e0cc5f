// SPDX-License-Identifier: BSD-3-Clause
// The report of one process, as lines on stderr or as a JSON file.
#pragma once

#include "uct_mlx4/report/figures.h"

#include <filesystem>

namespace mlx4::report {

void print(const process& self);
// Prints one line, with the name of the process before it.
void complain(const process& self, const std::string& text);

// Writes or replaces HOST.PID.json, and creates the directory if need be. Returns 0 or an errno
// value.
int write_file(const process& self, const std::filesystem::path& directory);

} // namespace mlx4::report
