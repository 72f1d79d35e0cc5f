// SPDX-License-Identifier: BSD-3-Clause
// What all interfaces of a process know of the fabric: hosts' names, and paths to remote ports.
#pragma once

#include "md/device.h"

#include <map>
#include <string_view>

namespace mlx4 {

// Addresses have room only for a hash of the host's name. The name comes with a greeting.
uint32_t hash_of_host(std::string_view name) noexcept;

// Any thread may use it.
class host_directory {
public:
    // Does nothing if memory is short. The name is a peer's, so only printable characters are kept.
    void remember(std::string_view name) noexcept;
    // Empty if no process of that host was heard.
    std::string name_of(uint32_t hash) const;

private:
    mutable std::mutex mutex_;
    std::map<uint32_t, std::string> names_;
};

// Of one adapter. Resolving a path costs a firmware command or an ARP, and all processes behind a
// remote port share it. Any thread may use it.
class path_cache {
public:
    explicit path_cache(const device& adapter) noexcept : device_(adapter) {}

    enum class use { once, lasting };

    // A segment that lacks only the QP number and Q_Key. Throws.
    engine::datagram_seg resolve(const ibv_ah_attr& path, use how);
    // After a time-out: the remote port may have another MAC address by now.
    void forget(const engine::address_vector& stale) noexcept;

private:
    using key = std::pair<std::array<uint8_t, 16>, std::array<uint16_t, 8>>;

    const device& device_;
    std::mutex mutex_;
    std::map<key, engine::datagram_seg> paths_;
};

} // namespace mlx4
