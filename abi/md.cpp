// SPDX-License-Identifier: BSD-3-Clause
// Writes a memory domain's attributes in the form that this UCX version reads.
#include "abi/md.h"

namespace mlx4::abi::detail {

void export_md_attr(const md_attr& from, raw::md_attr& to) noexcept {
    constexpr uint64_t host = UCS_BIT(UCS_MEMORY_TYPE_HOST);
    constexpr uint64_t invalidation =
        UCT_MD_FLAG_INVALIDATE | raw::md_flag_invalidate_rma | raw::md_flag_invalidate_amo;

#if MLX4_UCX_MINOR >= 14
    const uint64_t field_mask = to.field_mask;
    to = {};
    to.field_mask = field_mask;
    to.cache_mem_types = host;
    auto& caps = to;
#else
    to = {};
    auto& caps = to.cap;
#endif
#if MLX4_UCX_MINOR >= 16
    to.reg_alignment = 1;
#endif
    caps.flags = from.flags | (from.can_invalidate ? invalidation : 0);
    caps.max_alloc = SIZE_MAX; // as stock's "ib" domain says, though neither allocates
    caps.max_reg = SIZE_MAX;
    caps.reg_mem_types = host;
    caps.access_mem_types = host;
    to.reg_cost = from.reg_cost;
    to.rkey_packed_size = from.rkey_packed_size;
    to.local_cpus = from.local_cpus;
}

void copy_memory_types(const raw::md_attr& from, raw::md_attr& to) noexcept {
#if MLX4_UCX_MINOR >= 14
    to.reg_mem_types = from.reg_mem_types;
    to.cache_mem_types = from.cache_mem_types;
#else
    to.cap.reg_mem_types = from.cap.reg_mem_types;
#endif
#if MLX4_UCX_MINOR >= 22
    to.required_mem_flags = from.required_mem_flags;
#endif
}

} // namespace mlx4::abi::detail
