// SPDX-License-Identifier: BSD-3-Clause
// Which of a port's GIDs an interface uses, and which ports and peers the site's settings leave it.
#pragma once

#include "md/device.h"
#include "md/ip_subnet.h"
#include "md/settings.h"

namespace mlx4 {

struct roce_settings {
    enum class reachability : int { route, local_subnet, all };

    ucs_config_allow_list_t subnets;
    int local_subnet;
    reachability mode;
    unsigned long subnet_prefix_length;
};

struct gid_choice {
    unsigned index;
    ip_subnet::gid gid;
    bool roce_v2;
    unsigned datagram_index;        // of the same GID as RoCE v1, which is all that a UD QP sends
    std::optional<ip_subnet> peers; // if there is one, no GID outside it is reachable
    std::optional<ip_subnet> link;  // if there is one, a GID outside it is behind a router
};

// Throws if the settings leave the port no GID.
gid_choice choose_gid(const device& adapter, uint8_t port_number, const ibv_port_attr& attr,
                      const md_settings& domain, const roce_settings& roce,
                      const range_check& check);

// Whether SUBNET_PREFIX admits the port. Throws if that setting is no prefix.
bool is_on_allowed_subnet(const device& adapter, uint8_t port_number, const ibv_port_attr& attr,
                          const md_settings& domain);

} // namespace mlx4
