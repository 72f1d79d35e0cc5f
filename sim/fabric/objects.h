// SPDX-License-Identifier: BSD-3-Clause
// The state of nodes, adapters and ports, as all processes share it.
#pragma once

#include "sim/fabric/counters.h"
#include "sim/fabric/load.h"
#include "sim/fabric/settings.h"
#include "sim/fabric/table.h"

#include <array>

namespace mlx4sim {

using gid = std::array<uint8_t, 16>;
using mac_address = std::array<uint8_t, 6>;

inline constexpr uint64_t never = UINT64_MAX;
inline constexpr uint32_t mask24 = 0xffffff;

struct adapter;
struct node;

// The memory that a context's addresses refer to. What `number` means is up to the bus.
struct address_space : entry {
    bool gone; // the memory has vanished, and its contexts are about to be destroyed
};

struct port {
    ref<adapter> card;
    uint16_t id; // unique in the fabric; MACs and IP addresses derive from it
    uint8_t number;
    bool ethernet;
    bool up;
    bool has_been_up;
    uint8_t subnet;
    uint16_t lid;
    uint16_t sm_lid;
    uint32_t mtu;
    pkey_list pkeys;
    uint32_t bad_pkeys;
    uint32_t bad_qkeys;
    port_load load;
    counters counted;

    // A port keeps the LID that it was given while its link is down.
    uint16_t shown_lid() const { return has_been_up ? lid : 0; }
    // LinkUp; or Disabled or Polling.
    uint8_t physical_state() const { return up ? 5 : ethernet ? 3 : 2; }
};

// An atomic operation that has read its word and not yet written it back.
struct open_atomic {
    ref<address_space> memory;
    uint64_t address;
    uint64_t value;
};

struct adapter {
    ref<node> host;
    uint32_t id; // unique in the fabric: the scope of its objects' numbers
    uint32_t index;
    queue_format format;
    bool failed;
    port ports[ports_per_adapter];
    open_atomic atomic;
    adapter_load load;
    counters counted;

    bool is_mthca() const { return format != queue_format::connectx; }
    bool is_tavor() const { return format == queue_format::tavor; }
};

struct node {
    settings set;
    uint32_t id;
    uint32_t boots;
    bool booted;
    bool has_real_driver; // which has read the settings once and for all
    bool cut_off;
    double path_time; // when the latest request landed here, on the critical path
    counters counted;
};

// Where packets go: the contents of an address vector.
struct path {
    uint16_t dlid;
    uint8_t source_bits;
    uint8_t sl;
    uint8_t rate;
    bool global;
    bool loopback;
    uint8_t sgid_index;
    uint8_t hop_limit;
    uint8_t traffic_class;
    uint32_t flow_label;
    gid dgid;
    mac_address mac;
    uint16_t vlan; // 0: untagged
};

inline constexpr uint32_t max_mtu = 4096;

struct datagram {
    ref<port> from;
    path to;
    uint32_t source_qpn, dest_qpn;
    uint32_t qkey;
    uint32_t immediate;
    uint32_t length;
    uint16_t pkey;
    bool has_immediate, solicited;
    uint8_t payload[max_mtu];
};

struct delayed_datagram : entry {
    uint64_t due;
    datagram packet;
};

} // namespace mlx4sim
