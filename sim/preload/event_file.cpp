// SPDX-License-Identifier: BSD-3-Clause
// The descriptors of completion channels and asynchronous events: fcntl.
#include "sim/kernel/channels.h"
#include "sim/preload/hook.h"

#include <cstdarg>
#include <fcntl.h>

namespace mlx4sim {

// As in libc, one word stands for whatever argument the command has.
#define WATCH_FOR_SIGNALS(symbol)                                                                  \
    MLX4SIM_HOOK(int, symbol, (int fd, int command, ...)) {                                        \
        va_list rest;                                                                              \
        va_start(rest, command);                                                                   \
        const uintptr_t argument = va_arg(rest, uintptr_t);                                        \
        va_end(rest);                                                                              \
        if (command == F_SETFL && (argument & O_ASYNC) != 0 && !prepare_channel_for_signals(fd)) { \
            return -1;                                                                             \
        }                                                                                          \
        return MLX4SIM_NEXT(symbol)(fd, command, argument);                                        \
    }

WATCH_FOR_SIGNALS(fcntl)
WATCH_FOR_SIGNALS(fcntl64)

} // namespace mlx4sim
