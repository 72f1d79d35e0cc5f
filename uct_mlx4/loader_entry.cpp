// SPDX-License-Identifier: BSD-3-Clause
// The entries that the transports export to the loader.
#include "uct_mlx4/loader_entry.h"

#include "abi/component.h"
#include "iface/reliable/worker_group.h"
#include "uct_mlx4/aliases.h"
#include "uct_mlx4/component.h"

const char* uct_mlx4_start(unsigned major, unsigned minor) {
    if (const char* mismatch = mlx4::abi::mismatch_with_loaded_ucx(major, minor)) {
        return mismatch;
    }
    mlx4::register_component();
    return nullptr;
}

void uct_mlx4_after_query_components() {
    mlx4::join_stock_component();
}

int uct_mlx4_with_aliases(void* ucp_config, int (*init)(void*), void* argument) {
    return mlx4::abi::at_c_boundary("mlx4: extend UCX_TLS", [&] {
        return mlx4::with_aliases_extended(
            ucp_config, [&] { return static_cast<ucs_status_t>(init(argument)); });
    });
}

const void* uct_mlx4_wireup_resources(void* ep, uint8_t type, const void* tl_bitmap,
                                      uint64_t scratch[2]) {
    return mlx4::worker_group::wireup_resources(ep, type, tl_bitmap, scratch);
}

int uct_mlx4_fence(void* worker, void* ucp_fence) {
    return mlx4::worker_group::fence_worker(worker,
                                            reinterpret_cast<ucs_status_t (*)(void*)>(ucp_fence));
}
