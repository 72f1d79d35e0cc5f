// SPDX-License-Identifier: BSD-3-Clause
// What faults and stepping need from a front end.
#pragma once

#include "sim/fabric/fabric.h"

#include <optional>

namespace mlx4sim {

// A signal that whoever asked for a fault has to send itself.
struct signal_order {
    pid_t pid;
    int number;
};

// All of these are called with the fabric's lock held. A `text` result is an error, or empty.
class front_end {
public:
    // One round of everything that the adapters do without a doorbell.
    virtual void tick() = 0;

    virtual text change_setting(std::string_view assignment) = 0;

    // Null if there is no such node.
    virtual node* powered_node(unsigned id) = 0;

    // For fail-command. The names are those of the verbs: "reg_mr", "create_cq".
    virtual std::optional<int> command_named(std::string_view name) = 0;
    virtual text command_names() = 0;

    // Sends the signal, or leaves it in `left_to_caller`.
    virtual text send_signal(signal_order order, signal_order& left_to_caller) = 0;

protected:
    ~front_end() = default;
};

} // namespace mlx4sim
