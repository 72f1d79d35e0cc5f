// SPDX-License-Identifier: BSD-3-Clause
// The addresses of datagrams. All processes behind a remote port share one address handle.
#pragma once

#include "engine/qp.h"
#include "engine/request.h"

#include <map>
#include <mutex>
#include <vector>

namespace mlx4::engine {

// Where a datagram goes. It is valid while the path_cache that made it lives.
class datagram_address {
public:
    uint32_t qpn() const noexcept { return qpn_; }
    be16 lid() const noexcept { return lid_; }
    const std::array<uint8_t, 16>& gid() const noexcept { return gid_; }

private:
    friend class path_cache;
    friend class request_writer;

    ibv_ah* handle_;
    uint32_t qpn_;
    uint32_t qkey_;
    be16 lid_;
    std::array<uint8_t, 16> gid_;
};

// Of one adapter. Any thread may use it. An adapter may read a handle until the datagram has left,
// so every handle is kept, even one that was wanted only once.
class path_cache {
public:
    explicit path_cache(ibv_pd* pd) noexcept : pd_(pd) {}

    enum class use { once, lasting };

    // Tavor keeps its handles in registered pages, 128 to a page. The first page is taken here, so
    // that a later shortage of registrations does not cut a small job off from its peers. Throws.
    void prepare(const ibv_ah_attr& to_own_port) { handle_for(to_own_port); }
    // Throws.
    datagram_address resolve(const ibv_ah_attr& path, uint32_t qpn, uint32_t qkey, use how);
    // After a time-out: the remote port may have another MAC address by now.
    void forget(const datagram_address& stale) noexcept;

private:
    ibv_ah* handle_for(const ibv_ah_attr& path);

    ibv_pd* pd_;
    std::mutex mutex_;
    std::vector<ah_ptr> handles_;
    std::map<path_key, ibv_ah*> paths_;
};

} // namespace mlx4::engine
