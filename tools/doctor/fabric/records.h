// SPDX-License-Identifier: BSD-3-Clause
// What the members of a test between nodes tell each other through the shared directory.
#pragma once

#include "protocol/port_address.h"
#include "tools/doctor/prober.h"

namespace doctor::fabric {

// What should be the same on every node, such as {"MTU", "4096"}.
using trait_list = std::map<std::string, std::string>;

// A node's first active port is on rail 0, its second on rail 1, and so on.
struct rail_port {
    std::string name;
    mlx4::port_address address{};
    uint32_t qpn = 0; // of its prober
    trait_list traits;
};

struct member {
    std::string host;
    int rank = -1; // the launcher's, if there is one
    trait_list traits;
    std::vector<rail_port> ports;
    std::vector<finding> faults; // that it sees by itself, which may keep it from taking part
};

// What a member saw of its link to one partner. The partner reports the same link from its side.
struct link_result {
    unsigned rail = 0;
    unsigned partner = 0;    // its place in the roster
    std::string unreachable; // why the addresses rule the link out, if they do
    probe_result probes;
    std::string data_fault; // empty if all the partner's checked messages came intact
};

struct member_result {
    std::vector<link_result> links;
    std::vector<finding> faults; // that cut its test short
};

} // namespace doctor::fabric
