// SPDX-License-Identifier: BSD-3-Clause
// The calls by which the loader reaches the transports that were built for a UCX version.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Registers the component with the loaded UCX, whose version is given. Returns null, or else
// what does not match, having registered nothing. A loader that is not preloaded, but that UCX
// found on UCX_PLUGIN_PATH, interposes nothing and calls none of the other entries.
const char* uct_mlx4_start(unsigned major, unsigned minor);

// Called each time uct_query_components() has succeeded, and so has loaded UCX's own modules.
void uct_mlx4_after_query_components(void);

// Returns init(argument), called while the aliases in a ucp_config_t's UCX_TLS include our names.
int uct_mlx4_with_aliases(void* ucp_config, int (*init)(void*), void* argument);

// Returns the ucp_tl_bitmap_t of the interfaces that a wire-up message of a ucp_ep_h is to list:
// `tl_bitmap`, which UCP chose, or `scratch`. UCX's asynchronous thread calls this too.
const void* uct_mlx4_wireup_resources(void* ep, uint8_t type, const void* tl_bitmap,
                                      uint64_t scratch[2]);

// Does what `ucp_fence`, which is ucp_worker_fence(), does for a ucp_worker_h.
int uct_mlx4_fence(void* worker, void* ucp_fence);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
