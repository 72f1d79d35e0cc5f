// SPDX-License-Identifier: BSD-3-Clause
// The one call by which the loader starts the transports that were built for a UCX version.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

// Registers the component with the loaded UCX, whose version is given. Returns null, or else
// what does not match, having registered nothing.
__attribute__((visibility("default"))) const char* uct_mlx4_start(unsigned major, unsigned minor);

#ifdef __cplusplus
}
#endif
