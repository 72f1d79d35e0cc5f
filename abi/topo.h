// SPDX-License-Identifier: BSD-3-Clause
// UCX's number for a PCI device, by which UCP prefers the adapter that is near.
#pragma once

#include "abi/ucx.h"

#include <cstdint>

namespace mlx4::abi {

using sys_device = uint8_t;
inline constexpr sys_device unknown_sys_device = UINT8_MAX;

// From 1.15 UCP adds a device's distance itself. If we did too, UCX's own transports would seem
// faster than ours on a far adapter.
inline constexpr bool ucp_adds_distance = MLX4_UCX_MINOR >= 15;

// From 1.14 UCP takes all ports of one system device for a single device. It then sends peers
// one device address for them, which misleads UCX's own transports.
inline constexpr bool ucp_merges_ports = MLX4_UCX_MINOR >= 14;

// The seconds that UCP adds to the latency of this device for the calling thread.
double distance_latency(sys_device device) noexcept;

// `pci_address` is like "0000:03:00.0"; `name` is what UCX will call the device.
sys_device find_sys_device(const char* pci_address, const char* name) noexcept;

} // namespace mlx4::abi
