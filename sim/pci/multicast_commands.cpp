// SPDX-License-Identifier: BSD-3-Clause
// The commands for the multicast table, a hash table whose chains the driver keeps.
#include "sim/card/commands.h"
#include "sim/pci/firmware.h"

#include <numeric>

namespace mlx4sim {
namespace {

constexpr size_t group_entry_size = 1024;
constexpr size_t members_offset = 32;
constexpr uint32_t hash_buckets = 4096; // the other half of the table is for their chains
constexpr uint32_t block_loopback_flag = 1U << 30;

bool add_members(adapter& card, const std::vector<uint8_t>& group) {
    const size_t members =
        std::min<size_t>(be32(&group[4]) & mask24, (group.size() - members_offset) / 4);
    steering_context rule{};
    std::copy_n(&group[16], rule.group.size(), rule.group.begin());
    for (size_t index = 0; index < members; ++index) {
        const uint32_t member = be32(&group[members_offset + 4 * index]);
        rule.qpn = member & mask24;
        rule.block_loopback = (member & block_loopback_flag) != 0;
        if (create_rule(card, rule) == nullptr) {
            return false;
        }
    }
    return true;
}

// The members of every group that its bucket's chain leads to. Other entries are left-overs.
bool add_reachable_groups(firmware& state) {
    const auto& groups = state.tables.multicast_groups;
    for (auto bucket = groups.begin(); bucket != groups.lower_bound(hash_buckets); ++bucket) {
        auto group = bucket;
        for (size_t hops = 0; group != groups.end() && hops < groups.size(); ++hops) {
            if (!add_members(state.card, group->second)) {
                return false;
            }
            const uint32_t next = be32(group->second.data()) >> 6U;
            group = next != 0 ? groups.find(next) : groups.end();
        }
    }
    return true;
}

} // namespace

command_status mgid_hash(firmware& /*state*/, firmware_command& asked) {
    asked.out_parameter = std::accumulate(asked.in, asked.in + sizeof(gid), 0U) % hash_buckets;
    return command_status::ok;
}

command_status read_mcg(firmware& state, firmware_command& asked) {
    const auto& groups = state.tables.multicast_groups;
    if (const auto found = groups.find(asked.modifier); found != groups.end()) {
        std::ranges::copy(found->second, asked.out);
    }
    return command_status::ok;
}

command_status write_mcg(firmware& state, firmware_command& asked) {
    state.tables.multicast_groups[asked.modifier].assign(asked.in, asked.in + group_entry_size);
    for (steering_rule& rule : shared().steering) {
        if (rule.card == &state.card) {
            destroy(rule);
        }
    }
    return add_reachable_groups(state) ? command_status::ok : command_status::exceeds_limit;
}

} // namespace mlx4sim
