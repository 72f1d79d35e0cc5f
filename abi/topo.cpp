// SPDX-License-Identifier: BSD-3-Clause
// Enters an adapter in UCX's table of system devices.
#include "abi/topo.h"

#include "abi/ucx.h"

#include <ucs/sys/topo/base/topo.h>

#include <type_traits>

namespace mlx4::abi {

static_assert(std::is_same_v<sys_device, ucs_sys_device_t> &&
              unknown_sys_device == UCS_SYS_DEVICE_ID_UNKNOWN);

double distance_latency([[maybe_unused]] sys_device device) noexcept {
    ucs_sys_dev_distance_t distance{};
#if MLX4_UCX_MINOR >= 15
    ucs_topo_get_memory_distance(device, &distance);
#endif
    return distance.latency;
}

sys_device find_sys_device(const char* pci_address, const char* name) noexcept {
    sys_device device = unknown_sys_device;
    if (ucs_topo_find_device_by_bdf_name(pci_address, &device) != UCS_OK) {
        return unknown_sys_device;
    }
#if MLX4_UCX_MINOR >= 14
    // As UCX's InfiniBand component: the adapter's name wins over its network interface's.
    constexpr unsigned name_priority = 20;
    ucs_topo_sys_device_set_name(device, name, name_priority);
#else
    ucs_topo_sys_device_set_name(device, name);
#endif
    return device;
}

} // namespace mlx4::abi
