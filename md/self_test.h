// SPDX-License-Identifier: BSD-3-Clause
// Tries over loopback what no driver's source confirms, so that only what works is used.
#pragma once

#include "md/port.h"

namespace mlx4 {

struct self_test_result {
    bool is_unusable = false;      // a plain request failed, or a NOP overtook one
    bool blueflame_failed = false; // a register other than libmlx4's lost or spoiled a WQE
    bool nop = false;              // completes promptly, even behind an unsignalled write
    bool atomics = false;          // fetch-add and compare-swap, on words in host order
    bool masked_atomics = false;   // their masked forms, on a QP in user space
};

// Runs the test once for each adapter in a process, and warns of what failed. Throws if there is no
// memory for it.
self_test_result tested_capabilities(device& adapter, const port& through);

// Whether UD can be used on the port: it needs libmlx4's address vectors. Warns once if not.
// `gid_index` is the setting GID_INDEX; every GID that it lets an interface choose is tried.
bool can_address_datagrams(const device& adapter, uint8_t port_number, unsigned long gid_index);

} // namespace mlx4
