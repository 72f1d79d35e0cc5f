// SPDX-License-Identifier: BSD-3-Clause
// What an interface has done. Only slow paths count, so a message that goes at once costs nothing.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace mlx4 {

// Any thread may add to it or read it.
class counter {
public:
    void add(uint64_t amount = 1) noexcept { value_.fetch_add(amount, std::memory_order_relaxed); }
    uint64_t get() const noexcept { return value_.load(std::memory_order_relaxed); }

private:
    std::atomic<uint64_t> value_{0};
};

// What a request lacked when it went to its endpoint's pending queue.
enum class wait_reason : uint8_t {
    connection,
    credits, // on UD: room in the window
    send_queue,
    completion_queue,
    buffers,
    order, // the end of earlier operations that took another path
};
inline constexpr size_t wait_reasons = static_cast<size_t>(wait_reason::order) + 1;

struct iface_counters {
    counter& waits_for(wait_reason what) noexcept { return waits[static_cast<size_t>(what)]; }

    // Counts a port event or a failed endpoint, and tells the report, if there is one. Either may
    // come while the process is idle, and a failure may end it.
    void add_trouble(counter& which) noexcept {
        which.add();
        if (const auto tell = on_trouble.load()) {
            tell(&which == &endpoint_failures && which.get() == 1);
        }
    }
    std::atomic<void (*)(bool is_first_failure) noexcept> on_trouble{nullptr};

    std::array<counter, wait_reasons> waits;
    counter qps_created;
    counter refused_registrations; // of the interface's own buffers
    counter endpoint_failures;
    counter port_events;         // its port went down or up, or got a new LID, P_Key or manager
    counter packets_resent;      // on the UD channel
    counter packets_lost;        // never came to that channel, although it had room
    counter duplicate_packets;   // came to it again
    counter receive_overflows;   // it refused a packet, or may have had no buffer posted
    counter requests_replayed;   // on a new XRC QP
    counter refused_srq_growths; // an SRQ was nearly empty, and could get no more buffers
    counter rings_offered;
    counter ring_messages; // received in eager rings; call interface::update_counters() first
};

} // namespace mlx4
