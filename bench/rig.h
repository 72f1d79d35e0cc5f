// SPDX-License-Identifier: BSD-3-Clause
// UCT interfaces on emulated nodes, all in one process, for any transport.
#pragma once

#include "tools/uct/objects.h"

namespace bench {

using tools::check;
using tools::node;
using tools::rank;
using tools::region;

node open_emulated_node(const std::string& transport, int number);

// A sender and a receiver on two nodes, joined by one or more endpoints.
class rig {
public:
    rig(const std::string& transport, int endpoints, bool may_use_rings);
    ~rig();

    // Lets the adapter and both ranks work until none has anything left to do.
    void settle();
    void flush();

    uct_ep_h next_endpoint() { return endpoints_[turn_++ % endpoints_.size()]; }

    uct_ep_h first_endpoint() const { return endpoints_.front(); }
    size_t endpoints() const { return endpoints_.size(); }

    node here, there;
    region local{here}, remote{there};
    rank sender, receiver;

private:
    std::vector<uct_ep_h> endpoints_;
    size_t turn_ = 0;
};

} // namespace bench
