// SPDX-License-Identifier: BSD-3-Clause
// An active port: its address, its link, and the transports that it offers.
#include "tools/doctor/checks.h"
#include "tools/doctor/prober.h"
#include "tools/uct/objects.h"

namespace doctor {
namespace {

constexpr const char* check_the_cable = "reseat or replace the cable, or try another switch port";

void check_address(report& found, const verbs_port& port) {
    const mlx4::port_address& address = port.address();
    const std::string link = !address.has(address.ethernet) ? "InfiniBand, " + address.describe()
                             : address.has(address.roce_v2) ? "RoCE v2"
                                                            : "RoCE v1";
    const bool limited = (address.pkey.host() & address.full_member) == 0;
    found.add(level::ok, port.name(),
              format("%s, GID %s, P_Key 0x%04x%s, MTU %u", link.c_str(),
                     mlx4::describe_gid(address.gid).c_str(), address.pkey.host(),
                     limited ? " (limited member)" : "", mlx4::mtu_bytes(address.mtu)));
    if (limited) {
        found.add(level::warning, port.name(),
                  "is a limited member of its partition, and reaches only full members",
                  "make it a full member in the subnet manager's partitions, or set UCX_IB_PKEY");
    }
}

struct link_errors {
    std::string text;
    bool blame_cable;
};

link_errors read_error_counters(const verbs_port& port) {
    struct error_counter {
        const char* name;
        bool blames_cable; // the others also count a switch's restart, or congestion
    };
    constexpr error_counter counters[] = {{"symbol_error", true},
                                          {"port_rcv_errors", true},
                                          {"link_error_recovery", true},
                                          {"local_link_integrity_errors", true},
                                          {"link_downed", false},
                                          {"port_rcv_remote_physical_errors", false},
                                          {"excessive_buffer_overrun_errors", false},
                                          {"port_xmit_discards", false}};
    // They count from the last reset, and a sound link has a few in a year.
    constexpr unsigned long many_errors = 100;

    std::vector<std::string> errors;
    unsigned long cable_errors = 0;
    bool readable = false;
    for (const error_counter& counter : counters) {
        const std::string text = port.attribute(std::string("counters/") + counter.name);
        char* end = nullptr;
        const unsigned long count = std::strtoul(text.c_str(), &end, 10);
        readable |= end != text.c_str();
        if (count > 0) {
            errors.push_back(format("%s %lu", counter.name, count));
            cable_errors += counter.blames_cable ? count : 0;
        }
    }
    return {"error counters: " + (!readable        ? "not readable"
                                  : errors.empty() ? "all 0"
                                                   : listed(errors, std::size(counters))),
            cable_errors >= many_errors};
}

void check_link(report& found, const verbs_port& port) {
    const link_errors errors = read_error_counters(port);
    const std::string rate = port.attribute("rate");
    // An Ethernet port reports 1X at its full 10 Gb/s.
    const bool narrow =
        !port.address().has(mlx4::port_address::ethernet) && rate.find("(1X") != std::string::npos;
    const bool sick = narrow || errors.blame_cable;
    found.add(sick ? level::warning : level::ok, port.name(),
              format("link %s%s; %s", rate.c_str(), narrow ? ", on one lane of four" : "",
                     errors.text.c_str()),
              sick ? check_the_cable : "");
}

void check_transports(report& found, const std::string& port) {
    const tools::node home("rc_mlx4", port);
    const bool masked =
        (tools::rank(home).attr.cap.atomic64.fop_flags & UCS_BIT(UCT_ATOMIC_OP_XOR)) != 0;
    found.add(masked ? level::ok : level::warning, port,
              masked ? "masked atomics passed their self-test"
                     : "masked atomics are absent, so UCP runs all atomics on the target's CPU");
    for (const char* transport : {"xrc_mlx4", "ud_mlx4"}) {
        const tools::node other(transport, port);
        if (other.offers_transport()) {
            const tools::rank trial(other);
            found.add(level::ok, port, format("%s is available", transport));
        } else {
            found.add(level::warning, port, format("%s is not available", transport),
                      "jobs above UCX_RC_MLX4_MAX_NUM_EPS lose device atomics; raise it if the "
                      "adapter has the QPs");
        }
    }
}

} // namespace

std::optional<finding> check_error_counters(const verbs_port& port) {
    const link_errors errors = read_error_counters(port);
    if (!errors.blame_cable) {
        return std::nullopt;
    }
    return finding{level::warning, port.name(), "has high " + errors.text, check_the_cable};
}

bool check_port(report& found, const std::string& name) {
    if (!tools::node("rc_mlx4", name).offers_transport()) {
        found.add(level::note, name,
                  "is not on the subnet of UCX_IB_SUBNET_PREFIX, and will not be used");
        return false;
    }
    const verbs_port port(name);
    check_address(found, port);
    check_link(found, port);
    // A limited member cannot reach itself, by the rules of partitions.
    if (port.address().why_cannot_reach(port.address()) == nullptr &&
        !probe_loopback(port, false).answered) {
        found.add(level::problem, name, "is cut off: its packets do not even reach itself",
                  "look for mlx4 in dmesg, and restart the driver");
    } else {
        check_transports(found, name);
    }
    return true;
}

} // namespace doctor
