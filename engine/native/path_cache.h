// SPDX-License-Identifier: BSD-3-Clause
// The addresses of datagrams. Resolving a path costs a firmware command or an ARP, and all
// processes behind a remote port share it, so it is kept.
#pragma once

#include "engine/native/request_parts.h"
#include "engine/qp.h"

#include <map>
#include <mutex>

namespace mlx4::engine {

// Of one adapter. Any thread may use it.
class path_cache {
public:
    explicit path_cache(ibv_pd* pd) noexcept : pd_(pd) {}

    enum class use { once, lasting };

    // Takes now what later calls of resolve() might be refused. Here they need nothing.
    void prepare(const ibv_ah_attr& /*to_own_port*/) noexcept {}
    // Throws, with ENOTSUP if this libmlx4 does not let us address any datagram.
    datagram_address resolve(const ibv_ah_attr& path, uint32_t qpn, uint32_t qkey, use how);
    // After a time-out: the remote port may have another MAC address by now.
    void forget(const datagram_address& stale) noexcept;

private:
    datagram_seg segment_for(const ibv_ah_attr& path, use how);

    ibv_pd* pd_;
    std::mutex mutex_;
    std::map<path_key, datagram_seg> paths_;
};

} // namespace mlx4::engine
