// SPDX-License-Identifier: BSD-3-Clause
// The only symbol that the transports export.
#include "abi/component.h"
#include "uct_mlx4/component.h"
#include "uct_mlx4/loader.h"

const char* uct_mlx4_start(unsigned major, unsigned minor) {
    if (const char* mismatch = mlx4::abi::mismatch_with_loaded_ucx(major, minor)) {
        return mismatch;
    }
    mlx4::register_component();
    return nullptr;
}
