// SPDX-License-Identifier: BSD-3-Clause
// Whether this node has anything for the transports to drive. The doctor asks too.
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

// Reads only sysfs, so that it loads no library and opens no device.
bool node_has_active_port(void);

#ifdef __cplusplus
}
#endif
