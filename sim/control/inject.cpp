// SPDX-License-Identifier: BSD-3-Clause
// Faults on demand: the actions of `mlx4sim inject`.
#include "sim/control/inject.h"

#include "sim/card/bus.h"
#include "sim/fabric/network.h"
#include "sim/fabric/parse.h"

#include <cerrno>
#include <cinttypes>

namespace mlx4sim {
namespace {

using view = std::string_view;

// The KEY=VALUE words of an action. After the first mistake, the values that it gives are harmless
// and the action must not be carried out.
class arguments {
public:
    arguments(front_end& target, view words, int own_node)
        : front(target), words_(words), own_node_(own_node) {}

    std::optional<view> find(view key) const {
        for (view rest = words_; !rest.empty();) {
            if (view word = take_until(rest, ' '); take_until(word, '=') == key) {
                return word;
            }
        }
        return std::nullopt;
    }

    uint64_t number(const char* key, uint64_t min, uint64_t max,
                    std::optional<uint64_t> fallback = {}) {
        const auto word = find(key);
        const auto value = word ? parse_number(*word, min, max) : fallback;
        if (!value) {
            refuse(text("%s= needs a number from %" PRIu64 " to %" PRIu64, key, min, max));
        }
        return value.value_or(min);
    }

    node& host() {
        const auto id =
            static_cast<unsigned>(number("node", 0, max_nodes - 1, std::max(own_node_, 0)));
        node* found = front.powered_node(id);
        if (found == nullptr) {
            refuse(text("this run has no node %u", id));
        }
        return found != nullptr ? *found : *front.powered_node(0);
    }

    adapter& card() {
        const node& owner = host();
        if (owner.set.adapters == 0) {
            refuse(text("node %u has no adapter", owner.id));
        }
        return adapter_of(owner, static_cast<unsigned>(number(
                                     "adapter", 0, std::max(owner.set.adapters, 1U) - 1, 0)));
    }

    port& via() { return card().ports[number("port", 1, ports_per_adapter, 1) - 1]; }

    port& infiniband_port() {
        port& found = via();
        if (found.ethernet) {
            refuse(text("port %u is an Ethernet port", found.number));
        }
        return found;
    }

    // Without node=, the count runs over the whole fabric.
    countdown nth() {
        return {number("nth", 0, UINT32_MAX, 1), find("node") ? static_cast<int>(host().id) : -1};
    }

    void refuse(const text& why) { error = error.empty() ? why : error; }
    bool good() const { return error.empty(); }

