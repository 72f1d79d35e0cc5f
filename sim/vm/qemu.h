// SPDX-License-Identifier: BSD-3-Clause
// The QEMU process, and the sockets that connect it to us.
#pragma once

#include "sim/vm/descriptor.h"

#include <span>
#include <vector>

namespace mlx4sim {

// The guest's RAM, which QEMU maps too. It all lies below the PCI hole, at its own offset.
class guest_ram {
public:
    static constexpr size_t size = size_t{2} << 30U;

    guest_ram();
    ~guest_ram();
    guest_ram(const guest_ram&) = delete;
    guest_ram& operator=(const guest_ram&) = delete;

    std::span<uint8_t> bytes() const { return {start_, size}; }
    int fd() const { return file_.get(); }

private:
    descriptor file_;
    uint8_t* start_;
};

// Throws std::runtime_error, with what to install, if this machine cannot run a guest.
std::string find_qemu();

// A machine with emulated CPUs, no network and no disk. It ends with this object, or with us.
class qemu {
public:
    qemu(const std::string& program, const std::string& kernel, const std::string& initramfs,
         const guest_ram& ram, size_t adapters, unsigned cpus);
    ~qemu();
    qemu(const qemu&) = delete;
    qemu& operator=(const qemu&) = delete;

    descriptor console; // the kernel's log, and QEMU's own complaints
    descriptor qtest;   // takes the writes that are interrupts
    descriptor agent, control;
    std::vector<descriptor> proxies; // one for each adapter

private:
    pid_t pid_;
};

} // namespace mlx4sim
