// SPDX-License-Identifier: BSD-3-Clause
// Counts and traces what passes through an interface, by standing between UCX and its operations.
//
// The transports know nothing of it, so an interface that is not observed pays nothing.
#pragma once

#include "iface/interface.h"

namespace mlx4::report {

// Observes `iface` until it closes, if its settings ask for a report or UCX's log level for a trace
// of messages. Call it before the interface is handed to UCX.
void observe_if_wanted(interface& iface, const char* transport,
                       void (*update_counters)(interface&));

} // namespace mlx4::report
