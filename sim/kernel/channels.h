// SPDX-License-Identifier: BSD-3-Clause
// Event files: FIFOs, so that any process can signal any other.
#pragma once

#include "sim/kernel/objects.h"

namespace mlx4sim {

// Returns the descriptor for the program, or -1. A channel is named by its inode number.
int open_channel(uint64_t& channel);

// The channel behind one of the caller's descriptors, or 0.
uint64_t channel_behind(int fd);

void remove_channel(uint64_t channel);

// Call before any descriptor is closed: a channel's file goes with its opener's descriptor.
void remove_channel_behind(int fd);

// Call before O_ASYNC is set on any descriptor. False, with errno set, if that must fail.
bool prepare_channel_for_signals(int fd);

// `element` is a port's number, or 0 for the adapter. False if the event could not be queued.
bool post_async(const context& ctx, uint64_t element, ibv_event_type type);
void post_async(const context& ctx, event_source& source, ibv_event_type type);
void post_completion(uint64_t channel, event_source& source);

// Take an object's unread events back, as its destruction must, and return how many were read.
uint32_t withdraw_completion_events(uint64_t channel, const event_source& source);
uint32_t withdraw_async_events(const context& ctx, const event_source& source);

} // namespace mlx4sim
