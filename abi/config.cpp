// SPDX-License-Identifier: BSD-3-Clause
// Reads single variables and defaults through UCX's parser, whose arguments differ between
// versions.
#include "abi/config.h"

#include <cstring>
#include <vector>

namespace mlx4::abi {
namespace {

std::optional<size_t> offset_of(const ucs_config_field_t* rows, std::string_view name) {
    for (; rows->name != nullptr; ++rows) {
        const ucs_config_field_t* inner = nested_rows(*rows);
        if (inner == nullptr && rows->name == name) {
            return rows->offset;
        }
        if (const auto within = inner != nullptr ? offset_of(inner, name) : std::nullopt) {
            return rows->offset + *within;
        }
    }
    return std::nullopt;
}

} // namespace

unsigned long default_count(const config_table& table, std::string_view name) {
    const size_t offset = offset_of(table.fields, name).value();
    std::vector<std::byte> defaults(table.size);
    if (ucs_config_parser_set_default_values(defaults.data(), table.fields) != UCS_OK) {
        throw std::bad_alloc();
    }
    unsigned long value = 0;
    std::memcpy(&value, &defaults[offset], sizeof value);
    ucs_config_parser_release_opts(defaults.data(), table.fields);
    return value;
}

std::optional<std::string> read_variable(const std::string& name) {
    std::string value;
    ucs_config_parser_t text = UCS_CONFIG_TYPE_STRING;
    text.release = ucs_config_release_nop;
    text.read = [](const char* from, void* to, const void*) noexcept {
        try {
            *static_cast<std::string*>(to) = from;
            return 1;
        } catch (const std::bad_alloc&) {
            return 0;
        }
    };
    ucs_config_field_t fields[] = {{name.c_str(), "", "", 0, text}, end_of_table};
#if MLX4_UCX_MINOR >= 15
    ucs_config_global_list_entry_t entry{};
    entry.table = fields;
    const ucs_status_t status = ucs_config_parser_fill_opts(&value, &entry, "UCX_", 0);
#else
    const ucs_status_t status = ucs_config_parser_fill_opts(&value, fields, "UCX_", nullptr, 0);
#endif
    if (status != UCS_OK) {
        throw std::bad_alloc();
    }
    return value.empty() ? std::nullopt : std::optional(value);
}

} // namespace mlx4::abi
