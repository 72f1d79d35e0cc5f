// SPDX-License-Identifier: BSD-3-Clause
// The descriptors of /dev/infiniband/uverbsN.
#pragma once

#include "sim/kernel/objects.h"

#include <optional>

namespace mlx4sim {

// If `path` names a uverbs device, opens it: the result is a descriptor, or -1 with errno set.
std::optional<int> open_device_file(const char* path);

// The context behind a descriptor that this process opened, or null.
context* context_behind(int fd);

} // namespace mlx4sim
