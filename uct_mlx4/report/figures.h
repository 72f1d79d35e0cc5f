// SPDX-License-Identifier: BSD-3-Clause
// The figures of a job's report, in words and with advice. The doctor shares this, so it knows
// nothing of UCX.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace mlx4::report {

enum class figure : uint8_t {
    messages_sent,
    bytes_sent,
    messages_received,
    bytes_received,
    ring_messages,        // of those received
    long_copied_messages, // UCP's tagged messages of `long_message` bytes or more, sent by copying
    long_copied_bytes,
    puts,
    put_bytes,
    gets,
    get_bytes,
    atomics,
    waits_for_connection,
    waits_for_credits,
    waits_for_send_queue,
    waits_for_completion_queue,
    waits_for_buffers,
    waits_for_order,
    packets_resent,
    packets_lost, // this and the next two are the receiver's view of why packets were resent
    duplicate_packets,
    receive_overflows,
    requests_replayed,
    fragmented_messages, // always 0; version 1 of the JSON has this field
    port_events,
    endpoint_failures,
    refused_registrations,
    refused_srq_growths,
    qps,
};
inline constexpr size_t figure_count = static_cast<size_t>(figure::qps) + 1;

// From this length on, copying a message at both ends costs more than a rendezvous.
inline constexpr unsigned long_message = 32 << 10;

// The longest that a process's file lags behind its figures.
inline constexpr std::chrono::seconds refresh_period(5);

// Their names in JSON, in the same order.
extern const std::array<const char*, figure_count> figure_names;

struct figures {
    uint64_t& operator[](figure which) { return values[static_cast<size_t>(which)]; }
    uint64_t operator[](figure which) const { return values[static_cast<size_t>(which)]; }
    figures& operator+=(const figures& other);
    bool operator==(const figures&) const = default;

    uint64_t operations() const; // that this side started
    uint64_t waits() const;

    std::array<uint64_t, figure_count> values{};
};

// A transport, and a port such as "mlx4_0:1".
using lane = std::pair<std::string, std::string>;

struct process {
    // Whether only time has passed between the two.
    bool has_figures_of(const process& other) const;

    std::string host;
    std::string job; // the launcher's name for it, if any
    int pid = 0;
    int rank = -1;
    int ranks = -1;
    std::string program, version; // empty in the reports of release 0.1
    double seconds = 0;           // from its first interface until these figures were read
    bool finished = true;         // it has exited, or has closed all its interfaces
    // All transports share the memory domains, so these two are the whole process's.
    uint64_t peak_pinned_bytes = 0;
    uint64_t refused_registrations = 0;
    std::map<lane, figures> lanes;
};

// Like "1.5 MiB".
std::string describe_bytes(uint64_t bytes);

// Like "lmp ran for 61.5 s, with uct-mlx4 0.2.0".
std::string describe_run(const std::string& program, double seconds, const std::string& version);

// Two lines for each lane that has seen traffic or trouble: what it carried, and what that met.
std::vector<std::string> describe(const std::map<lane, figures>& lanes);

struct advice {
    std::string topic, observation, cure;
};

// For a process, or for the sum of a job's.
std::vector<advice> advise(const process& job);

} // namespace mlx4::report
