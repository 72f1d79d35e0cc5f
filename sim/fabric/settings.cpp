// SPDX-License-Identifier: BSD-3-Clause
// The keys of `--set`, their values, and when they may change.
#include "sim/fabric/settings.h"

#include "sim/fabric/fabric.h"
#include "sim/fabric/parse.h"

#include <algorithm>
#include <bit>

namespace mlx4sim {
namespace {

using view = std::string_view;

// Stores the position of `word` among comma-separated `choices`.
template <class T>
bool choose(T& field, view word, view choices) {
    for (unsigned index = 0; !choices.empty(); ++index) {
        if (same_word(take_until(choices, ','), word)) {
            field = static_cast<T>(index);
            return true;
        }
    }
    return false;
}

template <class T, class U>
bool store(T& field, std::optional<U> value) {
    if (value) {
        field = static_cast<T>(*value);
    }
    return value.has_value();
}

bool store_size(auto& field, view word, uint64_t min, uint64_t max) {
    const auto size = parse_size(word);
    return size && *size >= min && *size <= max && store(field, size);
}

bool store_power_of_two(unsigned& field, view word, uint64_t min, uint64_t max) {
    return store_size(field, word, min, max) && std::has_single_bit(field);
}

bool store_limit(uint64_t& field, view word) {
    return store(field, same_word(word, "unlimited") ? unlimited : parse_size(word));
}

template <unsigned capacity>
bool store_list(short_list<uint16_t, capacity>& list, view words, uint64_t min, uint64_t max,
                int base = 10) {
    list = {};
    do {
        if (list.size == capacity || !store(list.values[list.size++],
                                            parse_number(take_until(words, ','), min, max, base))) {
            return false;
        }
    } while (!words.empty());
    return true;
}

bool store_mtu(settings& s, view word) {
    s.mtu = 0;
    return same_word(word, "auto") || store_power_of_two(s.mtu, word, 256, max_mtu);
}

bool store_vlans(settings& s, view words) {
    s.vlans = {};
    return same_word(words, "none") || store_list(s.vlans, words, 1, 4094);
}

bool store_firmware(settings& s, view version) {
    for (uint16_t& part : s.firmware) {
        if (!store(part, parse_number(take_until(version, '.'), 0, UINT16_MAX))) {
            return false;
        }
    }
    return version.empty();
}

bool store_link_speed(settings& s, view word) {
    constexpr uint8_t codes[] = {0, 1, 2, 4, 16};
    unsigned index = 0;
    const bool known = choose(index, word, "auto,sdr,ddr,qdr,fdr");
    s.link_speed = codes[index];
    return known;
}

enum class changes : uint8_t { any_time, while_unused };

struct key {
    const char* name;
    const char* values;
    changes when;
    bool (*parse)(settings&, view);
};

constexpr const char* probability = "a probability from 0 to 1";
constexpr const char* byte_limit = "bytes, or unlimited";
constexpr const char* count_limit = "a number, or unlimited";
constexpr const char* link_values = "ib, eth, down";

// clang-format off
constexpr key keys[] = {
    {"model", "cx3, cx3-pro, cx3-vf, cx2, tavor, arbel", changes::while_unused,
     [](settings& s, view v) { return choose(s.model, v, "cx3,cx3-pro,cx3-vf,cx2,tavor,arbel"); }},
    {"adapters", "0 to 4", changes::while_unused,
     [](settings& s, view v) { return store(s.adapters, parse_number(v, 0, max_adapters)); }},
    {"infinihost", "off, on", changes::while_unused,
     [](settings& s, view v) { return choose(s.infinihost, v, "off,on"); }},
    {"port1", link_values, changes::while_unused,
     [](settings& s, view v) { return choose(s.links[0], v, "ib,eth,down"); }},
    {"port2", link_values, changes::while_unused,
     [](settings& s, view v) { return choose(s.links[1], v, "ib,eth,down"); }},
    {"subnet1", "0 to 15", changes::while_unused,
     [](settings& s, view v) { return store(s.subnets[0], parse_number(v, 0, 15)); }},
    {"subnet2", "0 to 15", changes::while_unused,
     [](settings& s, view v) { return store(s.subnets[1], parse_number(v, 0, 15)); }},
    {"lmc", "0 to 4", changes::while_unused,
     [](settings& s, view v) { return store(s.lmc, parse_number(v, 0, max_lmc)); }},
    {"mtu", "auto, 256, 512, 1024, 2048, 4096", changes::while_unused, store_mtu},
    {"link_speed", "auto, sdr, ddr, qdr, fdr", changes::while_unused, store_link_speed},
    {"link_width", "1, 4", changes::while_unused,
     [](settings& s, view v) { return store_power_of_two(s.link_width, v, 1, 4) && s.link_width != 2; }},
    {"symbol_errors", "0 to 65535", changes::while_unused,
     [](settings& s, view v) { return store(s.symbol_errors, parse_number(v, 0, UINT16_MAX)); }},
    {"firmware", "a version such as 2.42.5000", changes::while_unused, store_firmware},
    {"max_msg_sz", "4096 to 1073741824 bytes", changes::any_time,
     [](settings& s, view v) { return store_size(s.max_msg_sz, v, 4096, 1U << 30); }},
    {"pkeys", "up to 128 comma-separated hex P_Keys; 0x0000 is an empty slot", changes::while_unused,
     [](settings& s, view v) { return parse_pkeys(v, s.pkeys); }},
    {"vlans", "none, or up to 7 comma-separated ids from 1 to 4094", changes::while_unused,
     store_vlans},
    {"cqe_size", "32, 64, 128, 256", changes::while_unused,
     [](settings& s, view v) { return store_power_of_two(s.cqe_size, v, 32, 256); }},
    {"blueflame", "on, off, single-map", changes::while_unused,
     [](settings& s, view v) { return choose(s.blueflame, v, "on,off,single-map"); }},
    {"xrc", "off, on", changes::while_unused,
     [](settings& s, view v) { return choose(s.xrc, v, "off,on"); }},
    {"first_qpn", "0x200 to 0x7fffff", changes::while_unused,
     [](settings& s, view v) { return store(s.first_qpn, parse_number(v, 0x200, 0x7fffff)); }},
    {"numa_node", "0 to 1023 for each adapter, comma-separated", changes::while_unused,
     [](settings& s, view v) { return store_list(s.numa_node, v, 0, 1023); }},
    {"pcie_gen", "1 to 3 for each adapter, comma-separated", changes::while_unused,
     [](settings& s, view v) { return store_list(s.pcie_gen, v, 1, 3); }},
    {"pcie_width", "1 to 8 for each adapter, comma-separated", changes::while_unused,
     [](settings& s, view v) { return store_list(s.pcie_width, v, 1, 8); }},
    {"memlock", byte_limit, changes::any_time,
     [](settings& s, view v) { return store_limit(s.memlock, v); }},
    {"mtt_bytes", byte_limit, changes::any_time,
     [](settings& s, view v) { return store_limit(s.mtt_bytes, v); }},
    {"max_qps", count_limit, changes::any_time,
     [](settings& s, view v) { return store_limit(s.max_qps, v); }},
    {"max_xrcds", count_limit, changes::any_time,
     [](settings& s, view v) { return store_limit(s.max_xrcds, v); }},
    {"ud_loss", probability, changes::any_time,
     [](settings& s, view v) { return store(s.ud_loss, parse_probability(v)); }},
    {"ud_dup", probability, changes::any_time,
     [](settings& s, view v) { return store(s.ud_dup, parse_probability(v)); }},
    {"ud_reorder", probability, changes::any_time,
     [](settings& s, view v) { return store(s.ud_reorder, parse_probability(v)); }},
    {"bad_byte", "an offset, or none", changes::any_time,
     [](settings& s, view v) { return store(s.bad_byte, same_word(v, "none") ? unlimited : parse_size(v)); }},
    {"write_order", "ascending, last-first", changes::any_time,
     [](settings& s, view v) { return choose(s.last_byte_first, v, "ascending,last-first"); }},
    {"stale_pages", "ignore, violation", changes::any_time,
     [](settings& s, view v) { return choose(s.stale_pages_violate, v, "ignore,violation"); }},
    {"defect", "none, deaf-blueflame, broken-blueflame, early-nop, lazy-ack, no-ipv4-route",
     changes::any_time,
     [](settings& s, view v) {
         return choose(s.defect, v,
                       "none,deaf-blueflame,broken-blueflame,early-nop,lazy-ack,no-ipv4-route"); }},
};

constexpr model_traits models[] = {
    // PCI id, firmware,      board,           speed, VF,    masked, v2
    {0x1003, {2, 42, 5000}, "MT_1090120019", 16,    false, true,   false},
    {0x1007, {2, 42, 5000}, "MT_1090111019", 16,    false, true,   true},
    {0x1004, {2, 42, 5000}, "MT_1090120019", 16,    true,  true,   false},
    {0x673c, {2, 9, 1000},  "MT_0D80120009", 4,     false, false,  false},
    {0x6278, {4, 8, 200},   "MT_0140000001", 2,     false, false,  false, queue_format::tavor},
    {0x6282, {5, 3, 0},     "MT_0370110001", 2,     false, false,  false, queue_format::mem_free},
};
// clang-format on

text unknown_key(view name) {
    text error("unknown key '%.*s'; the keys are", static_cast<int>(name.size()), name.data());
    for (const key& known : keys) {
        error.add("%s %s", &known == keys ? "" : ",", known.name);
    }
    return error;
}

text apply(const key& setting, view value, unsigned first, unsigned last) {
    if (settings trial; !setting.parse(trial, value)) {
        return text("%s cannot be '", setting.name)
            .add_view(value)
            .add("'; it takes: %s", setting.values);
    }
    const bool reboots = setting.when == changes::while_unused;
    for (unsigned id = first; reboots && id <= last; ++id) {
        if (shared().nodes[id].has_real_driver) {
            return text("%s cannot change once the guest has booted", setting.name);
        }
        if (shared().nodes[id].counted[counter::contexts] != 0) {
            return text("%s cannot change while a device of node %u is open", setting.name, id);
        }
    }
    for (unsigned id = first; id <= last; ++id) {
        node& host = shared().nodes[id];
        setting.parse(host.set, value);
        host.booted = host.booted && !reboots;
    }
    return {};
}

} // namespace

const model_traits& traits_of(card_model model) {
    return models[static_cast<size_t>(model)];
}

model_traits settings::traits() const {
    model_traits own = traits_of(model);
    if (firmware[0] != 0) {
        std::ranges::copy(firmware, own.firmware);
    }
    own.link_speed = link_speed != 0 ? link_speed : own.link_speed;
    return own;
}

bool parse_pkeys(view value, pkey_list& pkeys) {
    return store_list(pkeys, value, 0, 0xffff, 16);
}

text apply_setting(view assignment) {
    if (assignment.find('=') == view::npos) {
        return text("'").add_view(assignment).add("' is not of the form [nodeN.]KEY=VALUE");
    }
    view name = take_until(assignment, '=');
    unsigned first = 0;
    unsigned last = max_nodes - 1;
    if (name.find('.') != view::npos) {
        const view scope = take_until(name, '.');
        if (!scope.starts_with("node") || !store(first, parse_number(scope.substr(4), 0, last))) {
            return text("'").add_view(scope).add("' is not a node; use node0 to node%u", last);
        }
        last = first;
    }
    for (const key& setting : keys) {
        if (same_word(setting.name, name)) {
            return apply(setting, assignment, first, last);
        }
    }
    return unknown_key(name);
}

void list_settings(FILE* out) {
    for (const key& setting : keys) {
        fprintf(out, "  %-13s %s\n", setting.name, setting.values);
    }
}

} // namespace mlx4sim
