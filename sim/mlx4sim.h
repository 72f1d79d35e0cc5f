// SPDX-License-Identifier: BSD-3-Clause
// Controls the software ConnectX-3 from a program that runs under `mlx4sim run`.
#pragma once

#include <stddef.h> // NOLINT(modernize-deprecated-headers): this is a C header
#include <stdint.h> // NOLINT(modernize-deprecated-headers)

// The functions are weak, so a program needs no library to link: `mlx4sim run` supplies them, and
// outside it their addresses are null.
#ifndef MLX4SIM_API
#define MLX4SIM_API __attribute__((weak))
#endif

// Stands for every node, adapter or port in the counter functions.
#define MLX4SIM_ALL (-1)

#ifdef __cplusplus
extern "C" {
#endif

// Does all the work that is due, and returns 0 if there was none. With --stepped, the first call
// also holds the adapter and its clock: until mlx4sim_resume(), nothing happens between calls.
MLX4SIM_API int mlx4sim_step(void);

// Holds the adapter and its clock in a run without --stepped too. Doorbells are then still seen,
// but their WQEs wait for mlx4sim_step().
MLX4SIM_API void mlx4sim_hold(void);

// Lets a held adapter run by itself again.
MLX4SIM_API void mlx4sim_resume(void);

// Moves the adapter's clock, on which retries, time-outs and jitter depend. The timing model
// takes all adapters to have fallen idle meanwhile, even if `nanoseconds` is 0.
MLX4SIM_API void mlx4sim_advance(uint64_t nanoseconds);

// Restarts the random choices (jitter; loss, duplication and reordering) from a seed.
MLX4SIM_API void mlx4sim_seed(uint64_t seed);

// Switches jitter on or off.
MLX4SIM_API void mlx4sim_jitter(int on);

// Puts the devices that this process lists and opens from now on on a node. Open contexts stay
// where they are. A negative number returns to the node that the environment gives.
MLX4SIM_API void mlx4sim_set_node(int node);

// Like `--set`: mlx4sim_set("node1.ud_loss=0.05"). Returns 0, or prints why not and returns -1.
MLX4SIM_API int mlx4sim_set(const char* assignment);

// Like `mlx4sim inject`: mlx4sim_inject("port-down node=1"). Returns as mlx4sim_set() does.
MLX4SIM_API int mlx4sim_inject(const char* action);

// A counter, named as in --stats, of one node or of MLX4SIM_ALL. Returns -1 if there is none such.
MLX4SIM_API int64_t mlx4sim_counter(const char* name, int node);

// The same for one adapter (from 0) of a node, and for one port (from 1) of it or MLX4SIM_ALL.
MLX4SIM_API int64_t mlx4sim_port_counter(const char* name, int node, int adapter, int port);

// Returns the number of violations since the last call, and copies the first one's report to
// `report` unless that is null. Violations taken here no longer make `mlx4sim run` fail.
MLX4SIM_API int mlx4sim_take_violations(char* report, size_t size);

#ifdef __cplusplus
}
#endif
