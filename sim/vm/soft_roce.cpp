// SPDX-License-Identifier: BSD-3-Clause
// Reads the link's faults, and writes the scripts that make the link and count its packets.
#include "sim/vm/soft_roce.h"

#include "sim/fabric/parse.h"
#include "sim/fabric/text.h"

#include <algorithm>
#include <set>
#include <sstream>
#include <stdexcept>
#include <unistd.h>
#include <utility>

namespace mlx4sim {
namespace {

constexpr std::string_view tool_path = "/usr/sbin:/usr/bin:/sbin:/bin";

// Both ends of the link belong to one kernel, which would neither answer its own ARP requests nor
// accept packets from its own addresses. Hence the fixed neighbours and accept_local. Without ARP
// and IPv6, Soft-RoCE's packets are the only ones on the link. The addresses are of the range that
// is reserved for examples.
constexpr const char* setup_script = R"sh(
ip link add veth0 address 02:00:00:00:00:01 type veth peer name veth1 address 02:00:00:00:00:02
echo 100000 >/proc/sys/net/core/netdev_max_backlog
echo 0 >/proc/sys/net/ipv4/conf/all/rp_filter
for end in 0 1; do
    echo 1 >/proc/sys/net/ipv4/conf/veth$end/accept_local
    echo 0 >/proc/sys/net/ipv4/conf/veth$end/rp_filter
    [ ! -d /proc/sys/net/ipv6 ] || echo 1 >/proc/sys/net/ipv6/conf/veth$end/disable_ipv6
    ip -batch - <<END
address add 192.0.2.$((1 + end))/24 dev veth$end
link set veth$end up
neighbour add 192.0.2.$((2 - end)) lladdr 02:00:00:00:00:0$((2 - end)) dev veth$end
END
    tc -batch - <<END
qdisc add dev veth$end root netem limit 100000 $faults
qdisc add dev veth$end clsact
filter add dev veth$end egress matchall classid 1:1
END
done
for end in 0 1; do
    rdma link add rxe$end type rxe netdev veth$end
done
for end in 0 1; do
    until grep -q ACTIVE /sys/class/infiniband/rxe$end/ports/1/state &&
        grep -q ffff:c000 /sys/class/infiniband/rxe$end/ports/1/gids/1; do sleep 0.1; done
done
)sh";

// netem does not count its duplicates. They are the packets that it has dealt with beyond those
// that it was given, which the matchall filter in front of it counts. The filter is read last, so
// that a late packet is not taken for a duplicate.
constexpr const char* report_script = R"sh(
for end in 0 1; do
    set -- $(tc -s qdisc show dev veth$end root |
        sed -n 's/.* \([0-9]*\) pkt (dropped \([0-9]*\),.*/\1 \2/p')
    given=$(tc -s filter show dev veth$end egress | sed -n 's/.*rule hit \([0-9]*\).*/\1/p')
    extra=$(($1 + $2 - ${given:-0}))
    echo "rxe$end sent $1"
    echo "rxe$end dropped $2"
    echo "rxe$end duplicated $((extra > 0 ? extra : 0))"
    cd /sys/class/infiniband/rxe$end/ports/1/hw_counters
    grep . * | sed "/^lifespan:/d; s/:/ /; s/^/rxe$end /"
done
)sh";

std::string script_preamble() {
    return "set -e\nPATH=" + std::string(tool_path) + "\n";
}

std::string_view trimmed(std::string_view word) {
    word.remove_prefix(std::min(word.size(), word.find_first_not_of(" \t")));
    return word.substr(0, word.find_last_not_of(" \t") + 1);
}

double fault_probability(std::string_view name, std::string_view value) {
    const std::string number = value.ends_with('%')
                                   ? std::string(trimmed(value.substr(0, value.size() - 1))) + '%'
                                   : std::string(value);
    if (const auto probability = parse_probability(number)) {
        return *probability;
    }
    throw std::runtime_error("--soft-roce: " + std::string(name) +
                             " needs a probability from 0 to 1, or a percentage such as 1%, not '" +
                             std::string(value) + "'");
}

bool is_among_tools(const std::string& program) {
    for (std::string_view rest = tool_path; !rest.empty();) {
        if (access((std::string(take_until(rest, ':')) + "/" + program).c_str(), X_OK) == 0) {
            return true;
        }
    }
    return false;
}

} // namespace

link_faults link_faults::parse(std::string_view list) {
    link_faults faults;
    std::set<const double*> given;
    std::string_view rest = list;
    do {
        std::string_view value = take_until(rest, ',');
        const std::string_view name = trimmed(take_until(value, '='));
        double* fault = same_word(name, "loss")        ? &faults.loss
                        : same_word(name, "duplicate") ? &faults.duplicate
                        : same_word(name, "reorder")   ? &faults.reorder
                                                       : nullptr;
        if (fault == nullptr) {
            throw std::runtime_error("--soft-roce needs loss=P[,duplicate=P][,reorder=P], as in "
                                     "loss=0.5%,reorder=0.01, not '" +
                                     std::string(list) + "'");
        }
        if (!given.insert(fault).second) {
            throw std::runtime_error("--soft-roce: " + std::string(name) + " is given twice");
        }
        *fault = fault_probability(name, trimmed(value));
    } while (!trimmed(rest).empty());
    return faults;
}

void check_for_link_tools() {
    for (const std::string program : {"ip", "tc", "rdma"}) {
        if (!is_among_tools(program)) {
            throw std::runtime_error("--soft-roce needs the program '" + program +
                                     "'; on Debian, install iproute2");
        }
    }
}

std::string link_setup_script(const link_faults& faults) {
    std::string netem =
        text("loss %.8f%% duplicate %.8f%%", 100 * faults.loss, 100 * faults.duplicate).c_str();
    if (faults.reorder > 0) {
        // netem's "reorder" is the share of packets that skip the delay and overtake the others.
        netem += text(" delay 2ms reorder %.8f%%", 100 * (1 - faults.reorder)).c_str();
    }
    return script_preamble() + "faults='" + netem + "'" + setup_script;
}

std::string link_report_script() {
    return script_preamble() + report_script;
}

link_counts::link_counts(const std::string& report) {
    std::istringstream lines(report);
    std::string device, counter;
    for (uint64_t value = 0; lines >> device >> counter >> value;) {
        devices_[device][counter] = value;
    }
}

uint64_t link_counts::total(const std::string& counter) const {
    uint64_t sum = 0;
    for (const auto& [device, counted] : devices_) {
        sum += counted.contains(counter) ? counted.at(counter) : 0;
    }
    return sum;
}

std::string link_counts::summary() const {
    return "the link sent " + std::to_string(total("sent")) + " packets, dropped " +
           std::to_string(total("dropped")) + " and duplicated " +
           std::to_string(total("duplicated"));
}

void link_counts::write_json(std::ostream& out) const {
    const auto write_object = [&](const std::string& name, const auto& counted) {
        out << "\n  \"" << name << "\": ";
        const char* before = "{";
        for (const auto& [counter, value] : counted) {
            out << std::exchange(before, ", ") << '"' << counter << "\": " << value;
        }
        out << '}';
    };
    out << '{';
    std::map<std::string, uint64_t> sums;
    for (const auto& [device, counted] : devices_) {
        write_object(device, counted);
        out << ',';
        for (const auto& [counter, value] : counted) {
            sums[counter] += value;
        }
    }
    if (!empty()) {
        write_object("total", sums);
    }
    out << "\n}\n";
}

} // namespace mlx4sim
