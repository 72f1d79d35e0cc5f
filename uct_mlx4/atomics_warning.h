// SPDX-License-Identifier: BSD-3-Clause
// Tells the user the cure when ranks disagree on who runs atomics.
//
// A rank without device atomics has its targets' CPUs run them, which races the adapter where other
// ranks use that. It may lack the plug-in altogether, so no transport of ours hears of it. The
// target's UCP does, and logs the fact, but not what it means.
#pragma once

namespace mlx4 {

// Adds our explanation to UCP's first such message.
void explain_mixed_atomics() noexcept;

} // namespace mlx4
