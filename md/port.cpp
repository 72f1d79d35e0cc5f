// SPDX-License-Identifier: BSD-3-Clause
// Chooses a port's partition and service level, and builds paths from it.
#include "md/port.h"

#include "engine/error.h"

#include <algorithm>

namespace mlx4 {
namespace {

constexpr uint16_t partition_bits = 0x7fff;

struct lane_speed {
    uint8_t code; // active_speed
    double bits_per_second;
    double latency;
};

// The latencies are the nominal ones that UCX's own transports report, so that only what the host
// does decides between theirs and ours.
constexpr lane_speed lane_speeds[] = {
    {1, 2.5e9 * 8 / 10, 5000e-9},       // SDR
    {2, 5e9 * 8 / 10, 2500e-9},         // DDR
    {4, 10e9 * 8 / 10, 1300e-9},        // QDR
    {8, 10.3125e9 * 64 / 66, 700e-9},   // FDR10
    {16, 14.0625e9 * 64 / 66, 700e-9},  // FDR
    {32, 25.78125e9 * 64 / 66, 600e-9}, // EDR
};

lane_speed lane_speed_of(const ibv_port_attr& attr) noexcept {
    const auto* found = std::ranges::find(lane_speeds, attr.active_speed, &lane_speed::code);
    lane_speed speed = found != std::end(lane_speeds) ? *found : lane_speeds[0];
    if (attr.link_layer == IBV_LINK_LAYER_ETHERNET && speed.code == 4) {
        speed.bits_per_second = 10e9; // how 10 and 40 Gb/s Ethernet are reported
    }
    return speed;
}

unsigned lanes_of(const ibv_port_attr& attr) noexcept {
    switch (attr.active_width) {
    case 2:
        return 4;
    case 4:
        return 8;
    case 8:
        return 12;
    case 16:
        return 2;
    default:
        return 1;
    }
}

uint8_t service_level(unsigned long wanted, bool ethernet, const range_check& check) {
    constexpr unsigned most_levels = 16;
    constexpr unsigned most_priorities = 8;
    if (wanted == setting_auto) {
        return 0;
    }
    const unsigned level = check.count("SL", wanted, 0, most_levels - 1);
    if (!ethernet || level < most_priorities) {
        return level;
    }
    // Stock UCX passes such a level on, and the driver keeps its low three bits.
    return check.is_own("SL") ? check.count("SL", level, 0, most_priorities - 1)
                              : level % most_priorities;
}

double bus_bandwidth_of(const device& adapter, const md_settings& domain) {
    const auto& given = domain.ib.pci_bandwidth;
    for (const ucs_config_bw_spec_t& spec : std::span(given.adapters, given.count)) {
        if (std::string_view(spec.name) == adapter.name() && spec.bw >= 0) { // "auto" is negative
            return spec.bw;
        }
    }
    return adapter.place().link().bandwidth();
}

} // namespace

std::vector<uint8_t> usable_ports(const device& adapter, const md_settings& domain) {
    std::vector<uint8_t> numbers;
    for (uint8_t number = 1; number <= adapter.limits().phys_port_cnt; ++number) {
        const ibv_port_attr attr = adapter.query_port(number);
        if (attr.state == IBV_PORT_ACTIVE && is_on_allowed_subnet(adapter, number, attr, domain)) {
            numbers.push_back(number);
        }
    }
    return numbers;
}

port::port(const device& adapter, uint8_t number, const md_settings& domain,
           const port_settings& settings, const range_check& check)
    : device_(adapter), number_(number), name_(format("%s:%d", adapter.name(), number)),
      attr_(adapter.query_port(number)),
      traffic_class_(check.count_or("TRAFFIC_CLASS", settings.traffic_class, 0, 255, 0)),
      hop_limit_(check.count_or("HOP_LIMIT", settings.hop_limit, 0, 255)),
      bus_bandwidth_(bus_bandwidth_of(adapter, domain)) {
    if (attr_.state != IBV_PORT_ACTIVE) {
        fail(ENODEV, "%s is not active; check its cable and the subnet manager", name_.c_str());
    }
    const bool ethernet = attr_.link_layer == IBV_LINK_LAYER_ETHERNET;
    sl_ = service_level(settings.sl, ethernet, check);
    address_.version = wire_version;
    address_.flags = ethernet ? port_address::ethernet : 0;
    address_.lid = be16(attr_.lid);
    address_.lmc = attr_.lmc;
    address_.mtu = attr_.active_mtu;
    if (settings.path_mtu != 0) {
        address_.mtu = std::min<int>(address_.mtu, settings.path_mtu + 1);
    } else {
        address_.flags |= port_address::default_mtu;
    }
    gid_ = choose_gid(adapter, number, attr_, domain, settings.roce, check);
    address_.gid = gid_.gid;
    address_.flags |= gid_.roce_v2 ? port_address::roce_v2 : 0;
    using addressing = port_settings::addressing;
    const bool global = settings.is_global != 0 ||
                        settings.address_type == addressing::ib_site_local ||
                        settings.address_type == addressing::ib_global;
    if (ethernet || global || gid_.index != 0 || (attr_.flags & IBV_QPF_GRH_REQUIRED) != 0) {
        address_.flags |= port_address::needs_grh;
    }
    choose_pkey(settings.pkey, check);
    choose_paths(settings, check);

    constexpr double extra_hop = 200e-9;
    const bool far =
        !abi::ucp_adds_distance && domain.ib.prefer_nearest_device != 0 && adapter.place().is_far();
    latency_ = lane_speed_of(attr_).latency + (ethernet ? extra_hop : 0) + (far ? extra_hop : 0);
}

std::vector<uint16_t> port::read_pkey_table() const {
    std::vector<uint16_t> table(attr_.pkey_tbl_len);
    for (size_t index = 0; index < table.size(); ++index) {
        __be16 key = 0;
        if (ibv_query_pkey(device_.context(), number_, static_cast<int>(index), &key) != 0) {
            fail(errno, "cannot read the P_Key table of %s: %m", name_.c_str());
        }
        table[index] = be16::from_raw(key).host();
    }
    return table;
}

void port::choose_pkey(unsigned long wanted, const range_check& check) {
    const bool any = wanted == setting_auto;
    if (!any && (wanted > UINT16_MAX || (wanted & partition_bits) == 0)) {
        fail(EINVAL, "%s is 0x%lx, but must be auto or from 0x1 to 0xffff, and not 0x8000",
             check.variable("PKEY").c_str(), wanted);
    }
    // Choose the first entry in which the port is a full member, or else the first limited one.
    const std::vector<uint16_t> table = read_pkey_table();
    for (const uint16_t membership : {port_address::full_member, uint16_t{0}}) {
        const auto found = std::ranges::find_if(table, [&](uint16_t key) {
            return (key & partition_bits) != 0 && (key & ~partition_bits) == membership &&
                   (any || ((key ^ wanted) & partition_bits) == 0);
        });
        if (found != table.end()) {
            address_.pkey = be16(*found);
            first_pkey_index_ = found - table.begin();
            return;
        }
    }
    if (any) {
        fail(ENODEV, "%s is in no partition; check the subnet manager", name_.c_str());
    }
    fail(EINVAL,
         "%s is not in partition 0x%lx; change %s or UCX_IB_PKEY, or the subnet manager's "
         "partitions",
         name_.c_str(), wanted, check.variable("PKEY").c_str());
}

void port::choose_paths(const port_settings& settings, const range_check& check) {
    constexpr unsigned max_path_bits = 127;
    // One setting serves ports with different LMCs, so bits that this port lacks are passed over.
    for (const auto& range :
         std::span(settings.lid_path_bits.ranges, settings.lid_path_bits.count)) {
        const auto [low, high] = std::minmax(range.first, range.last);
        if (high > max_path_bits && check.is_own("LID_PATH_BITS")) {
            check.count("LID_PATH_BITS", high, 0, max_path_bits);
        }
        for (unsigned bits = low; bits <= high && bits < 1U << attr_.lmc; ++bits) {
            path_bits_.push_back(bits);
        }
    }
    if (path_bits_.empty()) {
        path_bits_.push_back(0);
    }
    path_count_ =
        check.count_or("NUM_PATHS", settings.num_paths, 1, max_path_bits + 1, path_bits_.size());
}

const char* port::why_cannot_reach(const port_address& peer) const noexcept {
    if (const char* why = address_.why_cannot_reach(peer)) {
        return why;
    }
    if (gid_.peers && !gid_.peers->contains(peer.gid)) {
        return "the peer is outside the port's IP subnet, to which UCX_IB_ROCE_LOCAL_SUBNET "
               "confines it";
    }
    if (gid_.link && !gid_.link->contains(peer.gid)) {
        return "the peer is in another IP subnet, and this adapter's datagrams are RoCE v1, which "
               "crosses no router; if there is none between them, set "
               "UCX_IB_ROCE_REACHABILITY_MODE=all";
    }
    return nullptr;
}

uint16_t port::pkey_index() const {
    if (device_.events().pkey_table_changes() == 0) {
        return first_pkey_index_;
    }
    const std::vector<uint16_t> table = read_pkey_table();
    const auto found = std::ranges::find(table, address_.pkey.host());
    if (found == table.end()) {
        fail(EHOSTUNREACH, "the subnet manager has taken P_Key 0x%x from %s", address_.pkey.host(),
             name_.c_str());
    }
    return found - table.begin();
}

port_address port::address_on_path(unsigned path) const noexcept {
    port_address on_path = address_;
    on_path.lid = be16(attr_.lid | path_bits_[path % path_bits_.size()]);
    return on_path;
}

ibv_ah_attr port::path_to(const port_address& peer, unsigned path) const noexcept {
    ibv_ah_attr attr{};
    attr.port_num = number_;
    attr.sl = sl_;
    attr.dlid = peer.lid.host();
    attr.src_path_bits = path_bits_[path % path_bits_.size()];
    if (address_.has(port_address::needs_grh) || peer.has(port_address::needs_grh)) {
        attr.is_global = 1;
        std::ranges::copy(peer.gid, attr.grh.dgid.raw);
        attr.grh.sgid_index = gid_.index;
        attr.grh.hop_limit = hop_limit_;
        attr.grh.traffic_class = traffic_class_;
    }
    return attr;
}

ibv_ah_attr port::datagram_path_to(const port_address& peer) const noexcept {
    ibv_ah_attr attr = path_to(peer);
    attr.grh.sgid_index = attr.is_global != 0 ? gid_.datagram_index : 0;
    return attr;
}

ibv_mtu port::connected_mtu(const port_address& peer) const noexcept {
    return std::min(address_.connected_mtu(), peer.connected_mtu());
}

double port::bandwidth(unsigned header_bytes) const noexcept {
    constexpr unsigned transport_and_checksums = 20;
    constexpr unsigned local_route = 8;
    constexpr unsigned frame_and_global_route = 54;
    const double payload = mtu_bytes(attr_.active_mtu);
    const double packet =
        payload + header_bytes + transport_and_checksums +
        (address_.has(port_address::ethernet) ? frame_and_global_route : local_route);
    const double wire = lane_speed_of(attr_).bits_per_second / 8 * lanes_of(attr_);
    return std::min(wire * payload / packet, bus_bandwidth_);
}

std::string port::diagnose() const {
    ibv_port_attr now{};
    if (device_.events().device_failed() || ibv_query_port(device_.context(), number_, &now) != 0) {
        return "the local adapter has failed; see the kernel's log";
    }
    if (now.state != IBV_PORT_ACTIVE) {
        return "the local port is down; check its cable and the subnet manager";
    }
    if (now.lid != attr_.lid) {
        return format("the subnet manager has changed the local LID from 0x%x to 0x%x; restart "
                      "the job",
                      attr_.lid, now.lid);
    }
    __be16 key = 0;
    if (ibv_query_pkey(device_.context(), number_, first_pkey_index_, &key) == 0 &&
        key != address_.pkey.raw()) {
        return format("the subnet manager has moved or removed the local P_Key 0x%x; restart the "
                      "job",
                      address_.pkey.host());
    }
    return {};
}

} // namespace mlx4
