// SPDX-License-Identifier: BSD-3-Clause
// The stand-in kernel as a front end.
#pragma once

#include "sim/control/front_end.h"

namespace mlx4sim {

class stand_in final : public front_end {
public:
    void tick() override;
    text change_setting(std::string_view assignment) override;
    node* powered_node(unsigned id) override;
    std::optional<int> command_named(std::string_view name) override;
    text command_names() override;
    text send_signal(signal_order order, signal_order& left_to_caller) override;
};

} // namespace mlx4sim
