// SPDX-License-Identifier: BSD-3-Clause
// UCT_MLX4_DISABLE, which leaves a job to stock UCX's transports. It is no UCX setting, because it
// is read before anything of ours is loaded into UCX.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#define OFF_SWITCH "UCT_MLX4_DISABLE"

enum off_switch { transports_enabled, transports_disabled, off_switch_unreadable };

enum off_switch read_off_switch(void);

// The value as it was given, or null.
const char* off_switch_value(void);

// Makes Open MPI's mpirun, which must be this process, pass the switch on to all its ranks.
void forward_off_switch(void);

#ifdef __cplusplus
}
#endif
