// SPDX-License-Identifier: BSD-3-Clause
// Stand-ins for nanosleep() and for UCX's table of asynchronous handlers.
#include "tests/model/lockstep.h"

#include "abi/ucx.h"
#include "sim/mlx4sim.h"

#include <algorithm>
#include <list>
#include <ratio>

namespace uct_test::lockstep {
namespace {

struct handler {
    int id;
    ucs_async_event_cb_t callback;
    void* arg;
    const ucs_async_context_t* context;
};

std::list<handler> handlers;
int last_timer = 1 << 20; // above every descriptor

void run_handlers_of(const ucs_async_context_t* context) {
    for (const handler& each : handlers) {
        if (each.context == context) {
            each.callback(each.id, UCS_EVENT_SET_EVREAD, each.arg);
        }
    }
}

} // namespace

std::function<void()> before_nap;

void read_device_events() {
    run_handlers_of(nullptr);
}

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming): the linker's names
#pragma GCC visibility push(default) // the linker wraps what UCX itself refers to, too
extern "C" {

int __wrap_nanosleep(const timespec* time, timespec*) {
    if (before_nap) {
        before_nap();
    }
    mlx4sim_advance(time->tv_sec * std::nano::den + time->tv_nsec);
    mlx4sim_step();
    return 0;
}

ucs_status_t __wrap_ucs_async_set_event_handler(ucs_async_mode_t, int fd, ucs_event_set_types_t,
                                                ucs_async_event_cb_t callback, void* arg,
                                                ucs_async_context_t* context) {
    handlers.push_back({fd, callback, arg, context});
    return UCS_OK;
}

ucs_status_t __wrap_ucs_async_add_timer(ucs_async_mode_t, ucs_time_t, ucs_async_event_cb_t callback,
                                        void* arg, ucs_async_context_t* context, int* id) {
    handlers.push_back({* id = ++last_timer, callback, arg, context});
    return UCS_OK;
}

ucs_status_t __wrap_ucs_async_remove_handler(int id, int) {
    std::erase_if(handlers, [&](const handler& each) { return each.id == id; });
    return UCS_OK;
}

void __wrap_ucs_async_poll(ucs_async_context_t* context) {
    run_handlers_of(context);
}
}
#pragma GCC visibility pop
// NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming)

} // namespace uct_test::lockstep
