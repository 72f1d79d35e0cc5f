// SPDX-License-Identifier: BSD-3-Clause
// Puts figures into words, and decides which of them call for advice.
#include "uct_mlx4/report/figures.h"

#include "engine/error.h"

#include <algorithm>
#include <cinttypes>

namespace mlx4::report {
namespace {

using enum figure;

struct wait_kind {
    figure count;
    const char* lacking;
};
constexpr wait_kind wait_kinds[] = {
    {waits_for_connection, "a connection"},   {waits_for_credits, "credits"},
    {waits_for_send_queue, "the send queue"}, {waits_for_completion_queue, "the completion queue"},
    {waits_for_buffers, "buffers"},           {waits_for_order, "earlier operations"}};

std::string counted(uint64_t count, const char* one, const char* many) {
    return format("%" PRIu64 " %s", count, count == 1 ? one : many);
}

double percent(uint64_t part, uint64_t whole) {
    return whole == 0 ? 0 : 100.0 * static_cast<double>(part) / static_cast<double>(whole);
}

std::string describe_traffic(const figures& f) {
    std::string text = format("sent %s (%s), received %" PRIu64 " (%s",
                              counted(f[messages_sent], "message", "messages").c_str(),
                              describe_bytes(f[bytes_sent]).c_str(), f[messages_received],
                              describe_bytes(f[bytes_received]).c_str());
    if (f[ring_messages] > 0) {
        text += format(", %.0f%% by eager ring", percent(f[ring_messages], f[messages_received]));
    }
    text += ')';
    if (f[puts] > 0) {
        text += ", " + counted(f[puts], "put", "puts") + " (" + describe_bytes(f[put_bytes]) + ')';
    }
    if (f[gets] > 0) {
        text += ", " + counted(f[gets], "get", "gets") + " (" + describe_bytes(f[get_bytes]) + ')';
    }
    return f[atomics] > 0 ? text + ", " + counted(f[atomics], "atomic", "atomics") : text;
}

// Lists the waits, resends and failures. Empty if there were none.
std::string describe_trouble(const figures& f) {
    std::string text;
    const auto add = [&](figure which, const std::string& one, const std::string& many) {
        text += f[which] > 0 ? ", " + counted(f[which], one.c_str(), many.c_str()) : "";
    };
    for (const wait_kind& kind : wait_kinds) {
        add(kind.count, format("wait for %s", kind.lacking), format("waits for %s", kind.lacking));
    }
    add(packets_resent, "packet resent", "packets resent");
    add(packets_lost, "packet lost", "packets lost");
    add(requests_replayed, "request replayed", "requests replayed");
    add(port_events, "port event", "port events");
    add(endpoint_failures, "failed connection", "failed connections");
    add(refused_registrations, "refused registration", "refused registrations");
    add(refused_srq_growths, "refused growth of an SRQ", "refused growths of an SRQ");
    return text;
}

std::string prefix_of_settings(const std::string& transport) {
    std::string prefix = "UCX_" + transport + '_';
    std::ranges::transform(prefix, prefix.begin(), [](char c) { return std::toupper(c); });
    return prefix;
}

// By default XRC's senders share nearly as many credits as an SRQ can hold.
std::string more_credits(const std::string& transport) {
    return transport == "ud_mlx4" ? "UCX_UD_MLX4_MAX_WINDOW=1024"
           : transport == "rc_mlx4"
               ? "UCX_RC_MLX4_FC_WND_SIZE=2048 UCX_RC_MLX4_RX_QUEUE_LEN=16384"
               : "rc_mlx4, which has more for each sender: set UCX_RC_MLX4_MAX_NUM_EPS=inf, and "
                 "'uct-mlx4-doctor --ranks N' then says whether the adapter has the QPs";
}

// Empty for a wait that no setting shortens. Each number is four times the setting's default.
std::string cure_for_wait(figure wait, const std::string& transport) {
    const std::string prefix = prefix_of_settings(transport);
    switch (wait) {
    case waits_for_credits:
        return "unless the receivers were computing, try " + more_credits(transport);
    case waits_for_send_queue:
        return "try " + prefix + "TX_QUEUE_LEN=1024";
    case waits_for_completion_queue:
        return "try " + prefix + "TX_CQ_LEN=32768";
    case waits_for_buffers:
        return "set " + prefix + "TX_MAX_BUFS=inf if it is limited, or else 'ulimit -l unlimited'";
    default:
        return {};
    }
}

// A sender resends whatever is not acknowledged in time, and cannot know why. Its receivers can, so
// the figures of a whole job tell more than those of one process. Only ud_mlx4 has settings for it.
advice explain_resends(const std::string& transport, const figures& f) {
    const std::string resent = counted(f[packets_resent], "packet was", "packets were") + " resent";
    const auto cure = [&](const char* setting) {
        return std::string("give each rank a core of its own") +
               (transport == "ud_mlx4" ? ", or try " + prefix_of_settings(transport) + setting
                                       : "");
    };
    if (f[duplicate_packets] >= f[packets_resent] * 3 / 4) {
        return {{},
                resent + " needlessly, because their receivers answered late",
                cure("TIMER_TICK=40ms")};
    }
    if (f[receive_overflows] > 0) {
        return {{},
                resent + ", and receive queues were full " +
                    counted(f[receive_overflows], "time", "times"),
                cure("RX_QUEUE_LEN=4096")};
    }
    return {{},
            resent + ", and these figures do not show why",
            "a receiver may have been stopped or slow; 'uct-mlx4-doctor --fabric DIR' measures "
            "whether the fabric drops packets"};
}

void advise_on_lane(const lane& where, const figures& f, std::vector<advice>& all) {
    const auto say = [&](const std::string& observation, const std::string& cure) {
        all.push_back({where.first + '/' + where.second, observation, cure});
    };
    // A short job, or a few bursts, are no reason to change a setting.
    const auto is_common = [&](figure which, uint64_t least, double least_percent) {
        return f[which] >= least &&
               percent(f[which], std::max<uint64_t>(f.operations(), 1)) >= least_percent;
    };
    for (const wait_kind& kind : wait_kinds) {
        const std::string cure = cure_for_wait(kind.count, where.first);
        if (is_common(kind.count, 100, 10) && !cure.empty()) {
            say(format("%" PRIu64 " of %" PRIu64 " operations waited for %s", f[kind.count],
                       f.operations(), kind.lacking),
                cure);
        }
    }
    // A rendezvous saves the copies only where it can read the sender's buffer, which UD cannot.
    // We cannot see which sends were blocking, and before UCX 1.16 others may be copied too.
    if (f[long_copied_messages] >= 100 && where.first != "ud_mlx4" &&
        percent(f[long_copied_bytes], f[bytes_sent] + f[put_bytes] + f[get_bytes]) >= 10) {
        say(format("%" PRIu64 " messages of %u KiB or more (%s) were copied at both ends",
                   f[long_copied_messages], long_message >> 10,
                   describe_bytes(f[long_copied_bytes]).c_str()),
            format(
                "set UCX_RNDV_SEND_NBR_THRESH=%uk for blocking sends, or if this advice remains, "
                "UCX_RNDV_THRESH=%uk for all; such a send then waits for its receive, so a "
                "program whose ranks all send before they receive will hang",
                long_message >> 10, long_message >> 10));
    }
    if (f[refused_srq_growths] > 0) {
        say(std::string("receive buffers ran low and no more could be added, which delays the "
                        "senders") +
                (where.first == "xrc_mlx4" ? " and their traffic to the whole node" : ""),
            "set 'ulimit -l unlimited', and " + prefix_of_settings(where.first) +
                "RX_QUEUE_LEN=16384, which is the adapter's most");
    }
    if (is_common(packets_lost, 10, 0.1)) {
        say(format("at least %" PRIu64 " packets were lost on their way to a receiver with room",
                   f[packets_lost]),
            "look for a lossy node with 'uct-mlx4-doctor --fabric DIR'");
    } else if (is_common(packets_resent, 20, 1)) {
        const advice item = explain_resends(where.first, f);
        say(item.observation, item.cure);
    }
    if (f[port_events] > 0) {
        say("the port's link or address changed during the job, with " +
                counted(f[port_events], "event", "events"),
            "check its cable, and the subnet manager's log");
    }
    if (f[endpoint_failures] > 0) {
        say(counted(f[endpoint_failures], "connection", "connections") + " failed",
            "UCX_LOG_LEVEL=diag names the peers and the cause");
    }
}

} // namespace

const std::array<const char*, figure_count> figure_names =
    std::to_array({"messages_sent",
                   "bytes_sent",
                   "messages_received",
                   "bytes_received",
                   "ring_messages",
                   "long_copied_messages",
                   "long_copied_bytes",
                   "puts",
                   "put_bytes",
                   "gets",
                   "get_bytes",
                   "atomics",
                   "waits_for_connection",
                   "waits_for_credits",
                   "waits_for_send_queue",
                   "waits_for_completion_queue",
                   "waits_for_buffers",
                   "waits_for_order",
                   "packets_resent",
                   "packets_lost",
                   "duplicate_packets",
                   "receive_overflows",
                   "requests_replayed",
                   "fragmented_messages",
                   "port_events",
                   "endpoint_failures",
                   "refused_registrations",
                   "refused_srq_growths",
                   "qps"});

figures& figures::operator+=(const figures& other) {
    std::ranges::transform(values, other.values, values.begin(), std::plus());
    return *this;
}

uint64_t figures::operations() const {
    return (*this)[messages_sent] + (*this)[puts] + (*this)[gets] + (*this)[atomics];
}

uint64_t figures::waits() const {
    uint64_t sum = 0;
    for (const wait_kind& kind : wait_kinds) {
        sum += (*this)[kind.count];
    }
    return sum;
}

bool process::has_figures_of(const process& other) const {
    return lanes == other.lanes && finished == other.finished &&
           peak_pinned_bytes == other.peak_pinned_bytes &&
           refused_registrations == other.refused_registrations;
}

std::string describe_run(const std::string& program, double seconds, const std::string& version) {
    return format("%s ran for %.1f s, with uct-mlx4 %s", program.c_str(), seconds, version.c_str());
}

std::string describe_bytes(uint64_t bytes) {
    constexpr const char* units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    auto amount = static_cast<double>(bytes);
    size_t unit = 0;
    for (; amount >= 1024; amount /= 1024) {
        ++unit;
    }
    return format("%.*f %s", unit == 0 ? 0 : 1, amount, units[unit]);
}

std::vector<std::string> describe(const std::map<lane, figures>& lanes) {
    std::vector<std::string> lines;
    for (const auto& [where, f] : lanes) {
        const std::string name = where.first + '/' + where.second + ": ";
        const std::string trouble = describe_trouble(f);
        if (f.operations() > 0 || f[messages_received] > 0 || !trouble.empty()) {
            lines.push_back(name + describe_traffic(f));
            lines.push_back(name + counted(f[qps], "QP", "QPs") +
                            (trouble.empty() ? ", no waits, nothing resent" : trouble));
        }
    }
    return lines;
}

std::vector<advice> advise(const process& job) {
    std::vector<advice> all;
    for (const auto& [where, f] : job.lanes) {
        advise_on_lane(where, f, all);
    }
    if (job.refused_registrations > 0) {
        all.push_back(
            {"memory",
             counted(job.refused_registrations, "registration was", "registrations were") +
                 " refused",
             "set 'ulimit -l unlimited', or mlx4_core's log_mtts_per_seg=7: uct-mlx4-doctor says "
             "which"});
    }
    return all;
}

} // namespace mlx4::report
