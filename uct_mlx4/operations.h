// SPDX-License-Identifier: BSD-3-Clause
// The operation tables that UCX calls.
#pragma once

#include "ep/rc/own_qp.h"
#include "ep/ud/ud_ep.h"
#include "ep/xrc/shared_qp.h"

namespace mlx4 {

uct_iface_ops_t rc_operations() noexcept;
uct_iface_ops_t xrc_operations() noexcept;
uct_iface_ops_t ud_operations() noexcept;

} // namespace mlx4
