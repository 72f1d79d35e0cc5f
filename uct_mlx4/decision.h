// SPDX-License-Identifier: BSD-3-Clause
// The loader's one decision: whether a copy of UCX gets our transports.
#pragma once

#include "uct_mlx4/loader_entry.h"

// A function of every libuct that the loader does not interpose. Its address tells copies apart.
#define LIBUCT_MARK "uct_release_component_list"

// The name by which the transports are linked to libuct.
#define LIBUCT "libuct.so.0"

struct transports {
    __typeof__(uct_mlx4_after_query_components)* after_query_components;
    __typeof__(uct_mlx4_with_aliases)* with_aliases;
    __typeof__(uct_mlx4_wireup_resources)* wireup_resources;
    __typeof__(uct_mlx4_fence)* fence;
};

// The transports in the UCX whose LIBUCT_MARK is `libuct`, or null if that UCX is to be left alone.
// The first call for each copy decides, and loads them.
const struct transports* transports_of(const void* libuct);
