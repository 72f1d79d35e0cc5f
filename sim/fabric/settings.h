// SPDX-License-Identifier: BSD-3-Clause
// What `--set` can change about a node.
#pragma once

#include "sim/fabric/text.h"

#include <cstdint>
#include <string_view>

namespace mlx4sim {

inline constexpr unsigned max_nodes = 256;
inline constexpr unsigned max_adapters = 4;
inline constexpr unsigned ports_per_adapter = 2;
inline constexpr unsigned pkey_table_size = 128;
inline constexpr unsigned max_vlans = 7;
inline constexpr unsigned max_lmc = 4;
inline constexpr uint64_t unlimited = UINT64_MAX;

enum class card_model : uint8_t { cx3, cx3_pro, cx3_vf, cx2, tavor, arbel };
enum class link_kind : uint8_t { ib, eth, down };
enum class blueflame_mode : uint8_t { on, off, single_map };

// Ways in which a node breaks what a program may assume, for testing that program's own checks.
enum class defect_kind : uint8_t {
    none,
    deaf_blueflame,
    broken_blueflame,
    early_nop,
    lazy_ack,
    no_ipv4_route
};

// The layout of queues and doorbells. InfiniHost has two: Tavor is told of everything by doorbells,
// and a mem-free card reads records in the host's memory.
enum class queue_format : uint8_t { connectx, tavor, mem_free };

// What tells the models apart.
struct model_traits {
    uint16_t pci_device;
    uint16_t firmware[3];
    const char* board;
    uint8_t link_speed;    // as verbs encodes it
    bool virtual_function; // no BlueFlame, windows or timestamps
    bool masked_atomics;
    bool roce_v2;
    queue_format format = queue_format::connectx;
};
const model_traits& traits_of(card_model model);

template <class T, unsigned capacity>
struct short_list {
    T values[capacity];
    unsigned size;

    const T* begin() const { return values; }
    const T* end() const { return values + size; }
    // For a list with one value per adapter, whose last value stands for the rest.
    T at_or_last(unsigned index) const { return values[index < size ? index : size - 1]; }
};
using pkey_list = short_list<uint16_t, pkey_table_size>;

struct settings {
    card_model model = card_model::cx3;
    unsigned adapters = 1;
    bool infinihost = false;
    link_kind links[ports_per_adapter] = {link_kind::ib, link_kind::down};
    unsigned subnets[ports_per_adapter] = {0, 0};
    unsigned lmc = 0;
    unsigned mtu = 0; // 0: the link layer's usual one
    uint64_t max_msg_sz = 1U << 30;
    pkey_list pkeys = {{0xffff}, 1};
    short_list<uint16_t, max_vlans> vlans = {{}, 0};
    unsigned cqe_size = 64;
    blueflame_mode blueflame = blueflame_mode::on;
    bool xrc = true;
    unsigned first_qpn = 0x200;
    short_list<uint16_t, max_adapters> numa_node = {{0}, 1};
    short_list<uint16_t, max_adapters> pcie_gen = {{3}, 1};
    short_list<uint16_t, max_adapters> pcie_width = {{8}, 1};
    uint64_t memlock = unlimited;
    uint64_t mtt_bytes = unlimited;
    uint64_t max_qps = unlimited;
    uint64_t max_xrcds = unlimited;
    double ud_loss = 0;
    double ud_dup = 0;
    double ud_reorder = 0;
    bool stale_pages_violate = false;
    defect_kind defect = defect_kind::none;
    uint16_t firmware[3] = {}; // all 0: the model's
    uint8_t link_speed = 0;    // as verbs encodes it; 0: the model's
    unsigned link_width = 4;
    unsigned symbol_errors = 0;
    uint64_t bad_byte = unlimited; // an offset in each message that a connected QP receives
    bool last_byte_first = false;

    model_traits traits() const; // the model's, as these settings change them
    bool is_mthca() const { return traits_of(model).format != queue_format::connectx; }
    unsigned largest_mtu() const { return is_mthca() ? 2048 : 4096; }
    // InfiniHost has no Ethernet, so such a cable gives it no link.
    link_kind link(unsigned index) const {
        return is_mthca() && links[index] == link_kind::eth ? link_kind::down : links[index];
    }
    unsigned driver_abi() const { return is_mthca() ? 1 : cqe_size == 32 ? 3 : 4; }
    bool has_xrc() const { return xrc && !is_mthca(); }
    bool has_windows_and_clock() const { return !traits().virtual_function && !is_mthca(); }
    bool has_blueflame() const {
        return blueflame != blueflame_mode::off && !traits().virtual_function && !is_mthca();
    }
};

bool parse_pkeys(std::string_view value, pkey_list& pkeys);

// Applies "[nodeN.]KEY=VALUE" to the fabric. Returns what is wrong with it, or nothing.
text apply_setting(std::string_view assignment);

// Prints every key with its values.
void list_settings(FILE* out);

} // namespace mlx4sim
