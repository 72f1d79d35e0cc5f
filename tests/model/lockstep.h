// SPDX-License-Identifier: BSD-3-Clause
// Takes away what would keep a seed from replaying: the plug-in's naps, and UCX's choice of when
// and in which order handlers run. The linker's --wrap sends those calls here.
#pragma once

#include <functional>

namespace uct_test::lockstep {

// Called before a nap of the plug-in's moves the adapter's clock.
extern std::function<void()> before_nap;

// Does the work of UCX's own thread.
void read_device_events();

} // namespace uct_test::lockstep
