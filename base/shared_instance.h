// SPDX-License-Identifier: BSD-3-Clause
// One object for each key in a process, for as long as anybody holds it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace mlx4 {

// The T of this key. If there is none, it is constructed from `arguments`.
template <typename T, typename Key, typename... Arguments>
std::shared_ptr<T> shared_instance(const Key& key, Arguments&&... arguments) {
    static std::mutex mutex;
    // Never destroyed: when a child of fork() exits, it may lack the heap's registered pages.
    static auto& instances = *new std::map<Key, std::weak_ptr<T>>;
    const std::lock_guard guard(mutex);
    std::erase_if(instances, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<T>& known = instances[key];
    std::shared_ptr<T> instance = known.lock();
    if (!instance) {
        known = instance = std::make_shared<T>(std::forward<Arguments>(arguments)...);
    }
    return instance;
}

} // namespace mlx4
