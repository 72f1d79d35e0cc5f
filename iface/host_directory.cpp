// SPDX-License-Identifier: BSD-3-Clause
// A small map under its lock.
#include "iface/host_directory.h"

#include "abi/guard.h"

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

} // namespace mlx4
