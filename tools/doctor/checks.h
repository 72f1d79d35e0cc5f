// SPDX-License-Identifier: BSD-3-Clause
// The doctor's checks, in the order in which they run.
#pragma once

#include "md/port_address.h"
#include "tools/doctor/report.h"

namespace doctor {

inline constexpr const char* load_the_module =
    "run 'module load uct-mlx4', or source share/uct-mlx4/env.sh";

// Returns whether the plug-in is in this process's UCX.
bool check_plug_in(report&);

// Returns the active ports of the mlx4 adapters, named like "mlx4_0:1".
std::vector<std::string> check_adapters(report&);

// As the plug-in gives it to peers.
mlx4::port_address address_of_port(const std::string& port);

// Returns whether the settings let the plug-in use the port.
bool check_port(report&, const std::string& port);

void check_selection(report&, unsigned ranks);
void check_open_mpi(report&);
void self_test(report&, const std::string& port);
void check_assumptions(report&, const std::string& port);

} // namespace doctor
