// SPDX-License-Identifier: BSD-3-Clause
// UCX's installed headers, made safe for C++. Logging is UCX's own: ucs_error(), ucs_debug(), ...
#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>

// Some of these declare no linkage of their own.
extern "C" {
#include <ucs/async/async_fwd.h>
#include <ucs/config/parser.h>
#include <ucs/datastruct/list.h>
#include <ucs/debug/log_def.h>
#include <ucs/sys/string.h>
#include <ucs/type/class.h>
#include <ucs/type/spinlock.h>
#include <uct/api/uct.h>
}

// Tested inside abi/ only.
#define MLX4_UCX_MINOR UCT_VERNO_MINOR

static_assert(UCT_VERNO_MAJOR == 1 && MLX4_UCX_MINOR >= 13 && MLX4_UCX_MINOR <= 23,
              "abi/ does not know this UCX version's private structures");

// Binds a declaration to a symbol that UCX exports, but declares in no installed header.
#define MLX4_UCX_SYMBOL(name) __asm__(#name) __attribute__((visibility("default")))

namespace mlx4::abi {

// A member of one of UCX's structures of parameters, or zero if the caller has not set its bit.
// Such a member may lie past the end of the caller's structure, and is never read.
template <class Params, class T>
T if_given(const Params& params, uint64_t field, T Params::*member) noexcept {
    return (params.field_mask & field) ? params.*member : T{};
}

} // namespace mlx4::abi
