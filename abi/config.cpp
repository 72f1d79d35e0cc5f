// SPDX-License-Identifier: BSD-3-Clause
// Reads single variables through UCX's parser, whose arguments differ between versions.
#include "abi/config.h"

namespace mlx4::abi {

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
