// SPDX-License-Identifier: BSD-3-Clause
// uct-mlx4-doctor --fabric: this process's part in a test between nodes.
#pragma once

#include "tools/doctor/fabric/verdict.h"

namespace doctor::fabric {

// One of the `expected` processes gets the verdict. Throws if the directory cannot be used.
std::optional<verdict> take_part(const std::string& directory, size_t expected,
                                 clock::duration patience);

} // namespace doctor::fabric
