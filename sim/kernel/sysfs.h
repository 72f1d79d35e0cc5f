// SPDX-License-Identifier: BSD-3-Clause
// Each node's /sys and /dev, as a tree of plain files in the fabric's directory.
#pragma once

#include "sim/kernel/objects.h"

namespace mlx4sim {

// The adapters sit in a PCI domain that no real host has.
#define MLX4SIM_PCI_DOMAIN "0c30"

inline constexpr unsigned uverbs_major = 231;
inline constexpr unsigned first_uverbs_minor = 192;

// Powers a node on and writes its tree, the first time it is needed. Needs the fabric's lock.
node& booted_node(unsigned id);

text root_of(const node& host);

// Brings a port's files up to date.
void publish_port(const port& via);

} // namespace mlx4sim
