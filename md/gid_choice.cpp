// SPDX-License-Identifier: BSD-3-Clause
// Reads a port's GID table, and applies GID_INDEX, SUBNET_PREFIX and the ROCE_* settings to it.
#include "md/gid_choice.h"

#include "engine/error.h"
#include "md/neighbours.h"

#include <algorithm>
#include <span>

namespace mlx4 {
namespace {

struct gid_entry {
    unsigned index;
    ip_subnet::gid gid;
    bool roce_v2;
    unsigned interface_index;
};

// The entries in use: all of an Ethernet port's and the first of an InfiniBand port's, or else the
// one that GID_INDEX names.
std::vector<gid_entry> candidate_gids(const device& adapter, uint8_t port_number,
                                      const ibv_port_attr& attr, unsigned long wanted) {
    const bool ethernet = attr.link_layer == IBV_LINK_LAYER_ETHERNET;
    unsigned first = 0;
    unsigned last = ethernet ? attr.gid_tbl_len - 1 : 0;
    if (wanted != setting_auto) {
        first = last =
            range_check({.prefix = "MLX4_"}).count("GID_INDEX", wanted, 0, attr.gid_tbl_len - 1);
    }
    std::vector<gid_entry> entries;
    for (unsigned index = first; index <= last; ++index) {
        ibv_gid_entry entry{};
        if (adapter.query_gid(port_number, index, entry) == 0 &&
            (ethernet || entry.gid.global.interface_id != 0)) {
            entries.push_back({index, std::to_array(entry.gid.raw),
                               entry.gid_type == IBV_GID_TYPE_ROCE_V2, entry.ndev_ifindex});
        }
    }
    return entries;
}

// Higher is better. RoCE v1 comes first, because a UD QP in user space cannot send v2. Then comes
// an IPv4 address, because an administrator has configured it on purpose.
int rank_gid(const gid_entry& candidate) noexcept {
    const bool link_local = candidate.gid[0] == 0xfe && candidate.gid[1] == 0x80;
    return (candidate.roce_v2 ? 0 : 3) + (is_ipv4(candidate.gid) ? 2 : link_local ? 0 : 1);
}

bool is_allowed(const ip_subnet::gid& gid, const ucs_config_allow_list_t& subnets,
                const range_check& check) {
    if (subnets.mode == UCS_CONFIG_ALLOW_LIST_ALLOW_ALL) {
        return true;
    }
    bool listed = false;
    for (const char* text : std::span(subnets.array.names, subnets.array.count)) {
        const std::optional<ip_subnet> subnet = ip_subnet::parse(text);
        if (!subnet) {
            fail(EINVAL,
                 "%s or UCX_IB_ROCE_SUBNETS lists '%s', but a subnet looks like 10.1.0.0/16",
                 check.variable("ROCE_SUBNETS").c_str(), text);
        }
        listed |= subnet->contains(gid);
    }
    return listed == (subnets.mode == UCS_CONFIG_ALLOW_LIST_ALLOW);
}

// A GID whose network interface is down, or has no route, can address nobody, not even itself.
bool can_make_address_handle(const device& adapter, uint8_t port_number, const gid_entry& entry) {
    ibv_ah_attr path{};
    path.port_num = port_number;
    path.is_global = 1;
    path.grh.sgid_index = entry.index;
    path.grh.hop_limit = 1;
    std::ranges::copy(entry.gid, path.grh.dgid.raw);
    return can_resolve(adapter.pd(), path);
}

// The best GID that works; or, if none does, the best.
const gid_entry& best_gid(const device& adapter, uint8_t port_number,
                          std::span<gid_entry> candidates) {
    std::ranges::stable_sort(candidates, std::greater{}, rank_gid);
    const auto working = candidates.size() == 1
                             ? candidates.begin()
                             : std::ranges::find_if(candidates, [&](const gid_entry& entry) {
                                   return can_make_address_handle(adapter, port_number, entry);
                               });
    return working != candidates.end() ? *working : candidates.front();
}

// The index of the RoCE v1 entry for the chosen address. The kernel lists every address as v1, and
// again as v2 if the card has that.
unsigned index_as_roce_v1(const device& adapter, uint8_t port_number, const ibv_port_attr& attr,
                          const gid_entry& chosen) {
    if (chosen.roce_v2) {
        for (const gid_entry& entry : candidate_gids(adapter, port_number, attr, setting_auto)) {
            if (!entry.roce_v2 && entry.gid == chosen.gid &&
                entry.interface_index == chosen.interface_index) {
                return entry.index;
            }
        }
    }
    return chosen.index;
}

std::optional<ip_subnet> own_subnet(const gid_entry& chosen, unsigned long prefix_length) {
    return prefix_length == setting_auto
               ? ip_subnet::of_interface(chosen.gid, chosen.interface_index)
               : ip_subnet(chosen.gid, prefix_length);
}

// Stock UCX confines only RoCE v2 to the local subnet, and uses that version wherever a port has
// it. So the same ports are confined here, whichever version we use on them.
std::optional<ip_subnet> reachable_subnet(const gid_entry& chosen,
                                          std::span<const gid_entry> candidates,
                                          const roce_settings& roce) {
    const bool confined =
        roce.local_subnet != 0 || roce.mode == roce_settings::reachability::local_subnet;
    if (!confined || std::ranges::none_of(candidates, &gid_entry::roce_v2)) {
        return std::nullopt;
    }
    return own_subnet(chosen, roce.subnet_prefix_length);
}

std::array<uint8_t, 8> parse_subnet_prefix(const char* text) {
    std::array<uint16_t, 4> groups{};
    // NOLINTNEXTLINE(cert-err34-c): this is how stock UCX reads the same variable
    if (std::sscanf(text, "%hx:%hx:%hx:%hx", &groups[0], &groups[1], &groups[2], &groups[3]) != 4) {
        fail(EINVAL,
             "UCX_MLX4_SUBNET_PREFIX or UCX_IB_SUBNET_PREFIX is '%s', but a prefix looks like "
             "fe80:0:0:0",
             text);
    }
    std::ranges::transform(groups, groups.begin(), [](uint16_t group) { return htobe16(group); });
    return std::bit_cast<std::array<uint8_t, 8>>(groups);
}

} // namespace

gid_choice choose_gid(const device& adapter, uint8_t port_number, const ibv_port_attr& attr,
                      const md_settings& domain, const roce_settings& roce,
                      const range_check& check) {
    const unsigned long wanted = domain.ib.gid_index;
    std::vector<gid_entry> candidates = candidate_gids(adapter, port_number, attr, wanted);
    if (candidates.empty() && wanted != setting_auto) {
        fail(EINVAL, "%s:%d has no GID at index %lu; unset UCX_MLX4_GID_INDEX and UCX_IB_GID_INDEX",
             adapter.name(), port_number, wanted);
    }
    if (candidates.empty()) {
        fail(ENODEV, "%s:%d has no GID; give its network interface an address", adapter.name(),
             port_number);
    }
    if (attr.link_layer == IBV_LINK_LAYER_ETHERNET && wanted == setting_auto) {
        const auto excluded = [&](const gid_entry& entry) {
            return !is_allowed(entry.gid, roce.subnets, check);
        };
        if (!std::ranges::all_of(candidates, excluded)) {
            std::erase_if(candidates, excluded);
        } else if (abi::stock_has_roce_subnets || check.is_own("ROCE_SUBNETS")) {
            fail(EINVAL,
                 "%s:%d has no GID that %s or UCX_IB_ROCE_SUBNETS allows; leave the port "
                 "out of UCX_NET_DEVICES",
                 adapter.name(), port_number, check.variable("ROCE_SUBNETS").c_str());
        } else {
            ucs_warn("%s:%d has no GID that ROCE_SUBNETS allows, but is used, as this UCX's own "
                     "transports use it; leave the port out of UCX_NET_DEVICES",
                     adapter.name(), port_number);
        }
    }
    const gid_entry& best = best_gid(adapter, port_number, candidates);
    const unsigned datagram_index = index_as_roce_v1(adapter, port_number, attr, best);
    const bool datagrams_are_v1 = !best.roce_v2 || datagram_index != best.index;
    const bool ends_at_a_router = attr.link_layer == IBV_LINK_LAYER_ETHERNET && datagrams_are_v1 &&
                                  roce.mode != roce_settings::reachability::all;
    // An inherited prefix length only confines traffic, as it does on stock. Ours also says where
    // the link ends and a router begins.
    const unsigned long link_prefix =
        check.is_own("ROCE_SUBNET_PREFIX_LEN") ? roce.subnet_prefix_length : setting_auto;
    return {.index = best.index,
            .gid = best.gid,
            .roce_v2 = best.roce_v2,
            .datagram_index = datagram_index,
            .peers = reachable_subnet(best, candidates, roce),
            .link = ends_at_a_router ? own_subnet(best, link_prefix) : std::nullopt};
}

bool is_on_allowed_subnet(const device& adapter, uint8_t port_number, const ibv_port_attr& attr,
                          const md_settings& domain) {
    if (*domain.ib.subnet_prefix == '\0' || attr.link_layer == IBV_LINK_LAYER_ETHERNET) {
        return true;
    }
    const std::array<uint8_t, 8> prefix = parse_subnet_prefix(domain.ib.subnet_prefix);
    return std::ranges::any_of(candidate_gids(adapter, port_number, attr, domain.ib.gid_index),
                               [&](const gid_entry& entry) {
                                   return std::equal(prefix.begin(), prefix.end(),
                                                     entry.gid.begin());
                               });
}

} // namespace mlx4