    front_end& front;
    text error;
    signal_order left_to_caller{};

private:
    view words_;
    int own_node_;
};

void announce(port& via, ibv_event_type event) {
    host_bus->raise_event(*via.card, via.number, event);
}

template <bool up>
void set_port_state(arguments& args) {
    if (port& via = args.via(); args.good() && via.up != up) {
        via.up = up;
        via.has_been_up = true;
        announce(via, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
    }
}

void change_lid(arguments& args) {
    port& via = args.infiniband_port();
    const auto lid = static_cast<uint16_t>(args.number("lid", 1, first_multicast_lid - 1));
    if (lid % (1U << via.card->host->set.lmc) != 0) {
        args.refuse(
            text("with this LMC, a LID must be a multiple of %u", 1U << via.card->host->set.lmc));
    }
    if (args.good() && !assign_lid(via, lid)) {
        args.refuse(text("LID %u belongs to another port", lid));
    }
    if (args.good()) {
        announce(via, IBV_EVENT_LID_CHANGE);
    }
}

void change_pkeys(arguments& args) {
    port& via = args.infiniband_port();
    if (pkey_list table{}; !parse_pkeys(args.find("pkeys").value_or(""), table)) {
        args.refuse(text("pkeys= needs up to %u comma-separated hex P_Keys", pkey_table_size));
    } else if (args.good()) {
        via.pkeys = table;
        announce(via, IBV_EVENT_PKEY_CHANGE);
    }
}

void change_subnet_manager(arguments& args) {
    port& via = args.infiniband_port();
    const uint64_t lid = args.number("lid", 1, first_multicast_lid - 1, via.sm_lid + 1U);
    if (args.good()) {
        via.sm_lid = static_cast<uint16_t>(lid);
        announce(via, IBV_EVENT_CLIENT_REREGISTER);
    }
}

template <bool cut>
void set_cut_off(arguments& args) {
    if (node& host = args.host(); args.good()) {
        host.cut_off = cut;
    }
}

void fail_device(arguments& args) {
    if (adapter& card = args.card(); args.good() && !card.failed) {
        card.failed = true;
        host_bus->raise_event(card, 0, IBV_EVENT_DEVICE_FATAL);
    }
}

void fail_command(arguments& args) {
    constexpr uint64_t highest_errno = 133;
    const auto which = args.front.command_named(args.find("command").value_or(""));
    const countdown when = args.nth();
    const uint64_t error = args.number("errno", 1, highest_errno, ENOMEM);
    if (!which) {
        args.refuse(text("command= needs one of: %s", args.front.command_names().c_str()));
    } else if (args.good()) {
        shared().fail_command = when;
        shared().failing_command = *which;
        shared().failure_errno = static_cast<int>(error);
    }
}

void drop_datagram(arguments& args) {
    if (const countdown when = args.nth(); args.good()) {
        shared().drop_datagram = when;
    }
}

template <int signal_number>
void send_signal(arguments& args) {
    if (const auto pid = static_cast<pid_t>(args.number("pid", 1, INT32_MAX)); args.good()) {
        args.refuse(args.front.send_signal({pid, signal_number}, args.left_to_caller));
    }
}

struct action {
    const char* name;
    const char* keys;
    const char* effect;
    void (*run)(arguments&);
};

// clang-format off
constexpr action actions[] = {
    {"port-down", "node adapter port", "the link goes down", set_port_state<false>},
    {"port-up", "node adapter port", "the link comes up", set_port_state<true>},
    {"lid", "lid node adapter port", "the port gets another LID", change_lid},
    {"pkeys", "pkeys node adapter port", "the port gets another P_Key table", change_pkeys},
    {"sm", "lid node adapter port", "another subnet manager takes over", change_subnet_manager},
    {"cut", "node", "the node's packets vanish, with no event", set_cut_off<true>},
    {"join", "node", "undoes cut", set_cut_off<false>},
    {"fail-device", "node adapter", "the adapter fails for good", fail_device},
    {"fail-command", "command nth errno node", "the Nth such command from now fails", fail_command},
    {"drop-ud", "nth node", "the Nth UD packet from now is lost", drop_datagram},
    {"stop", "pid", "SIGSTOP, between two WQEs", send_signal<SIGSTOP>},
    {"continue", "pid", "SIGCONT", send_signal<SIGCONT>},
    {"kill", "pid", "SIGKILL, between two WQEs", send_signal<SIGKILL>},
};
// clang-format on

bool has_word(view words, view wanted) {
    while (!words.empty()) {
        if (take_until(words, ' ') == wanted) {
            return true;
        }
    }
    return false;
}

text perform(front_end& front, const action& chosen, view words, int own_node,
             signal_order& left_to_caller) {
    for (view rest = words; !rest.empty();) {
        view word = take_until(rest, ' ');
        if (const view whole = word;
            !word.empty() && !has_word(chosen.keys, take_until(word, '='))) {
            return text("%s does not take '", chosen.name)
                .add_view(whole)
                .add("'; it takes KEY=VALUE for: %s", chosen.keys);
        }
    }
    arguments args(front, words, own_node);
    chosen.run(args);
    left_to_caller = args.left_to_caller;
    return args.good() ? text() : text("%s: %s", chosen.name, args.error.c_str());
}

} // namespace

text inject_fault(front_end& front, view line, int own_node, signal_order& left_to_caller) {
    const view name = take_until(line, ' ');
    text unknown = text("unknown action '").add_view(name).add("'; the actions are");
    for (const action& candidate : actions) {
        if (same_word(name, candidate.name)) {
            return perform(front, candidate, line, own_node, left_to_caller);
        }
        unknown.add("%s %s", &candidate == actions ? "" : ",", candidate.name);
    }
    return unknown;
}

void list_actions(FILE* out) {
    for (const action& each : actions) {
        fprintf(out, "  %-13s %-24s %s\n", each.name, each.keys, each.effect);
    }
}

} // namespace mlx4sim
