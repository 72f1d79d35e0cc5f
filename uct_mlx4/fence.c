// SPDX-License-Identifier: BSD-3-Clause
// Lets the transports spare a worker's fence its round trip.
#include "uct_mlx4/libucp.h"
#include "uct_mlx4/symbols.h"

#include <stddef.h>

// The result is a ucs_status_t.
EXPORTED int8_t ucp_worker_fence(void* worker) {
    const struct libucp* ucp = only_libucp();
    __typeof__(ucp_worker_fence)* real =
        ucp ? ucp->ucp_worker_fence : definition_for(CALLER, "ucp_worker_fence");
    return ucp && ucp->transports ? (int8_t)ucp->transports->fence(worker, real) : real(worker);
}
