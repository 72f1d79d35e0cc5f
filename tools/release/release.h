// SPDX-License-Identifier: BSD-3-Clause
// What the commands say of this build. The Makefile writes the definitions into a file of their
// own, so that a new commit recompiles nothing else.
#pragma once

namespace release {

extern const char version[];        // like "0.2.0 (commit 0123456789ab)"
extern const char report_address[]; // for reports from real cards; empty unless it was configured

} // namespace release
