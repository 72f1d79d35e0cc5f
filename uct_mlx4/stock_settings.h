// SPDX-License-Identifier: BSD-3-Clause
// The settings that stock UCX has too, as rows for settings.cpp to nest under stock's prefixes.
#pragma once

#include "abi/config.h"

namespace mlx4 {

const ucs_config_field_t* ib_md_fields() noexcept; // of md_settings::inherited
// These two leave out ib_settings::base, which is UCX's abi::iface_config_table.
const ucs_config_field_t* rc_fields() noexcept; // of rc_settings
const ucs_config_field_t* ud_fields() noexcept; // of ud_settings::inherited

} // namespace mlx4
