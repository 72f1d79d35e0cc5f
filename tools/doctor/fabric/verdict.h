// SPDX-License-Identifier: BSD-3-Clause
// Finds the odd nodes out in the results of a test between nodes.
#pragma once

#include "tools/doctor/fabric/records.h"

#include <optional>

namespace doctor::fabric {

struct verdict {
    std::vector<std::string> nodes; // their names, which are the topics of findings about them
    report found;
};

// `results` is in the roster's order, and lacks those of members that fell silent.
verdict judge(const std::vector<member>& roster,
              const std::vector<std::optional<member_result>>& results, size_t expected);

} // namespace doctor::fabric
