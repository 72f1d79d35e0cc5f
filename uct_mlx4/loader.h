// SPDX-License-Identifier: BSD-3-Clause
// The calls by which the loader reaches the transports that were built for a UCX version.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

// Registers the component with the loaded UCX, whose version is given. Returns null, or else
// what does not match, having registered nothing.
__attribute__((visibility("default"))) const char* uct_mlx4_start(unsigned major, unsigned minor);

// Returns init(argument), called while the aliases in a ucp_config_t's UCX_TLS include our names.
__attribute__((visibility("default"))) int
uct_mlx4_with_aliases(void* ucp_config, int (*init)(void*), void* argument);

#ifdef __cplusplus
}
#endif
