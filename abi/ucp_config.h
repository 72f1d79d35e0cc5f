// SPDX-License-Identifier: BSD-3-Clause
// The value of UCX_TLS inside a ucp_config_t, and how this UCX version reads a list after a ^.
#pragma once

#include "abi/ucx.h"

namespace mlx4::abi {

// Up to 1.14, "^rc" also excludes the transport that wires RC up, and "^rc:aux" is "^rc".
inline constexpr bool exclusion_ignores_aux = MLX4_UCX_MINOR < 15;

// Null if UCP has not registered the table by which it reads its settings.
ucs_config_allow_list_t* transport_list_in(void* ucp_config) noexcept;

// False if UCX_TLS leaves no transport through shared memory. Throws.
bool allows_shared_memory();

} // namespace mlx4::abi
