// SPDX-License-Identifier: BSD-3-Clause
// The addresses of ports, and which port a packet reaches.
#pragma once

#include "sim/fabric/fabric.h"

#include <optional>

namespace mlx4sim {

inline constexpr unsigned gid_table_size = 128;
inline constexpr uint32_t infiniband_port_capabilities = 0x02514868;

struct gid_entry {
    gid value;
    uint16_t vlan;
    bool roce_v2;
};

adapter& adapter_of(const node& host, unsigned index);

// Gives a node's adapters and ports the state that its settings call for.
void power_on(node& host);

// Moves a port to another base LID. False if another port has one of the new LIDs.
bool assign_lid(port& via, uint16_t lid);

uint64_t guid_of(const adapter& card);
mac_address mac_of(const port& via);
std::optional<gid_entry> gid_at(const port& via, unsigned index);
// The index of the same GID as RoCE v1; on InfiniBand, `index` itself.
unsigned roce_v1_twin(const port& via, unsigned index);
uint16_t pkey_at(const port& via, unsigned index);

inline bool is_multicast(const gid& address) {
    return address[0] == 0xff;
}
bool is_ipv4(const gid& address);

// Does what routing and neighbour discovery do for RoCE: fills in the MAC and VLAN of a path from
// its GIDs. Returns an errno value.
int resolve_ethernet(const port& from, path& to);

// Whether packets get from one port to the other at this moment.
bool linked(const port& from, const port& to);

// The port that a unicast path leads to, linked or not; null if there is none.
port* destination_of(port& from, const path& to);

// Counts a mismatch against the receiving port.
bool accepts_pkey(port& at, unsigned index, uint16_t offered);

} // namespace mlx4sim
