// SPDX-License-Identifier: BSD-3-Clause
// Serves a running guest: its adapters, its console, and its command's input and output.
#pragma once

#include "sim/pci/pci_bus.h"
#include "sim/vm/guest_link.h"
#include "sim/vm/kernel_log.h"
#include "sim/vm/qemu.h"

namespace mlx4sim {

inline constexpr int guest_failure_status = 71; // EX_OSERR

// Holds back the signals that would end this process, and returns a descriptor that reports them.
descriptor catch_ending_signals();

class machine {
public:
    machine(qemu& guest, pci_bus& adapters, int signals, uint64_t hang_timeout)
        : guest_(guest), adapters_(adapters), signals_(signals), hang_timeout_(hang_timeout) {}

    // Returns the command's exit status as a shell would, or guest_failure_status.
    int run();

    // What the job's report script printed. Empty if the guest ended before its command did.
    const std::string& report() const { return report_; }

private:
    uint64_t tick();
    void wait_and_serve(uint64_t pause);
    void send_interrupts();
    void take_frame();
    void take_request();
    void take_signal();
    void fail(const char* how);

    qemu& guest_;
    pci_bus& adapters_;
    int signals_;
    uint64_t hang_timeout_;

    kernel_log log_;
    std::optional<int> status_;
    uint64_t silence_ = 0; // since the agent was last heard
    bool wants_input_ = false;
    size_t interrupts_in_flight_ = 0;
    std::string unsent_replies_, report_;
};

} // namespace mlx4sim
