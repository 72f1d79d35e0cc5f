// SPDX-License-Identifier: BSD-3-Clause
// Catches stores to the doorbell and BlueFlame pages.
#pragma once

#include "sim/card/uar.h"
#include "sim/kernel/objects.h"

namespace mlx4sim {

// Elsewhere the pages are plain memory and the queues are polled.
#if defined(__x86_64__)
inline constexpr bool can_trap_stores = true;
#else
inline constexpr bool can_trap_stores = false;
#endif

// The page must be inaccessible. False if this process has too many.
bool trap_page(void* address, context& ctx, uar_page kind);
void untrap_pages(const context& ctx);

// Puts our SIGSEGV handler back in front, should a library have replaced it behind the hooks' back.
void keep_trap_handler();

} // namespace mlx4sim
