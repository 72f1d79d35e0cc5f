// SPDX-License-Identifier: BSD-3-Clause
// One port's part in a test between nodes: probes and checked messages, with a few partners.
#pragma once

#include "tools/doctor/checked_messages.h"
#include "tools/doctor/fabric/records.h"
#include "tools/uct/objects.h"

#include <optional>

namespace doctor::fabric {

class rail_test {
public:
    static constexpr unsigned messages = 128; // each way on each link

    explicit rail_test(const std::string& port);

    const verbs_port& port() const { return port_; }
    rail_port describe() const;

    void start(const std::vector<member>& roster, unsigned self, unsigned rail);
    // Returns whether anything came.
    bool progress();
    // Whether every link has been tested, or has been silent for longer than `patience`.
    bool is_done(clock::duration patience);
    std::vector<link_result> results();

private:
    struct link {
        link_result result;
        tools::owned<uct_ep_h, uct_ep_destroy> ep;
        bool connected = false;
        unsigned received = 0;
        clock::time_point advanced = clock::now(); // when `received` last grew
    };

    void open_link(unsigned self, const rail_port& partner, link& to);
    void connect(link& to, const prober::greeting& ep_address);
    bool is_probed(const link& to) const { return to.result.unreachable.empty(); }

    verbs_port port_;
    prober prober_;
    tools::node home_;
    tools::rank rank_;
    std::optional<checked_messages> messages_;
    std::map<uint32_t, link> links_;
};

} // namespace doctor::fabric
