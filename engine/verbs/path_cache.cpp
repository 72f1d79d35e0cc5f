// SPDX-License-Identifier: BSD-3-Clause
// A map from paths to address handles, under its lock.
#include "engine/verbs/path_cache.h"

namespace mlx4::engine {

ibv_ah* path_cache::handle_for(const ibv_ah_attr& path) {
    std::unique_lock guard(mutex_);
    if (const auto known = paths_.find(key_of(path)); known != paths_.end()) {
        return known->second;
    }
    guard.unlock(); // an ARP may take long
    ah_ptr resolved = create_ah(pd_, path);
    guard.lock();
    ibv_ah* const handle = handles_.emplace_back(std::move(resolved)).get();
    return paths_[key_of(path)] = handle;
}

datagram_address path_cache::resolve(const ibv_ah_attr& path, uint32_t qpn, uint32_t qkey, use) {
    datagram_address address;
    address.handle_ = handle_for(path);
    address.qpn_ = qpn & number_mask;
    address.qkey_ = qkey;
    address.lid_ = be16(path.dlid);
    address.gid_ = std::to_array(path.grh.dgid.raw);
    return address;
}

void path_cache::forget(const datagram_address& stale) noexcept {
    const std::lock_guard guard(mutex_);
    std::erase_if(paths_, [&](const auto& entry) { return entry.second == stale.handle_; });
}

} // namespace mlx4::engine
