// SPDX-License-Identifier: BSD-3-Clause
// The regions that peers may write. A peer's atomic that this process runs itself is checked
// against them, as the adapter would check its key.
#pragma once

#include "engine/endian.h"

#include <mutex>
#include <unordered_map>

namespace mlx4 {

class region_table {
public:
    void add(be32 key, const void* address, size_t length) {
        const std::lock_guard guard(lock_);
        regions_[key.raw()] = {key, reinterpret_cast<uintptr_t>(address), length, ++additions_};
        last_found_ = {};
    }

    void remove(be32 key) noexcept {
        const std::lock_guard guard(lock_);
        regions_.erase(key.raw());
        last_found_ = {};
    }

    // Calls `use` if the key covers the range, and keeps the region registered meanwhile.
    template <typename Use>
    void access(be32 key, uint64_t address, size_t length, Use&& use) const {
        const std::lock_guard guard(lock_);
        const auto found = regions_.find(key.raw());
        if (found != regions_.end() && found->second.covers(address, length)) {
            use();
        }
    }

    // The same for a request that has no key: calls `use` with the key of the newest region that
    // covers the range. An older one may be left in a cache, for pages that have been unmapped
    // since.
    template <typename Use>
    void access(uint64_t address, size_t length, Use&& use) const {
        const std::lock_guard guard(lock_);
        if (!last_found_.covers(address, length)) {
            last_found_ = {};
            for (const auto& [key, each] : regions_) {
                if (each.covers(address, length) && each.serial > last_found_.serial) {
                    last_found_ = each;
                }
            }
        }
        if (last_found_.size > 0) {
            use(last_found_.key);
        }
    }

private:
    struct region {
        be32 key{0};
        uint64_t start = 0;
        size_t size = 0;
        uint64_t serial = 0; // higher is newer

        bool covers(uint64_t address, size_t length) const noexcept {
            return address >= start && length <= size && address - start <= size - length;
        }
    };

    mutable std::mutex lock_;
    std::unordered_map<uint32_t, region> regions_;
    uint64_t additions_ = 0;
    mutable region last_found_; // spares a search while the atomics stay in one region
};

} // namespace mlx4
