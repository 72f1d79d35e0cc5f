// SPDX-License-Identifier: BSD-3-Clause
// Lets the transports choose which interfaces a wire-up message lists.
//
// A peer may abort ("endpoint reconfiguration") if a request omits an xrc_mlx4 interface that the
// peer has chosen as a lane.
#include "uct_mlx4/libucp.h"
#include "uct_mlx4/symbols.h"

#include <stddef.h>

typedef uintptr_t word;

// The first three arguments are the same in every UCX. Four to six integers and pointers follow,
// by version; passing on more words than the caller gave does no harm.
EXPORTED word ucp_wireup_msg_prepare(void* ep, word type, const void* tl_bitmap, word a, word b,
                                     word c, word d, word e, word f, word g, word h, word i) {
    const struct libucp ucp = libucp_of(CALLER);
    __typeof__(ucp_wireup_msg_prepare)* real = ucp.ucp_wireup_msg_prepare;
    uint64_t scratch[2];
    if (ucp.transports != NULL) {
        tl_bitmap = ucp.transports->wireup_resources(ep, (uint8_t)type, tl_bitmap, scratch);
    }
    return real(ep, type, tl_bitmap, a, b, c, d, e, f, g, h, i);
}
