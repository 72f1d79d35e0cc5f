// SPDX-License-Identifier: BSD-3-Clause
// The tables of settings. They nest as UCX's own do, so that a site's UCX_IB_*, UCX_RC_*,
// UCX_UD_* and UCX_*_VERBS_* apply unless the same setting of ours is given.
#pragma once

#include "abi/config.h"

namespace mlx4 {

abi::config_table md_settings_table() noexcept;
abi::config_table rc_settings_table() noexcept;
abi::config_table xrc_settings_table() noexcept;
abi::config_table ud_settings_table() noexcept;

} // namespace mlx4
