// SPDX-License-Identifier: BSD-3-Clause
// How the preloaded library stands in for a function of another library.
#pragma once

#include <atomic>
#include <dlfcn.h>

// Defines `symbol` for the dynamic linker under another C++ name, so that it cannot clash with the
// declarations and fortified wrappers of the system's headers.
#define MLX4SIM_HOOK(result, symbol, parameters)                                                   \
    extern "C" [[gnu::visibility("default")]] result hook_##symbol parameters __asm__(#symbol);    \
    result hook_##symbol parameters

// The definition that a hook hides.
#define MLX4SIM_NEXT(symbol) (mlx4sim::hidden_definition<hook_##symbol>(#symbol))

namespace mlx4sim {

// Hooks run before any constructor, so the address is looked up on first use.
template <auto hook>
auto hidden_definition(const char* symbol) {
    static std::atomic<void*> address;
    if (address.load(std::memory_order_relaxed) == nullptr) {
        address.store(dlsym(RTLD_NEXT, symbol), std::memory_order_relaxed);
    }
    return reinterpret_cast<decltype(hook)>(address.load(std::memory_order_relaxed));
}

} // namespace mlx4sim
