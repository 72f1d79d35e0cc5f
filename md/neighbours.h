// SPDX-License-Identifier: BSD-3-Clause
// Which RoCE peers answer on which local port.
//
// Two Ethernet ports in one IP subnet need not share a switch. In a large job stock's UD never
// tries such a second port, but UCP would give XRC a rail there, and then fail the endpoint.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <chrono>
#include <map>
#include <mutex>
#include <tuple>

namespace mlx4 {

// Whether libibverbs finds the Ethernet address of the path's far end. A failure can take seconds.
bool can_resolve(ibv_pd* pd, ibv_ah_attr path) noexcept;

// Remembers the answers, since UCP asks many times for each peer.
class neighbours {
public:
    bool answers(ibv_pd* pd, const ibv_ah_attr& path) noexcept;

private:
    using clock = std::chrono::steady_clock;
    // The local port, the index of its GID, and the peer's GID.
    using route = std::tuple<uint8_t, uint8_t, std::array<uint8_t, 16>>;

    struct answer {
        bool has_answered = false;
        clock::time_point valid_until = clock::time_point::min();
    };

    std::mutex lock_;
    std::map<route, answer> known_;
};

} // namespace mlx4
