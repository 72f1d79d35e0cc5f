// SPDX-License-Identifier: BSD-3-Clause
// DMA by process_vm_readv and process_vm_writev, and events by the card's numbers.
#include "sim/kernel/process_bus.h"

#include "sim/fabric/os.h"
#include "sim/kernel/channels.h"
#include "sim/kernel/sysfs.h"

#include <cerrno>
#include <cstring>
#include <sys/uio.h>

namespace mlx4sim {

// The call is made directly, so that sanitizers do not take DMA for the program's own access.
size_t process_bus::transfer(direction way, address_space& memory, void* data,
                             std::span<const extent> parts) {
    if (memory.gone) {
        return 0;
    }
    const auto pid = static_cast<pid_t>(memory.number);
    iovec local{data, 0};
    iovec remote[2] = {};
    for (size_t index = 0; index < parts.size(); ++index) {
        remote[index] = {os::pointer_to(parts[index].address), parts[index].length};
        local.iov_len += parts[index].length;
    }
    const long moved =
        syscall(way == direction::read ? SYS_process_vm_readv : SYS_process_vm_writev, pid, &local,
                1L, remote, parts.size(), 0L);
    if (moved < 0 && errno != EFAULT) {
        if (errno != ESRCH) {
            os::complain(text("cannot reach the memory of process %d: %s; mlx4sim needs "
                              "process_vm_readv between the processes of a run",
                              pid, strerror(errno)));
        }
        memory.gone = true;
    }
    return static_cast<size_t>(std::max(moved, 0L));
}

void process_bus::raise_event(qp& queue, ibv_event_type type) {
    const driver_qp& known = *kernel().qps.find(queue.scope, queue.number);
    for (qp_handle* holder = known.handles; holder != nullptr; holder = holder->next) {
        if (!holder->opened) {
            post_async(*holder->ctx, holder->events, type);
        }
    }
}

void process_bus::raise_event(cq& queue, ibv_event_type type) {
    cq_handle& handle = *kernel().cqs.find(queue.scope, queue.number);
    post_async(*handle.ctx, handle.events, type);
}

void process_bus::raise_event(srq& queue, ibv_event_type type) {
    srq_handle& handle = *kernel().srqs.find(queue.scope, queue.number);
    post_async(*handle.ctx, handle.events, type);
}

void process_bus::raise_event(adapter& card, unsigned port_number, ibv_event_type type) {
    if (port_number != 0) {
        publish_port(card.ports[port_number - 1]);
    }
    for (const context& ctx : kernel().contexts) {
        if (ctx.card == &card) {
            post_async(ctx, port_number, type);
        }
    }
}

void process_bus::raise_completion_event(cq& queue) {
    cq_handle& handle = *kernel().cqs.find(queue.scope, queue.number);
    post_completion(handle.channel, handle.completions);
}

bool process_bus::is_stopped(const address_space& memory) {
    const char state = os::process_state(static_cast<pid_t>(memory.number));
    return state == 'T' || state == 't';
}

text process_bus::user_of(const uar& page) {
    for (const context& ctx : kernel().contexts) {
        if (ctx.page == &page) {
            return text("process %d", ctx.owner->pid);
        }
    }
    return text("a closed context");
}

} // namespace mlx4sim
