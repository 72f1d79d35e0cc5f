// SPDX-License-Identifier: BSD-3-Clause
// Works out which of our names a list of transports implies.
#include "uct_mlx4/aliases.h"

#include "abi/ucp_config.h"
#include "uct_mlx4/component.h"

#include <algorithm>
#include <mutex>
#include <string>
#include <vector>

namespace mlx4 {
namespace {

using names = std::vector<std::string>;

// An auxiliary transport serves only to wire others up.
enum class role { none, auxiliary, primary };

struct alias_member {
    const char* alias;
    const char* transport;
    role plays;
};

// Each alias covers our transports as it covers those of mlx5. XRC counts as RC, so that "rc" keeps
// device atomics in a large job.
constexpr alias_member alias_members[] = {
    {"rc", "rc_mlx4", role::primary},   {"rc", "xrc_mlx4", role::primary},
    {"rc", "ud_mlx4", role::auxiliary}, {"ud", "ud_mlx4", role::primary},
    {"ib", "rc_mlx4", role::primary},   {"ib", "xrc_mlx4", role::primary},
    {"ib", "ud_mlx4", role::primary}};

role role_in(const names& list, const std::string& name) {
    const auto has = [&](const std::string& item) { return std::ranges::count(list, item) > 0; };
    return has(name) ? role::primary : has(name + ":aux") ? role::auxiliary : role::none;
}

role role_by_aliases(const names& list, const std::string& transport) {
    role strongest = role::none;
    for (const alias_member& member : alias_members) {
        if (transport == member.transport) {
            strongest = std::max(strongest, std::min(member.plays, role_in(list, member.alias)));
        }
    }
    return strongest;
}

bool has_alias(const names& list) {
    return std::ranges::any_of(alias_members, [&](const alias_member& member) {
        return role_in(list, member.alias) != role::none;
    });
}

// Adds each of our transports that the list's aliases imply. It leaves out those that have no port
// here or are listed already, since UCP would warn of either.
void extend(names& list, bool excludes) {
    for (const std::string& transport : available_transports()) {
        role implied = role_by_aliases(list, transport);
        if (excludes && implied == role::auxiliary) {
            implied = abi::exclusion_ignores_aux ? role::primary : role::none;
        }
        const std::string exact = '\\' + transport; // UCX's way to say "not an alias"
        if (implied > std::max(role_in(list, transport), role_in(list, exact))) {
            std::erase(list, transport + ":aux");
            std::erase(list, exact + ":aux");
            list.push_back(implied == role::primary ? transport : transport + ":aux");
        }
    }
}

} // namespace

ucs_status_t with_aliases_extended(void* ucp_config, const std::function<ucs_status_t()>& init) {
    // Threads may start contexts from one configuration, which UCP itself only reads.
    static std::recursive_mutex lock;
    const std::lock_guard guard(lock);
    ucs_config_allow_list_t* given = abi::transport_list_in(ucp_config);
    if (given == nullptr || given->mode == UCS_CONFIG_ALLOW_LIST_ALLOW_ALL) {
        return init();
    }
    names list(given->array.names, given->array.names + given->array.count);
    if (!has_alias(list)) {
        return init();
    }
    extend(list, given->mode == UCS_CONFIG_ALLOW_LIST_NEGATE);

    std::vector<char*> pointers;
    std::ranges::transform(list, std::back_inserter(pointers),
                           [](std::string& name) { return name.data(); });
    const ucs_config_names_array_t original = given->array;
    given->array.names = pointers.data();
    given->array.count = pointers.size();
    const ucs_status_t status = init();
    given->array = original;
    return status;
}

} // namespace mlx4
