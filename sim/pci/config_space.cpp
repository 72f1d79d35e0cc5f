// SPDX-License-Identifier: BSD-3-Clause
// The registers of a PCI Express endpoint with two BARs and MSI-X.
#include "sim/pci/config_space.h"

#include <cstring>
#include <linux/pci_regs.h>

namespace mlx4sim {
namespace {

constexpr uint32_t mellanox = 0x15b3;
constexpr uint32_t network_controller = 0x028000;
constexpr uint32_t express_capability = 0x60;
constexpr uint32_t msix_capability = 0x9c;
constexpr uint32_t msix_pending_offset = 0x7d000;

enum msix_word : uint8_t { address_low, address_high, message_data, vector_control };

// The speed is the PCIe generation.
uint32_t link_of(uint32_t speed, uint32_t width) {
    return speed | width << PCI_EXP_LNKSTA_NLW_SHIFT;
}

} // namespace

config_space::config_space(const adapter& card, std::vector<msi_message>& outbox)
    : outbox_(outbox) {
    const settings& set = card.host->set;
    define(PCI_VENDOR_ID, 2, mellanox);
    define(PCI_DEVICE_ID, 2, set.traits().pci_device);
    define(PCI_COMMAND, 2, 0, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE);
    define(PCI_STATUS, 2, PCI_STATUS_CAP_LIST);
    define(PCI_CLASS_REVISION, 4, network_controller << 8U);
    define(PCI_BASE_ADDRESS_0, 4, 0, ~(register_bar_size - 1));
    define(PCI_BASE_ADDRESS_2, 4, PCI_BASE_ADDRESS_MEM_PREFETCH, ~(uar_bar_size - 1));
    define(PCI_SUBSYSTEM_VENDOR_ID, 2, mellanox);
    define(PCI_SUBSYSTEM_ID, 2, 0x50);
    define(PCI_CAPABILITY_LIST, 1, express_capability);
    define(PCI_INTERRUPT_LINE, 1, 0, 0xff);
    define(PCI_INTERRUPT_PIN, 1, 1);

    define(express_capability, 2, PCI_CAP_ID_EXP | msix_capability << 8U);
    define(express_capability + PCI_EXP_FLAGS, 2, 2); // an endpoint, of version 2
    define(express_capability + PCI_EXP_DEVCTL, 2, 0, 0x7fff);
    define(express_capability + PCI_EXP_LNKCAP, 4, link_of(3, 8));
    define(express_capability + PCI_EXP_LNKCAP2, 4,
           PCI_EXP_LNKCAP2_SLS_2_5GB | PCI_EXP_LNKCAP2_SLS_5_0GB | PCI_EXP_LNKCAP2_SLS_8_0GB);
    define(express_capability + PCI_EXP_LNKSTA, 2,
           link_of(set.pcie_gen.at_or_last(card.index), set.pcie_width.at_or_last(card.index)));

    define(msix_capability, 2, PCI_CAP_ID_MSIX);
    define(msix_capability + PCI_MSIX_FLAGS, 2, msix_vectors - 1,
           PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL);
    define(msix_capability + PCI_MSIX_TABLE, 4, msix_table_offset);
    define(msix_capability + PCI_MSIX_PBA, 4, msix_pending_offset);
    for (auto& entry : msix_) {
        entry[vector_control] = PCI_MSIX_ENTRY_CTRL_MASKBIT;
    }
}

void config_space::define(uint32_t offset, uint32_t size, uint32_t value, uint32_t writable) {
    memcpy(&bytes_[offset], &value, size);
    memcpy(&writable_[offset], &writable, size);
}

uint32_t config_space::read(uint32_t offset, uint32_t size) const {
    uint32_t value = 0;
    if (size <= sizeof value && offset <= size_in_bytes - size) {
        memcpy(&value, &bytes_[offset], size);
    }
    return value;
}

void config_space::write(uint32_t offset, uint32_t value, uint32_t size) {
    for (uint32_t at = offset; at < std::min(offset + size, size_in_bytes); ++at, value >>= 8U) {
        bytes_[at] = static_cast<uint8_t>((bytes_[at] & ~writable_[at]) | (value & writable_[at]));
    }
    send_pending();
}

std::optional<bar_offset> config_space::decode(uint64_t address) const {
    for (const auto& [bar, size] : {std::pair(0U, register_bar_size), {2U, uar_bar_size}}) {
        const uint64_t base = read(PCI_BASE_ADDRESS_0 + 4 * bar, 4) & ~(size - 1);
        if (address - base < size) {
            return bar_offset{bar, static_cast<uint32_t>(address - base)};
        }
    }
    return std::nullopt;
}

void config_space::write_msix(uint32_t offset, uint32_t value) {
    msix_[offset / 16][offset / 4 % 4] = value;
    send_pending();
}

void config_space::interrupt(unsigned vector) {
    pending_[vector % msix_vectors] = true;
    send_pending();
}

void config_space::send_pending() {
    const uint32_t flags = read(msix_capability + PCI_MSIX_FLAGS, 2);
    if ((flags & PCI_MSIX_FLAGS_ENABLE) == 0 || (flags & PCI_MSIX_FLAGS_MASKALL) != 0) {
        return;
    }
    for (unsigned vector = 0; pending_.any() && vector < msix_vectors; ++vector) {
        const auto& entry = msix_[vector];
        if (pending_[vector] && (entry[vector_control] & PCI_MSIX_ENTRY_CTRL_MASKBIT) == 0) {
            pending_[vector] = false;
            outbox_.push_back(
                {uint64_t{entry[address_high]} << 32U | entry[address_low], entry[message_data]});
        }
    }
}

} // namespace mlx4sim
