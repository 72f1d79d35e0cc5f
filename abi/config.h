// SPDX-License-Identifier: BSD-3-Clause
// Tables of settings for UCX's parser, and the base tables that ours must start with.
#pragma once

#include "abi/raw_iface.h"

#include <new>
#include <optional>
#include <string>

namespace mlx4::abi {

// Before 1.18, UCX's own transports ignore UCX_IB_ROCE_SUBNETS.
inline constexpr bool stock_has_roce_subnets = MLX4_UCX_MINOR >= 18;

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

// A second row for the variable of `original`, with another parser. It has no default, so `ucx_info
// -c` does not list it.
inline ucs_config_field_t alias_row(const ucs_config_field_t& original,
                                    const ucs_config_parser_t& parser) {
    return {original.name, nullptr, "", original.offset, parser};
}

// The table that `row` nests, or null if it is a plain setting.
inline const ucs_config_field_t* nested_rows(const ucs_config_field_t& row) {
    return row.parser.read == ucs_config_sscanf_table
               ? static_cast<const ucs_config_field_t*>(row.parser.arg)
               : nullptr;
}

inline constexpr ucs_config_field_t end_of_table{};

// What `ucx_info -c` shows under `title`: variables UCX_<prefix>..., parsed into `size` bytes.
struct config_table {
    const char* title = "";
    const char* prefix = "";
    ucs_config_field_t* fields = nullptr;
    size_t size = 0;
};

// A deep copy of parsed settings. UCX frees the original as soon as an open call returns.
template <class Settings>
class config_copy {
public:
    config_copy(const Settings& original, ucs_config_field_t* table) : table_(table) {
        if (ucs_config_parser_clone_opts(&original, &copy_, table) != UCS_OK) {
            throw std::bad_alloc();
        }
    }
    config_copy(const config_copy&) = delete;
    config_copy& operator=(const config_copy&) = delete;
    ~config_copy() { ucs_config_parser_release_opts(&copy_, table_); }

    const Settings& operator*() const noexcept { return copy_; }

private:
    Settings copy_{};
    ucs_config_field_t* table_;
};

// The default of a setting that is an unsigned long, with the overrides of the tables around it.
unsigned long default_count(const config_table& table, std::string_view name);

// The text of UCX_<name> in the environment or in ucx.conf, unless it is unset or empty.
std::optional<std::string> read_variable(const std::string& name);

} // namespace mlx4::abi
