// SPDX-License-Identifier: BSD-3-Clause
// Runs the atomics that peers send to this process, and not to its adapter.
//
// The CPU's atomics and the adapter's are not atomic against each other, so all atomics of one
// width must run in one place, however they arrive. 64-bit ones run in the adapter. 32-bit ones run
// on the CPU unless ATOMIC32 says otherwise: the adapter's masked form writes the whole 64-bit word
// back, and so can undo a store that the CPU made to the other half meanwhile.
#pragma once

#include "abi/ucp.h"
#include "iface/interface.h"
#include "protocol/control.h"

namespace mlx4 {

// For a request from the channel. Checks the key, the range and the alignment, as the adapter
// would. Returns the previous value, or nothing if the request is refused.
std::optional<uint64_t> execute_atomic(lock_proof, interface& iface,
                                       const control::atomic_request& request) noexcept;

// For one of UCP's, at the interface through which the worker's other atomics arrive.
abi::atomic_verdict execute_atomic(lock_proof, interface& iface,
                                   const abi::software_atomic& request) noexcept;

} // namespace mlx4
