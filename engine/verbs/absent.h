// SPDX-License-Identifier: BSD-3-Clause
// What the transports name, and plain verbs do not have.
#pragma once

#include <infiniband/verbs.h>

#include <cstdlib>

namespace mlx4::engine {

class completion_queue;

// The adapter's library decides by itself whether to push a request, so no register is ever lent.
struct blueflame {
    explicit operator bool() const noexcept { return false; }
};

struct blueflame_page {
    explicit blueflame_page(const completion_queue&) noexcept {}

    bool present() const noexcept { return false; }
    blueflame borrow() noexcept { return {}; }
    void give_back(blueflame&) noexcept {}
};

// The body of what only xrc_mlx4 calls. features_of() reports no XRC, so that never opens.
[[noreturn]] inline void only_for_xrc() noexcept {
    std::abort();
}

} // namespace mlx4::engine
