// SPDX-License-Identifier: BSD-3-Clause
// Linux's Soft-RoCE in place of the card: two devices on the ends of a faulty link in the guest.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <map>
#include <string>
#include <string_view>

namespace mlx4sim {

// The probability of each fault, for every packet in either direction.
struct link_faults {
    double loss = 0, duplicate = 0, reorder = 0;

    // Reads the value of --soft-roce. Throws std::runtime_error, with what is wrong.
    static link_faults parse(std::string_view list);
};

// Throws std::runtime_error, with what to install, if the host lacks a program of the scripts.
void check_for_link_tools();

// Shell scripts for the guest's root, on the host's files. The first makes the link and its
// devices. The second prints what link_counts reads.
std::string link_setup_script(const link_faults& faults);
std::string link_report_script();

// What happened to the packets that each device sent, and Soft-RoCE's own counters.
class link_counts {
public:
    // Reads lines of the form "DEVICE COUNTER VALUE".
    explicit link_counts(const std::string& report = {});

    bool empty() const { return devices_.empty(); }
    std::string summary() const;
    void write_json(std::ostream& out) const;

private:
    uint64_t total(const std::string& counter) const;

    std::map<std::string, std::map<std::string, uint64_t>> devices_;
};

} // namespace mlx4sim
