// SPDX-License-Identifier: BSD-3-Clause
// The addresses of ports, and which port a packet reaches.
#include "sim/fabric/network.h"

namespace mlx4sim {
namespace {

constexpr unsigned port_ids = max_nodes * max_adapters * ports_per_adapter;
constexpr uint16_t subnet_manager_lid = 1;
constexpr uint16_t full_member = 0x8000;
constexpr uint64_t guid_base = 0x0002c903'00000000; // Mellanox's OUI
constexpr uint64_t default_prefix = 0xfe800000'00000000;
constexpr uint64_t site_prefix = 0xfec00000'00000000;
constexpr uint64_t ipv4_mapped = 0x0000ffff'00000000;

gid make_gid(uint64_t high, uint64_t low) {
    gid value{};
    for (unsigned byte = 0; byte < 8; ++byte) {
        value[7 - byte] = static_cast<uint8_t>(high >> (8 * byte));
        value[15 - byte] = static_cast<uint8_t>(low >> (8 * byte));
    }
    return value;
}

// A MAC, a link-local GID and an IP address all end in the port's id + 1.
port* port_with_suffix(const uint8_t* last_two_bytes) {
    const unsigned id = (last_two_bytes[0] << 8U | last_two_bytes[1]) - 1U;
    if (id >= port_ids) {
        return nullptr;
    }
    port& found = shared().adapters[id / ports_per_adapter].ports[id % ports_per_adapter];
    return found.card != nullptr && found.ethernet ? &found : nullptr;
}

// Entries come in the kernel's order: the link-local address, the untagged IPv4 address, then one
// for each VLAN; each as v1 and, where the card has it, as v2. The IPv4 addresses are the host's
// own loopback range, so a program that takes one for real stays on this machine.
std::optional<gid_entry> ethernet_gid_at(const port& via, unsigned index) {
    const settings& set = via.card->host->set;
    const unsigned versions = set.traits().roce_v2 ? 2 : 1;
    const unsigned address = index / versions;
    const bool v2 = index % versions == 1;
    const uint64_t suffix = via.id + 1U;
    if (address == 0) {
        return gid_entry{make_gid(default_prefix, 0x0202c9ff'fe000000 | suffix), 0, v2};
    }
    if (address > set.vlans.size + 1) {
        return std::nullopt;
    }
    const uint16_t vlan = address == 1 ? 0 : set.vlans.values[address - 2];
    const uint64_t network = via.subnet * 16U + (vlan == 0 ? 1 : 2 + vlan % 14U);
    return gid_entry{make_gid(0, ipv4_mapped | 127U << 24 | network << 16 | suffix), vlan, v2};
}

bool has_gid(const port& via, const gid_entry& wanted) {
    for (unsigned index = 0; const auto entry = gid_at(via, index); ++index) {
        if (entry->value == wanted.value && entry->vlan == wanted.vlan &&
            entry->roce_v2 == wanted.roce_v2) {
            return true;
        }
    }
    return false;
}

void release_lids(port& via) {
    for (unsigned lid = via.lid; lid < first_multicast_lid && shared().port_by_lid[lid] == &via;
         ++lid) {
        shared().port_by_lid[lid] = nullptr;
    }
    via.lid = 0;
}

void power_on(adapter& card, unsigned index) {
    const settings& set = card.host->set;
    port& via = card.ports[index];
    via.card = &card;
    via.id = static_cast<uint16_t>(card.id * ports_per_adapter + index);
    via.number = static_cast<uint8_t>(index + 1);
    via.ethernet = set.link(index) == link_kind::eth;
    via.up = set.link(index) != link_kind::down && card.index < set.adapters;
    via.has_been_up = via.up;
    via.bad_pkeys = via.bad_qkeys = 0;
    via.subnet = static_cast<uint8_t>(set.subnets[index]);
    via.mtu = std::min(set.mtu != 0 ? set.mtu : via.ethernet ? 1024 : max_mtu, set.largest_mtu());
    via.pkeys = via.ethernet ? settings{}.pkeys : set.pkeys;
    via.sm_lid = via.ethernet ? 0 : subnet_manager_lid;
    release_lids(via);
    if (!via.ethernet) {
        assign_lid(via, static_cast<uint16_t>((via.id + 1U) << max_lmc));
    }
}

} // namespace

adapter& adapter_of(const node& host, unsigned index) {
    return shared().adapters[host.id * max_adapters + index];
}

void power_on(node& host) {
    for (unsigned index = 0; index < max_adapters; ++index) {
        adapter& card = adapter_of(host, index);
        card.host = &host;
        card.id = host.id * max_adapters + index;
        card.index = index;
        card.format = host.set.traits().format;
        card.failed = false;
        for (unsigned port_index = 0; port_index < ports_per_adapter; ++port_index) {
            power_on(card, port_index);
        }
    }
    host.cut_off = false;
}

bool assign_lid(port& via, uint16_t lid) {
    ref<port>* owners = shared().port_by_lid + lid;
    const unsigned span = 1U << via.card->host->set.lmc;
    if (std::any_of(owners, owners + span, [&](port* p) { return p != nullptr && p != &via; })) {
        return false;
    }
    release_lids(via);
    std::fill_n(owners, span, &via);
    via.lid = lid;
    return true;
}

uint64_t guid_of(const adapter& card) {
    return guid_base | (card.id + 1U) << 4U;
}

mac_address mac_of(const port& via) {
    const unsigned suffix = via.id + 1U;
    return {
        0x00, 0x02, 0xc9, 0x00, static_cast<uint8_t>(suffix >> 8), static_cast<uint8_t>(suffix)};
}

std::optional<gid_entry> gid_at(const port& via, unsigned index) {
    if (via.ethernet) {
        return ethernet_gid_at(via, index);
    }
    if (index != 0) {
        return std::nullopt;
    }
    const uint64_t prefix = via.subnet == 0 ? default_prefix : site_prefix | via.subnet;
    return gid_entry{make_gid(prefix, guid_of(*via.card) + via.number), 0, false};
}

unsigned roce_v1_twin(const port& via, unsigned index) {
    return gid_at(via, index).value_or(gid_entry{}).roce_v2 ? index - 1 : index;
}

uint16_t pkey_at(const port& via, unsigned index) {
    return index < via.pkeys.size ? via.pkeys.values[index] : 0;
}

bool is_ipv4(const gid& address) {
    const gid mapped = make_gid(0, ipv4_mapped);
    return std::equal(mapped.begin(), mapped.begin() + 12, address.begin());
}

int resolve_ethernet(const port& from, path& to) {
    const auto source = gid_at(from, to.sgid_index);
    if (!to.global || !source) {
        return EINVAL;
    }
    to.vlan = source->vlan;
    if (is_multicast(to.dgid)) {
        to.mac = {0x33, 0x33, to.dgid[12], to.dgid[13], to.dgid[14], to.dgid[15]};
        return 0;
    }
    if (is_ipv4(source->value) != is_ipv4(to.dgid)) {
        return EINVAL;
    }
    if (is_ipv4(to.dgid) && from.card->host->set.defect == defect_kind::no_ipv4_route) {
        return ENETUNREACH;
    }
    const port* neighbour = port_with_suffix(&to.dgid[14]);
    if (neighbour == nullptr || neighbour->subnet != from.subnet ||
        !has_gid(*neighbour, {to.dgid, to.vlan, false})) {
        return EHOSTUNREACH;
    }
    to.mac = mac_of(*neighbour);
    return 0;
}

bool linked(const port& from, const port& to) {
    if (!from.up || !to.up || from.card->failed || to.card->failed) {
        return false;
    }
    return &from == &to || (from.ethernet == to.ethernet && from.subnet == to.subnet &&
                            !from.card->host->cut_off && !to.card->host->cut_off);
}

port* destination_of(port& from, const path& to) {
    if (to.loopback) {
        return &from;
    }
    port* found = nullptr;
    if (from.ethernet) {
        found = port_with_suffix(&to.mac[4]);
        found = found != nullptr && mac_of(*found) == to.mac && to.global ? found : nullptr;
    } else if (to.dlid < first_multicast_lid) {
        found = shared().port_by_lid[to.dlid];
    }
    if (found == nullptr || !to.global) {
        return found;
    }
    const auto source = gid_at(from, to.sgid_index);
    return source && has_gid(*found, {to.dgid, to.vlan, source->roce_v2}) ? found : nullptr;
}

bool accepts_pkey(port& at, unsigned index, uint16_t offered) {
    const uint16_t own = pkey_at(at, index);
    const bool match = (own & ~full_member) != 0 && ((own ^ offered) & ~full_member) == 0 &&
                       ((own | offered) & full_member) != 0;
    at.bad_pkeys += match ? 0 : 1;
    return match;
}

} // namespace mlx4sim
