// SPDX-License-Identifier: BSD-3-Clause
// A map from paths to address vectors, under its lock.
#include "engine/native/path_cache.h"

#include "engine/native/hidden.h"

namespace mlx4::engine {

datagram_seg path_cache::segment_for(const ibv_ah_attr& path, use how) {
    const path_key wanted = key_of(path);
    std::unique_lock guard(mutex_);
    if (const auto known = paths_.find(wanted); known != paths_.end()) {
        return known->second;
    }
    guard.unlock(); // an ARP may take long
    const datagram_seg resolved = make_datagram_seg(pd_, path, 0, 0);
    if (how == use::lasting) {
        guard.lock();
        paths_.emplace(wanted, resolved);
    }
    return resolved;
}

datagram_address path_cache::resolve(const ibv_ah_attr& path, uint32_t qpn, uint32_t qkey,
                                     use how) {
    datagram_address address;
    address.segment_ = segment_for(path, how);
    address.segment_.qpn = be32(qpn & number_mask);
    address.segment_.qkey = be32(qkey);
    return address;
}

void path_cache::forget(const datagram_address& stale) noexcept {
    const std::lock_guard guard(mutex_);
    std::erase_if(paths_, [&](const auto& entry) {
        return entry.second.av.dlid == stale.lid() && entry.second.av.dgid == stale.gid();
    });
}

} // namespace mlx4::engine
