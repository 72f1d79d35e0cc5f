// SPDX-License-Identifier: BSD-3-Clause
// UCX_MLX4_ENGINE, which says which binary to load, and so is read before UCX's parser can.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#define ENGINE_VARIABLE "UCX_MLX4_ENGINE"

enum engine_choice { native_engine, verbs_engine, engine_unreadable };

enum engine_choice chosen_engine(void);

#ifdef __cplusplus
}
#endif
