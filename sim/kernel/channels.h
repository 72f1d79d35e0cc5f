// SPDX-License-Identifier: BSD-3-Clause
// Event files: FIFOs, so that any process can signal any other.
#pragma once

#include "sim/fabric/fabric.h"

namespace mlx4sim {

// Returns the descriptor for the program, or -1. A channel is named by its inode number.
int open_channel(uint64_t& channel);

// The channel behind one of the caller's descriptors, or 0.
uint64_t channel_behind(int fd);

void remove_channel(uint64_t channel);

// Call before any descriptor is closed: a channel's file goes with its opener's descriptor.
void remove_channel_behind(int fd);

// Take an object's unread events back, as its destruction must, and return how many were read.
uint32_t withdraw_completion_events(uint64_t channel, const event_source& source);
uint32_t withdraw_async_events(const context& ctx, const event_source& source);

} // namespace mlx4sim
