// SPDX-License-Identifier: BSD-3-Clause
// The commands for shared receive queues and XRC domains.
#include "sim/card/commands.h"
#include "sim/fabric/os.h"
#include "sim/kernel/channels.h"
#include "sim/kernel/command.h"
#include "sim/kernel/limits.h"
#include "sim/kernel/mthca.h"
#include "sim/kernel/resources.h"

#include <bit>
#include <rdma/mlx4-abi.h>

namespace mlx4sim {
namespace {

constexpr number_range srq_numbers{0x40, 0x40 + limits::connectx.srqs};

struct srq_request {
    uint64_t user_handle;
    uint32_t pd_handle, max_wr, max_sge;
    xrcd_handle* xrc;
    cq_handle* completions;
};

bool lay_out_srq(command& asked, const srq_request& in, srq_context& wanted) {
    if (asked.card().is_mthca()) {
        return mthca::lay_out_srq(asked, in.max_wr, in.max_sge, wanted);
    }
    const auto driver = asked.take<mlx4_ib_create_srq>();
    wanted.buffer = {driver.buf_addr, std::bit_ceil(in.max_wr + 1),
                     std::max(32U, std::bit_ceil(16 * (in.max_sge + 1)))};
    wanted.record = driver.db_addr;
    return true;
}

int create(command& asked, const srq_request& in) {
    const limits::family& most = limits::of(asked.card());
    srq_context wanted{};
    pd* domain = asked.lookup(kernel().pds, in.pd_handle);
    if (domain == nullptr || in.max_wr > limits::srq_wrs || in.max_sge > most.srq_sges ||
        !lay_out_srq(asked, in, wanted)) {
        return EINVAL;
    }
    if (kernel().srqs.full() || asked.card().counted[counter::srqs] == most.srqs) {
        return ENOMEM;
    }
    const ring& buffer = wanted.buffer;
    if (const int error = pin_queue(asked.ctx, buffer.address, buffer.size(), wanted.record)) {
        return error;
    }
    srq_handle& handle =
        create_numbered(kernel().srqs, asked.ctx, next_numbers(asked.card()).srqn, srq_numbers);
    const auto srqn = static_cast<uint32_t>(handle.number);
    wanted.memory = asked.ctx.owner->memory;
    wanted.pdn = static_cast<uint32_t>(domain->number);
    handle.max_sge = in.max_sge;
    handle.events.user_handle = in.user_handle;
    handle.domain = domain;
    ++domain->users;
    if (in.xrc != nullptr) {
        wanted.xrcdn = xrcdn_of(*in.xrc);
        wanted.xrc_cq = in.completions->queue;
        handle.xrc = in.xrc;
        handle.xrc_cq = in.completions;
        ++in.xrc->users;
        ++in.completions->users;
    }
    handle.queue = create_srq(asked.card(), srqn, wanted);

    ib_uverbs_create_srq_resp out{};
    out.srq_handle = kernel().srqs.slot_of(handle);
    out.max_wr = buffer.entries - 1;
    out.max_sge = in.max_sge;
    out.srqn = in.xrc != nullptr ? srqn : 0;
    asked.put(out);
    asked.put(mlx4_ib_create_srq_resp{srqn, 0}); // ib_mthca answers alike
    return 0;
}

xrcd* domain_of_inode(const adapter& card, const struct stat& file) {
    for (xrcd& domain : kernel().xrcds) {
        if (domain.card == &card && domain.device == file.st_dev && domain.inode == file.st_ino) {
            return &domain;
        }
    }
    return nullptr;
}

// The kernel holds the inode, so that its number cannot pass to another file. A descriptor of the
// opener's does the same here.
int hold_inode(int fd) {
    return fd < 0 ? -1 : os::open(text("/proc/self/fd/%d", fd).c_str(), O_PATH);
}

} // namespace

int create_srq(command& asked) {
    const auto in = asked.take<ib_uverbs_create_srq>();
    return create(asked, {in.user_handle, in.pd_handle, in.max_wr, in.max_sge, nullptr, nullptr});
}

int create_xsrq(command& asked) {
    const auto in = asked.take<ib_uverbs_create_xsrq>();
    srq_request wanted{in.user_handle, in.pd_handle, in.max_wr, in.max_sge, nullptr, nullptr};
    if (in.srq_type == IBV_SRQT_XRC) {
        wanted.xrc = asked.lookup(kernel().xrcd_handles, in.xrcd_handle);
        wanted.completions = asked.lookup(kernel().cqs, in.cq_handle);
        if (wanted.xrc == nullptr || wanted.completions == nullptr) {
            return EINVAL;
        }
    } else if (in.srq_type != IBV_SRQT_BASIC) {
        return EOPNOTSUPP;
    }
    return create(asked, wanted);
}

int modify_srq(command& asked) {
    const auto in = asked.take<ib_uverbs_modify_srq>();
    const srq_handle* handle = asked.lookup(kernel().srqs, in.srq_handle);
    if (handle == nullptr || (in.attr_mask & IBV_SRQ_MAX_WR) != 0) {
        return EINVAL;
    }
    if ((in.attr_mask & IBV_SRQ_LIMIT) != 0) {
        if (in.srq_limit >= handle->queue->buffer.entries) {
            return EINVAL;
        }
        arm_srq(*handle->queue, in.srq_limit);
    }
    return 0;
}

int query_srq(command& asked) {
    const srq_handle* handle =
        asked.lookup(kernel().srqs, asked.take<ib_uverbs_query_srq>().srq_handle);
    if (handle == nullptr) {
        return EINVAL;
    }
    const srq& queue = *handle->queue;
    asked.put(ib_uverbs_query_srq_resp{queue.buffer.entries - 1, handle->max_sge, queue.limit, 0});
    return 0;
}

void release(srq_handle& handle) {
    srq& queue = *handle.queue;
    unpin_queue(*handle.ctx, queue.buffer.address, queue.buffer.size(), queue.record);
    --handle.domain->users;
    if (handle.xrc != nullptr) {
        --handle.xrc->users;
        --handle.xrc_cq->users;
    }
    // As in the driver, the next SRQ gets this one's number.
    uint32_t& next = next_numbers(handle.card()).srqn;
    next = std::min(next, static_cast<uint32_t>(handle.number));
    destroy(queue);
    erase_owned(kernel().srqs, handle);
}

int destroy_srq(command& asked) {
    srq_handle* handle =
        asked.lookup(kernel().srqs, asked.take<ib_uverbs_destroy_srq>().srq_handle);
    if (handle == nullptr || handle->users != 0) {
        return handle == nullptr ? EINVAL : EBUSY;
    }
    asked.put(ib_uverbs_destroy_srq_resp{withdraw_async_events(asked.ctx, handle->events)});
    release(*handle);
    return 0;
}

int open_xrcd(command& asked) {
    const auto in = asked.take<ib_uverbs_open_xrcd>();
    const auto fd = static_cast<int>(in.fd);
    adapter& card = asked.card();
    if (!asked.set().has_xrc()) {
        return EOPNOTSUPP;
    }
    struct stat file {};
    xrcd* domain = nullptr;
    if (fd != -1) {
        if (os::fstat(fd, &file) != 0) {
            return EBADF;
        }
        domain = domain_of_inode(card, file);
        if (domain == nullptr ? (in.oflags & O_CREAT) == 0 : (in.oflags & O_EXCL) != 0) {
            return domain == nullptr ? EAGAIN : EINVAL;
        }
    }
    const bool at_limit =
        static_cast<uint64_t>(card.counted[counter::xrcds]) >= asked.set().max_xrcds;
    if (kernel().xrcd_handles.full() ||
        (domain == nullptr && (at_limit || kernel().xrcds.full()))) {
        return ENOMEM;
    }
    if (domain == nullptr) {
        domain = kernel().xrcds.insert();
        domain->card = &card;
        domain->device = file.st_dev;
        domain->inode = file.st_ino;
        count(card, counter::xrcds);
    }
    xrcd_handle& handle = create_owned(kernel().xrcd_handles, asked.ctx);
    handle.domain = domain;
    handle.inode_fd = hold_inode(fd);
    ++domain->handles;
    asked.put(kernel().xrcd_handles.slot_of(handle));
    return 0;
}

void release(xrcd_handle& handle) {
    if (handle.inode_fd >= 0 && !handle.ctx->owner->memory->gone) {
        os::close(handle.inode_fd);
    }
    if (--handle.domain->handles == 0) {
        count(handle.card(), counter::xrcds, -1);
        kernel().xrcds.erase(*handle.domain);
    }
    erase_owned(kernel().xrcd_handles, handle);
}

int close_xrcd(command& asked) {
    xrcd_handle* handle =
        asked.lookup(kernel().xrcd_handles, asked.take<ib_uverbs_close_xrcd>().xrcd_handle);
    if (handle == nullptr || handle->users != 0) {
        return handle == nullptr ? EINVAL : EBUSY;
    }
    release(*handle);
    return 0;
}

} // namespace mlx4sim
