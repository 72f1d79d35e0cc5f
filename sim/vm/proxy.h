// SPDX-License-Identifier: BSD-3-Clause
// The protocol of QEMU's x-pci-proxy-dev, which hands a PCI function to another process.
#pragma once

#include "sim/pci/function.h"

namespace mlx4sim {

// Reads and answers one message. False if QEMU has gone. Throws if the message is not understood.
bool serve_proxy(int socket, pci_function& function);

} // namespace mlx4sim
