// SPDX-License-Identifier: BSD-3-Clause
// Finds a member of UCP's private settings through the table that describes them.
#include "abi/ucp_config.h"

#include "abi/config.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace mlx4::abi {

// ucp_config_print() would be the public way, but it cuts a long list short.
ucs_config_allow_list_t* transport_list_in(void* ucp_config) noexcept {
    using std::string_view;
    for (ucs_list_link_t* link = ucs_config_global_list.next; link != &ucs_config_global_list;
         link = link->next) {
        const auto* entry = ucs_container_of(link, ucs_config_global_list_entry_t, list);
        if (string_view(entry->name) != "UCP context") {
            continue;
        }
        for (const ucs_config_field_t* field = entry->table; field->name != nullptr; ++field) {
            if (string_view(field->name) == "TLS" &&
                field->parser.read == ucs_config_sscanf_allow_list) {
                return reinterpret_cast<ucs_config_allow_list_t*>(static_cast<char*>(ucp_config) +
                                                                  field->offset);
            }
        }
    }
    return nullptr;
}

bool allows_shared_memory() {
    const std::string list = read_variable("TLS").value_or("all");
    const auto has = [&](const char* word) { return list.find(word) != std::string::npos; };
    return has("^") ? !has("sm") && !has("shm")
                    : std::ranges::any_of(std::array{"all", "sm", "shm", "mm", "posix", "sysv",
                                                     "xpmem", "cma", "knem"},
                                          has);
}

} // namespace mlx4::abi
