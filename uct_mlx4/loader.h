// SPDX-License-Identifier: BSD-3-Clause
// The calls by which the loader reaches the transports that were built for a UCX version.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Registers the component with the loaded UCX, whose version is given. Returns null, or else
// what does not match, having registered nothing.
__attribute__((visibility("default"))) const char* uct_mlx4_start(unsigned major, unsigned minor);

// Returns init(argument), called while the aliases in a ucp_config_t's UCX_TLS include our names.
__attribute__((visibility("default"))) int
uct_mlx4_with_aliases(void* ucp_config, int (*init)(void*), void* argument);

// Call it after each uct_query_components().
__attribute__((visibility("default"))) void uct_mlx4_after_query_components(void);

// The resources that a wire-up message must list: `resources`, or `scratch`, which has two words.
__attribute__((visibility("default"))) const void*
uct_mlx4_wireup_resources(void* ep, uint8_t type, const void* resources, uint64_t* scratch);

#ifdef __cplusplus
}
#endif
