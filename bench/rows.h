// SPDX-License-Identifier: BSD-3-Clause
// The operations that are measured.
#pragma once

#include "bench/meter.h"
#include "bench/rig.h"

#include <span>

namespace bench {

inline constexpr int many_endpoints = 1024;

struct row {
    const char* name;
    void (*iteration)(rig&, meter&); // leaves the rig settled
    int iterations;
    uint64_t needs = UCT_IFACE_FLAG_AM_SHORT;
    int endpoints = 1;
    bool may_use_rings = true;       // eager rings, as by default
    void (*prepare)(rig&) = nullptr; // comes before the warm-up
};

std::span<const row> all_rows();

} // namespace bench
