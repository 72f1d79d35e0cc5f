// SPDX-License-Identifier: BSD-3-Clause
// What a rank asks of the kernel and the firmware, besides its QPs.
#pragma once

#include <string>

namespace bench {

// The verbs commands of one rank that opens its interface, exchanges a message with every other
// rank of the job and closes. Those that create, change, query or destroy a QP are left out.
int commands_of_a_rank(const std::string& transport, int nodes, int ranks_per_node);

} // namespace bench
