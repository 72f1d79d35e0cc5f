// SPDX-License-Identifier: BSD-3-Clause
// Reads the kernel's one-line files.
#pragma once

#include <fstream>
#include <string>

namespace mlx4 {

// The first line of a file in sysfs or procfs; empty if there is none.
inline std::string read_line(const std::string& path) {
    std::string line;
    std::getline(std::ifstream(path), line);
    return line;
}

} // namespace mlx4
