// SPDX-License-Identifier: BSD-3-Clause
// Creates a UCS memory pool; the rest of <ucs/datastruct/mpool.h> is the same in every version.
#pragma once

#include "abi/ucx.h"

extern "C" {
#include <ucs/datastruct/mpool.h>
}

#include <climits>

namespace mlx4::abi {

struct mpool_params {
    const char* name;
    ucs_mpool_ops_t* ops;
    size_t element_size;
    size_t alignment;
    size_t align_offset = 0;
    unsigned elements_per_chunk;
    unsigned max_elements = UINT_MAX;
    size_t private_size = 0;
};

inline ucs_status_t mpool_init(ucs_mpool_t& pool, const mpool_params& from) noexcept {
#if MLX4_UCX_MINOR >= 14
    ucs_mpool_params_t to;
    ucs_mpool_params_reset(&to);
    to.name = from.name;
    to.ops = from.ops;
    to.elem_size = from.element_size;
    to.alignment = from.alignment;
    to.align_offset = from.align_offset;
    to.elems_per_chunk = from.elements_per_chunk;
    to.max_elems = from.max_elements;
    to.priv_size = from.private_size;
    return ucs_mpool_init(&to, &pool);
#else
    return ucs_mpool_init(&pool, from.private_size, from.element_size, from.align_offset,
                          from.alignment, from.elements_per_chunk, from.max_elements, from.ops,
                          from.name);
#endif
}

} // namespace mlx4::abi
