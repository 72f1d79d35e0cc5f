// SPDX-License-Identifier: BSD-3-Clause
// What the guest boots from: Debian's kernel and busybox, and an initramfs made for each run.
#pragma once

#include "sim/vm/guest_link.h"

#include <filesystem>
#include <optional>

namespace mlx4sim {

// The first line of the kernel's log that concerns the adapters.
inline constexpr std::string_view driver_marker = "mlx4sim: loading the driver";

struct boot_files {
    std::filesystem::path kernel, busybox;
    std::vector<std::filesystem::path> modules;
};

// What is not given comes from a cache, into which Debian's package is unpacked on first use.
// Throws std::runtime_error, with what to do, if that fails.
boot_files find_boot_files(const std::optional<std::string>& kernel,
                           const std::optional<std::string>& busybox);

// A cpio archive whose init loads the modules, enters the host's files, and starts this program as
// the agent.
std::string make_initramfs(const boot_files& files, const guest_job& job, size_t adapters);

} // namespace mlx4sim
