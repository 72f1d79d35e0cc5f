// SPDX-License-Identifier: BSD-3-Clause
// One adapter as a PCI function: what its BARs do when the host reads and writes them.
#pragma once

#include "sim/pci/firmware.h"

namespace mlx4sim {

class pci_function {
public:
    // Interrupts are appended to `outbox`.
    pci_function(adapter& card, std::span<uint8_t> ram, std::vector<msi_message>& outbox)
        : config_(card, outbox), firmware_(card, ram, config_) {}
    pci_function(const pci_function&) = delete;
    pci_function& operator=(const pci_function&) = delete;

    config_space& config() { return config_; }
    const adapter& card() const { return firmware_.card; }
    const host_memory& memory() const { return firmware_.memory; }
    event_queues& events() { return firmware_.events; }

    // These take the fabric's lock. A value holds the bytes of the access in the host's order.
    uint64_t read(uint64_t address);
    void write(uint64_t address, uint64_t value, uint32_t size);
    void reset();

private:
    static constexpr uint32_t command_register_size = 28;

    uint32_t read_register(uint32_t offset) const;
    void write_register(uint32_t offset, uint32_t value);
    void write_uar(uint32_t offset, std::span<const uint8_t> data);
    void run_command();

    config_space config_;
    firmware firmware_;
    std::array<uint8_t, command_register_size> command_{};
};

} // namespace mlx4sim
