// SPDX-License-Identifier: BSD-3-Clause
// One port of an adapter as an interface uses it: its GID, partition, MTU and paths.
#pragma once

#include "md/device.h"
#include "md/gid_choice.h"
#include "md/settings.h"
#include "protocol/port_address.h"

namespace mlx4 {

struct port_settings {
    enum class addressing : int { automatic, ib_local, ib_site_local, ib_global, ethernet };

    unsigned long sl;
    unsigned long traffic_class;
    unsigned long hop_limit;
    unsigned long pkey;
    int is_global;
    addressing address_type;
    int path_mtu; // 0 for the default, else an ibv_mtu less one: 512 is the smallest
    struct {
        ucs_range_spec_t* ranges;
        unsigned count;
        unsigned pad;
    } lid_path_bits;
    unsigned long num_paths;
    roce_settings roce;
};

// The numbers of the ports that are up, and on a subnet that the settings allow.
std::vector<uint8_t> usable_ports(const device& adapter, const md_settings& domain);

class port {
public:
    // Throws if a setting is out of range, or names a GID or partition that the port lacks.
    port(const device& adapter, uint8_t number, const md_settings& domain,
         const port_settings& settings, const range_check& check);

    uint8_t number() const noexcept { return number_; }
    const std::string& name() const noexcept { return name_; }
    const port_address& address() const noexcept { return address_; }
    size_t max_message() const noexcept { return attr_.max_msg_sz; }
    unsigned path_count() const noexcept { return path_count_; }

    // Null if traffic can and may pass to the peer, else why not.
    const char* why_cannot_reach(const port_address& peer) const noexcept;

    // Whether reachability is tested by resolving each peer's Ethernet address. That is so on RoCE,
    // unless ROCE_REACHABILITY_MODE is "all".
    bool checks_neighbours() const noexcept { return gid_.link.has_value(); }

    // Whether the port can send to itself. A limited member of a partition cannot.
    bool reaches_itself() const noexcept { return address_.why_cannot_reach(address_) == nullptr; }

    // The index of our partition's key, which moves when the subnet manager rewrites the table.
    uint16_t pkey_index() const;

    // Our address as the peer sees it on one path: the LID has the path's bits.
    port_address address_on_path(unsigned path) const noexcept;
    ibv_ah_attr path_to(const port_address& peer, unsigned path = 0) const noexcept;
    // The same as path_to(), for a UD QP, which needs the GID's RoCE v1 entry.
    ibv_ah_attr datagram_path_to(const port_address& peer) const noexcept;
    ibv_mtu connected_mtu(const port_address& peer) const noexcept;

    // The estimates by which UCP chooses: the bytes a second of the wire or the bus, whichever is
    // slower, and the latency in seconds.
    double bandwidth(unsigned header_bytes) const noexcept;
    double latency() const noexcept { return latency_; }

    // What has happened to the port since it was opened, for an error message; empty if nothing.
    std::string diagnose() const;

private:
    void choose_pkey(unsigned long wanted, const range_check& check);
    void choose_paths(const port_settings& settings, const range_check& check);
    std::vector<uint16_t> read_pkey_table() const;

    const device& device_;
    uint8_t number_;
    std::string name_;
    ibv_port_attr attr_{};
    port_address address_{};
    gid_choice gid_{};
    uint8_t sl_ = 0;
    uint8_t traffic_class_ = 0;
    uint8_t hop_limit_ = 0;
    std::vector<uint8_t> path_bits_;
    unsigned path_count_ = 1;
    double bus_bandwidth_ = 0;
    double latency_ = 0;
    uint16_t first_pkey_index_ = 0;
};

} // namespace mlx4
