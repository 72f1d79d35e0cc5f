// SPDX-License-Identifier: BSD-3-Clause
// The front end for a real driver: the adapters as PCI functions in one machine.
#pragma once

#include "sim/control/front_end.h"
#include "sim/pci/function.h"

#include <list>

namespace mlx4sim {

class pci_bus final : public bus, public front_end {
public:
    // Plugs in the adapters of the first `nodes` nodes. Throws if their settings cannot be met.
    pci_bus(unsigned nodes, std::span<uint8_t> ram);

    std::list<pci_function>& functions() { return functions_; }

    // The interrupts that were raised since the last call.
    std::vector<msi_message> take_interrupts() { return std::exchange(interrupts_, {}); }

    size_t transfer(direction way, address_space& memory, void* data,
                    std::span<const extent> parts) override;
    void raise_event(qp& queue, ibv_event_type type) override;
    void raise_event(cq& queue, ibv_event_type type) override;
    void raise_event(srq& queue, ibv_event_type type) override;
    void raise_event(adapter& card, unsigned port_number, ibv_event_type type) override;
    void raise_completion_event(cq& queue) override;
    bool is_stopped(const address_space& memory) override;
    text user_of(const uar& page) override;

    void tick() override;
    text change_setting(std::string_view assignment) override;
    node* powered_node(unsigned id) override;
    std::optional<int> command_named(std::string_view name) override;
    text command_names() override;
    text send_signal(signal_order order, signal_order& left_to_caller) override;

private:
    pci_function& function_of(uint64_t adapter_id);

    unsigned nodes_;
    std::vector<msi_message> interrupts_;
    std::list<pci_function> functions_;
    std::set<pid_t> stopped_; // by `inject stop`; the card cannot tell whose memory it reads
};

} // namespace mlx4sim
