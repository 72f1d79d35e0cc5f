// SPDX-License-Identifier: BSD-3-Clause
// What the guest boots from: Debian's kernel and busybox, and an initramfs made for each run.
#pragma once

#include "sim/vm/guest_link.h"
#include "sim/vm/soft_roce.h"

#include <filesystem>
#include <optional>

namespace mlx4sim {

// The first line of the kernel's log that concerns the adapters.
inline constexpr std::string_view driver_marker = "mlx4sim: loading the driver";

// Which RDMA driver the guest loads.
enum class guest_driver : uint8_t { mlx4, soft_roce };

struct boot_files {
    std::filesystem::path kernel, busybox;
    std::vector<std::filesystem::path> modules;
};

// What is not given comes from a cache, into which Debian's package is unpacked on first use.
// Throws std::runtime_error, with what to do, if that fails.
boot_files find_boot_files(guest_driver driver, const std::optional<std::string>& kernel,
                           const std::optional<std::string>& busybox);

// A cpio archive whose init loads the modules, enters the host's files, and starts this program as
// the agent. With `link`, the guest gets Soft-RoCE devices on a link that has those faults.
std::string make_initramfs(const boot_files& files, const guest_job& job, size_t adapters,
                           const std::optional<link_faults>& link);

} // namespace mlx4sim
