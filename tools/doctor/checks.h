// SPDX-License-Identifier: BSD-3-Clause
// The doctor's checks of one node, in the order in which they run.
#pragma once

#include "tools/doctor/report.h"

#include <optional>

struct ibv_context;

namespace doctor {

class verbs_port;

inline constexpr const char* load_the_module =
    "run 'module load uct-mlx4', or source share/uct-mlx4/env.sh";

// Returns whether the plug-in is in this process's UCX, or would be if a port were active.
bool check_plug_in(report&);
// The same for the UCX of the mpirun on PATH, if that is another.
void check_ucx_of_mpirun(report&);

void describe_platform(report&);

// Returns whether the limit on locked memory leaves room for check_registrable_memory.
bool check_locked_memory(report&);
void check_registrable_memory(report&, ibv_context* adapter);

// Returns the active ports of the mlx4 adapters, named like "mlx4_0:1".
std::vector<std::string> check_adapters(report&, bool may_pin);

// Returns whether the settings let the plug-in use the port.
bool check_port(report&, const std::string& port);

// Returns a warning if the port's error counters blame its cable.
std::optional<finding> check_error_counters(const verbs_port&);

void check_selection(report&, unsigned ranks);
void check_open_mpi(report&);

// The last two need a port that may reach itself, which a limited member may not.
bool allows_loopback(report&, const std::string& port);
// Returns whether messages may take eager rings with the present settings.
bool self_test(report&, const std::string& port);
void check_assumptions(report&, const std::string& port, bool uses_rings);

} // namespace doctor
