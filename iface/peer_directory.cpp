// SPDX-License-Identifier: BSD-3-Clause
// Two small maps under their locks.
#include "iface/peer_directory.h"

#include "abi/guard.h"
#include "engine/hidden.h"

#include <algorithm>

namespace mlx4 {

// FNV-1a, since std::hash need not agree between nodes.
uint32_t hash_of_host(std::string_view name) noexcept {
    uint32_t hash = 0x811c9dc5;
    for (const char letter : name) {
        hash = (hash ^ static_cast<uint8_t>(letter)) * 0x01000193;
    }
    return hash;
}

void host_directory::remember(std::string_view name) noexcept {
    const std::lock_guard guard(mutex_);
    try {
        if (const auto [entry, is_new] = names_.try_emplace(hash_of_host(name), name); is_new) {
            std::ranges::replace_if(
                entry->second, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
        }
    } catch (const std::bad_alloc&) {
        ucs_debug("no memory for the name of a peer's host");
    }
}

std::string host_directory::name_of(uint32_t hash) const {
    const std::lock_guard guard(mutex_);
    const auto found = names_.find(hash);
    return found != names_.end() ? found->second : std::string();
}

engine::datagram_seg path_cache::resolve(const ibv_ah_attr& path, use how) {
    const key wanted{std::to_array(path.grh.dgid.raw),
                     {path.dlid, path.port_num, path.sl, path.src_path_bits, path.is_global,
                      path.grh.sgid_index, path.grh.hop_limit, path.grh.traffic_class}};
    std::unique_lock guard(mutex_);
    if (const auto known = paths_.find(wanted); known != paths_.end()) {
        return known->second;
    }
    guard.unlock(); // an ARP may take long
    const engine::datagram_seg resolved = engine::make_datagram_seg(device_.pd(), path, 0, 0);
    if (how == use::lasting) {
        guard.lock();
        paths_.emplace(wanted, resolved);
    }
    return resolved;
}

void path_cache::forget(const engine::address_vector& stale) noexcept {
    const std::lock_guard guard(mutex_);
    std::erase_if(paths_, [&](const auto& entry) {
        return entry.second.av.dlid == stale.dlid && entry.second.av.dgid == stale.dgid;
    });
}

} // namespace mlx4
