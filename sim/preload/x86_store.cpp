// SPDX-License-Identifier: BSD-3-Clause
// Decodes the x86-64 store instruction that hit a trapped page.
#include "sim/preload/x86_store.h"

#if defined(__x86_64__)

#include <algorithm>
#include <cpuid.h>
#include <cstring>

namespace mlx4sim {
namespace {

enum class opcode_map : uint8_t { one_byte, escape_0f, escape_0f38 };

// The part of an instruction that tells what it stores. The fault has already given the address.
struct instruction {
    explicit instruction(const uint8_t* start) : next(start) {
        read_prefixes();
        opcode = *next++;
        read_operands();
    }

    void read_prefixes();
    void read_vector_prefix(uint8_t kind);
    void read_operands();
    size_t integer_size() const { return wide ? 8 : prefix == 0x66 ? 2 : 4; }

    const uint8_t* next;
    uint8_t prefix = 0; // 0x66, 0xf2 or 0xf3
    opcode_map map = opcode_map::one_byte;
    uint8_t opcode = 0;
    unsigned source = 0;
    size_t vector_size = 16;
    bool wide = false;
    bool masked = false;
};

void instruction::read_prefixes() {
    for (; *next == 0x66 || *next == 0xf2 || *next == 0xf3 || *next == 0x2e || *next == 0x3e;
         ++next) {
        prefix = *next == 0x2e || *next == 0x3e ? prefix : *next; // assemblers pad with these two
    }
    if (*next == 0xc4 || *next == 0xc5 || *next == 0x62) {
        return read_vector_prefix(*next++);
    }
    if ((*next & 0xf0U) == 0x40) { // REX
        wide = (*next & 8U) != 0;
        source = (*next++ & 4U) * 2;
    }
    if (*next == 0x0f) {
        map = *++next == 0x38 ? opcode_map::escape_0f38 : opcode_map::escape_0f;
        next += map == opcode_map::escape_0f38 ? 1 : 0;
    }
}

// VEX in two bytes (c5) or three (c4), or EVEX (62). Register bits are stored inverted.
void instruction::read_vector_prefix(uint8_t kind) {
    static constexpr uint8_t implied[] = {0, 0x66, 0xf3, 0xf2};
    const uint8_t first = *next++;
    const uint8_t second = kind == 0xc5 ? first : *next++;
    source = (first & 0x80U) == 0 ? 8 : 0;
    prefix = implied[second & 3U];
    wide = kind != 0xc5 && (second & 0x80U) != 0;
    map = kind == 0xc5 || (first & 7U) == 1 ? opcode_map::escape_0f : opcode_map::escape_0f38;
    vector_size = (second & 4U) != 0 ? 32 : 16;
    if (kind == 0x62) {
        const uint8_t third = *next++;
        source += (first & 0x10U) == 0 ? 16 : 0;
        vector_size = size_t{16} << std::min(third >> 5U & 3U, 2U);
        masked = (third & 7U) != 0;
    }
}

void instruction::read_operands() {
    const uint8_t modrm = *next++;
    const unsigned mode = modrm >> 6U;
    const unsigned base = (modrm & 7U) == 4 ? *next++ & 7U : modrm & 7U;
    source += modrm >> 3U & 7U;
    next += mode == 1 ? 1 : mode == 2 || base == 5 ? 4 : 0;
}

store integer(uint64_t value, size_t size) {
    store result{size, {}};
    memcpy(result.data, &value, size);
    return result;
}

uint64_t general_register(const ucontext_t& state, unsigned number) {
    static constexpr int order[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                    REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                    REG_R12, REG_R13, REG_R14, REG_R15};
    return static_cast<uint64_t>(state.uc_mcontext.gregs[order[number % 16]]);
}

// Copies a register's share of an XSAVE component. One that was not saved is all zeroes.
void read_component(const uint8_t* area, unsigned component, unsigned index, size_t size,
                    uint8_t* out) {
    constexpr size_t saved_components_offset = 512;
    constexpr unsigned xsave_leaf = 0xd;
    static unsigned offsets[8]; // CPUID is slow under a hypervisor
    if ((area[saved_components_offset] >> component & 1U) == 0) {
        return;
    }
    if (unsigned unused = 0; offsets[component] == 0) {
        __get_cpuid_count(xsave_leaf, component, &unused, &offsets[component], &unused, &unused);
    }
    memcpy(out, area + offsets[component] + index * size, size);
}

store vector_register(const ucontext_t& state, unsigned number, size_t size) {
    enum : uint8_t { ymm_high = 2, zmm_high = 6, upper_zmm = 7 };
    const auto* area = reinterpret_cast<const uint8_t*>(state.uc_mcontext.fpregs);
    store result{size, {}};
    if (number >= 16) {
        read_component(area, upper_zmm, number - 16, 64, result.data);
        return result;
    }
    memcpy(result.data, &state.uc_mcontext.fpregs->_xmm[number], 16);
    if (size > 16) {
        read_component(area, ymm_high, number, 16, result.data + 16);
    }
    if (size > 32) {
        read_component(area, zmm_high, number, 32, result.data + 32);
    }
    return result;
}

std::optional<store> integer_store(instruction& op, const ucontext_t& state) {
    const size_t size = op.integer_size();
    switch (op.opcode) {
    case 0x88:
        return integer(general_register(state, op.source), 1);
    case 0x87: // xchg, which is how a sequentially consistent store is made
    case 0x89:
        return integer(general_register(state, op.source), size);
    case 0xc6:
        return integer(*op.next++, 1);
    case 0xc7: {
        int32_t constant = 0;
        memcpy(&constant, op.next, std::min(size, sizeof constant));
        op.next += std::min(size, sizeof constant);
        return integer(static_cast<uint64_t>(int64_t{constant}), size);
    }
    default:
        return std::nullopt;
    }
}

std::optional<store> escaped_store(const instruction& op, const ucontext_t& state) {
    const auto vector = [&](size_t size) { return vector_register(state, op.source, size); };
    switch (op.opcode) {
    case 0xc3:
        return integer(general_register(state, op.source), op.integer_size()); // movnti
    case 0x11:
        return vector(op.prefix == 0xf3 ? 4 : op.prefix == 0xf2 ? 8 : op.vector_size);
    case 0x29:
    case 0x2b:
        return vector(op.vector_size);
    case 0x13:
        return vector(8);
    case 0x17: { // movhps
        store whole = vector(16);
        memmove(whole.data, whole.data + 8, whole.size = 8);
        return whole;
    }
    default:
        break;
    }
    if (op.prefix == 0) { // the MMX forms
        return std::nullopt;
    }
    switch (op.opcode) {
    case 0x7f:
    case 0xe7:
        return vector(op.vector_size);
    case 0xd6:
        return vector(8);
    case 0x7e:
        return op.prefix == 0x66 ? std::optional(vector(op.wide ? 8 : 4)) : std::nullopt;
    default:
        return std::nullopt;
    }
}

std::optional<store> decode(instruction& op, const ucontext_t& state) {
    constexpr uint8_t movbe = 0xf1;
    if (op.map == opcode_map::one_byte) {
        return integer_store(op, state);
    }
    if (op.map == opcode_map::escape_0f) {
        return op.masked ? std::nullopt : escaped_store(op, state);
    }
    if (op.opcode != movbe || op.prefix == 0xf2) {
        return std::nullopt;
    }
    store swapped = integer(general_register(state, op.source), op.integer_size());
    std::reverse(swapped.data, swapped.data + swapped.size);
    return swapped;
}

} // namespace

std::optional<store> step_over_store(ucontext_t& interrupted) {
    greg_t& position = interrupted.uc_mcontext.gregs[REG_RIP];
    instruction op(reinterpret_cast<const uint8_t*>(position));
    const auto result = decode(op, interrupted);
    if (result) {
        position = reinterpret_cast<greg_t>(op.next);
    }
    return result;
}

} // namespace mlx4sim

#else

std::optional<mlx4sim::store> mlx4sim::step_over_store(ucontext_t&) {
    return std::nullopt;
}

#endif
