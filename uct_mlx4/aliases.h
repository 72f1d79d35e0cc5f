// SPDX-License-Identifier: BSD-3-Clause
// Makes UCX_TLS's aliases rc, ud and ib stand for our transports too. UCP's own table of aliases
// is fixed, so our names are added to the list that it is given.
#pragma once

#include "abi/ucx.h"

#include <functional>

namespace mlx4 {

// Calls `init` while `ucp_config`'s list of transports has our names, and then restores the list.
ucs_status_t with_aliases_extended(void* ucp_config, const std::function<ucs_status_t()>& init);

} // namespace mlx4
