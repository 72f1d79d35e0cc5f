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
