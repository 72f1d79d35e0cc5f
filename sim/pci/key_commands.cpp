// SPDX-License-Identifier: BSD-3-Clause
// The commands for the memory protection table: regions and windows.
#include "sim/card/commands.h"
#include "sim/pci/firmware.h"

#include <bit>
#include <cstring>

namespace mlx4sim {
namespace {

constexpr size_t mpt_size = 64;
constexpr uint8_t owned_by_software = 0xf0, owned_by_hardware = 0x00; // the entry's first byte
constexpr uint32_t region_flag = 1U << 8, physical_flag = 1U << 9, bound_to_qp_flag = 1U << 7;

uint8_t* mpt_in_icm(const firmware& state, uint32_t index) {
    return state.memory.in_icm(state.tables.key_table + uint64_t{index} * mpt_size, mpt_size);
}

uint32_t rights_of(uint32_t flags) {
    const auto right = [&](unsigned position, uint32_t access) {
        return (flags >> position & 1U) != 0 ? access : 0;
    };
    return right(11, IBV_ACCESS_LOCAL_WRITE) | right(12, IBV_ACCESS_REMOTE_READ) |
           right(13, IBV_ACCESS_REMOTE_WRITE) | right(14, IBV_ACCESS_REMOTE_ATOMIC) |
           right(15, IBV_ACCESS_MW_BIND);
}

bool load_key(firmware& state, const uint8_t* mpt) {
    const uint32_t flags = be32(mpt);
    const uint64_t start = be64(mpt + 16);
    const unsigned page_shift = be32(mpt + 56) & 0x3fU;
    const key_kind window =
        (be32(mpt + 4) & bound_to_qp_flag) != 0 ? key_kind::window2 : key_kind::window1;
    // A page may be larger than its region, whose start then lies that far into it.
    const uint64_t paged =
        host_memory::paged(be64(mpt + 44), page_shift) + start % (uint64_t{1} << page_shift);
    return create_key(state.card, {.key = std::rotl(be32(mpt + 8), 8),
                                   .kind = (flags & region_flag) != 0 ? key_kind::region : window,
                                   .pdn = be32(mpt + 12) & mask24,
                                   .access = rights_of(flags),
                                   .start = start,
                                   .length = be64(mpt + 24),
                                   .memory = &state.space,
                                   .address = (flags & physical_flag) != 0 ? start : paged}) !=
           nullptr;
}

} // namespace

command_status sw2hw_mpt(firmware& state, firmware_command& asked) {
    uint8_t* stored = mpt_in_icm(state, asked.modifier);
    if (stored == nullptr || !load_key(state, asked.in)) {
        return command_status::bad_resource_state;
    }
    memcpy(stored, asked.in, mpt_size);
    stored[0] = owned_by_hardware;
    state.tables.returned_keys.erase(asked.modifier);
    return command_status::ok;
}

command_status hw2sw_mpt(firmware& state, firmware_command& asked) {
    memory_key* key = shared().keys.find(state.card.id, asked.modifier);
    uint8_t* stored = mpt_in_icm(state, asked.modifier);
    if (key == nullptr || stored == nullptr) {
        return command_status::bad_resource_state;
    }
    if (!destroy(*key)) {
        return command_status::region_bound;
    }
    stored[0] = owned_by_software;
    state.tables.returned_keys.insert(asked.modifier);
    return command_status::ok;
}

// To register a region again, the driver takes its entry, edits it in ICM and hands it back there.
command_status sync_tpt(firmware& state, firmware_command& /*asked*/) {
    std::erase_if(state.tables.returned_keys, [&](uint32_t index) {
        const uint8_t* stored = mpt_in_icm(state, index);
        return stored == nullptr || (stored[0] == owned_by_hardware &&
                                     (be32(stored) & region_flag) != 0 && load_key(state, stored));
    });
    return command_status::ok;
}

} // namespace mlx4sim
