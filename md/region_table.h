// SPDX-License-Identifier: BSD-3-Clause
// The registered regions by key, for the operations that the CPU runs on a peer's behalf.
#pragma once

#include "engine/endian.h"

#include <mutex>
#include <unordered_map>

namespace mlx4 {

class region_table {
public:
    void add(be32 key, const void* address, size_t length) {
        const std::lock_guard guard(lock_);
        regions_[key.raw()] = {reinterpret_cast<uintptr_t>(address), length};
    }

    void remove(be32 key) noexcept {
        const std::lock_guard guard(lock_);
        regions_.erase(key.raw());
    }

    // Calls `use` if the key covers the range, and keeps the region registered meanwhile.
    template <typename Use>
    void access(be32 key, uint64_t address, size_t length, Use&& use) const {
        const std::lock_guard guard(lock_);
        const auto found = regions_.find(key.raw());
        if (found == regions_.end()) {
            return;
        }
        const auto [start, size] = found->second;
        if (address >= start && length <= size && address - start <= size - length) {
            use();
        }
    }

private:
    struct extent {
        uint64_t start;
        size_t size;
    };

    mutable std::mutex lock_;
    std::unordered_map<uint32_t, extent> regions_;
};

} // namespace mlx4
