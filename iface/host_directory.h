// SPDX-License-Identifier: BSD-3-Clause
// The names of the peers' hosts, which all interfaces of a process share for their error messages.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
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

} // namespace mlx4
