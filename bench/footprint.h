// SPDX-License-Identifier: BSD-3-Clause
// What an all-to-all job takes from the adapter and the host.
#pragma once

#include <string>

namespace bench {

// Per rank, once every rank has sent a message to every other.
struct footprint {
    double qps;
    double pinned_bytes;
    double heap_bytes;
};

footprint all_to_all_footprint(const std::string& transport, int nodes, int ranks_per_node);

} // namespace bench
