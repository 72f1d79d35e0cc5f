// SPDX-License-Identifier: BSD-3-Clause
// Tables of settings for UCX's parser, and the base tables that ours must start with.
#pragma once

#include "abi/raw_iface.h"

namespace mlx4::abi {

// The first member of a memory domain's settings, and its table.
struct md_config {
    char unused;
};
extern ucs_config_field_t md_config_table[] MLX4_UCX_SYMBOL(uct_md_config_table);

// The first member of an interface's settings, and its table: ALLOC, FAILURE and MAX_NUM_EPS.
using iface_config = raw::iface_config;
extern ucs_config_field_t iface_config_table[] MLX4_UCX_SYMBOL(uct_iface_config_table);

// A row of a table is {"NAME", "default", "help", offsetof(...), UCS_CONFIG_TYPE_...}.
// This row nests `table` under `prefix`; `defaults` overrides some of its own: "A=1;B=2".
inline ucs_config_field_t nested_table(const char* prefix, const char* defaults, size_t offset,
                                       const ucs_config_field_t* table) {
    return {prefix, defaults, nullptr, offset, UCS_CONFIG_TYPE_TABLE(table)};
}

inline constexpr ucs_config_field_t end_of_table{};

// What `ucx_info -c` shows under `title`: variables UCX_<prefix>..., parsed into `size` bytes.
struct config_table {
    const char* title;
    const char* prefix;
    ucs_config_field_t* fields;
    size_t size;
};

} // namespace mlx4::abi
