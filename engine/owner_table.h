// SPDX-License-Identifier: BSD-3-Clause
// Finds the owner of a completion's queue in constant time.
#pragma once

#include "engine/compiler.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

namespace mlx4::engine {

// A radix tree over the 24 bits of a QP or SRQ number, which are sparse. One thread may find() and
// erase() while another inserts, as long as a lock keeps insert() and erase() apart.
template <typename Owner>
class owner_table {
public:
    owner_table() = default;
    owner_table(const owner_table&) = delete;
    owner_table& operator=(const owner_table&) = delete;

    ~owner_table() {
        for (auto& entry : root_) {
            if (const branch* middle = entry.load()) {
                std::ranges::for_each(*middle, [](auto& child) { delete child.load(); });
                delete middle;
            }
        }
    }

    // Null for a number that was never inserted.
    MLX4_INLINE Owner* find(uint32_t number) const noexcept {
        const branch* middle = root_[digit(number, 2)].load(std::memory_order_acquire);
        if (middle == nullptr) [[unlikely]] {
            return nullptr;
        }
        const leaf* last = (*middle)[digit(number, 1)].load(std::memory_order_acquire);
        if (last == nullptr) [[unlikely]] {
            return nullptr;
        }
        return (*last)[digit(number, 0)].load(std::memory_order_acquire);
    }

    void insert(uint32_t number, Owner* owner) {
        branch& middle = child_of(root_[digit(number, 2)]);
        child_of(middle[digit(number, 1)])[digit(number, 0)] = owner;
    }

    void erase(uint32_t number) noexcept {
        if (find(number) == nullptr) {
            return;
        }
        auto& middle = root_[digit(number, 2)];
        auto& last = (*middle.load())[digit(number, 1)];
        (*last.load())[digit(number, 0)] = nullptr;
        prune(last);
        prune(middle);
    }

private:
    template <typename Child>
    using node = std::array<std::atomic<Child*>, 256>;
    using leaf = node<Owner>;
    using branch = node<leaf>;

    static uint8_t digit(uint32_t number, unsigned position) noexcept {
        return static_cast<uint8_t>(number >> (8 * position));
    }

    template <typename Node>
    static Node& child_of(std::atomic<Node*>& entry) {
        if (entry.load() == nullptr) {
            entry = new Node{};
        }
        return *entry.load();
    }

    template <typename Node>
    static void prune(std::atomic<Node*>& entry) noexcept {
        if (std::ranges::all_of(*entry.load(), [](auto& child) { return !child.load(); })) {
            delete entry.exchange(nullptr);
        }
    }

    node<branch> root_{};
};

} // namespace mlx4::engine
