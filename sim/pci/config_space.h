// SPDX-License-Identifier: BSD-3-Clause
// The adapter's PCI configuration space, and its MSI-X table.
#pragma once

#include "sim/fabric/fabric.h"

#include <optional>
#include <span>
#include <vector>

namespace mlx4sim {

inline constexpr uint32_t register_bar_size = 1U << 20; // BAR 0: commands, reset and errors
inline constexpr uint32_t uar_bar_size = 8U << 20; // BAR 2: doorbell pages, then BlueFlame pages

// The write to the host that is an interrupt.
struct msi_message {
    uint64_t address;
    uint32_t data;
};

struct bar_offset {
    unsigned bar;
    uint32_t offset;
};

// Both are little-endian, like the host.
class config_space {
public:
    static constexpr uint32_t msix_table_offset = 0x7c000; // in BAR 0
    static constexpr uint32_t msix_vectors = 64;
    static constexpr uint32_t msix_table_size = msix_vectors * 16;

    // Interrupts are appended to `outbox`.
    config_space(const adapter& card, std::vector<msi_message>& outbox);

    uint32_t read(uint32_t offset, uint32_t size) const;
    void write(uint32_t offset, uint32_t value, uint32_t size);

    // Which BAR, as the host has placed them, holds an address.
    std::optional<bar_offset> decode(uint64_t address) const;

    // By aligned 32-bit words, from the table's start.
    uint32_t read_msix(uint32_t offset) const { return msix_[offset / 16][offset / 4 % 4]; }
    void write_msix(uint32_t offset, uint32_t value);

    // A masked vector fires once it is unmasked.
    void interrupt(unsigned vector);

private:
    static constexpr uint32_t size_in_bytes = 256;

    void define(uint32_t offset, uint32_t size, uint32_t value, uint32_t writable = 0);
    void send_pending();

    std::array<uint8_t, size_in_bytes> bytes_{}, writable_{};
    std::array<std::array<uint32_t, 4>, msix_vectors> msix_{};
    std::bitset<msix_vectors> pending_;
    std::vector<msi_message>& outbox_;
};

} // namespace mlx4sim
