// SPDX-License-Identifier: BSD-3-Clause
// The commands for completion queues and their channels.
#include "sim/card/commands.h"
#include "sim/kernel/channels.h"
#include "sim/kernel/command.h"
#include "sim/kernel/limits.h"
#include "sim/kernel/resources.h"

#include <bit>
#include <rdma/mlx4-abi.h>

namespace mlx4sim {
namespace {

constexpr number_range cq_numbers{0x80, 0x80 + limits::cqs};

ib_uverbs_ex_create_cq take_cq_creation(command& asked) {
    if (asked.extended) {
        return asked.take<ib_uverbs_ex_create_cq>();
    }
    const auto in = asked.take<ib_uverbs_create_cq>();
    return {in.user_handle, in.cqe, in.comp_vector, in.comp_channel, 0, 0, 0};
}

} // namespace

int create_comp_channel(command& asked) {
    uint64_t channel = 0;
    const int fd = open_channel(channel);
    if (fd < 0) {
        return errno;
    }
    asked.put(ib_uverbs_create_comp_channel_resp{static_cast<uint32_t>(fd)});
    return 0;
}

int create_cq(command& asked) {
    const ib_uverbs_ex_create_cq in = take_cq_creation(asked);
    const auto driver = asked.take_driver_part<mlx4_ib_create_cq>();
    const uint64_t channel = in.comp_channel >= 0 ? channel_behind(in.comp_channel) : 0;
    adapter& card = asked.card();
    if (in.cqe < 1 || in.cqe > limits::cqes || in.comp_vector >= limits::completion_vectors ||
        (in.flags & ~IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION) != 0) {
        return EINVAL;
    }
    if (in.comp_channel >= 0 && channel == 0) {
        return EBADF;
    }
    if (kernel().cqs.full() || card.counted[counter::cqs] == limits::cqs) {
        return ENOMEM;
    }
    const ring buffer{driver.buf_addr, std::bit_ceil(in.cqe + 1), asked.set().cqe_size};
    if (const int error = pin_queue(asked.ctx, buffer.address, buffer.size(), driver.db_addr)) {
        return error;
    }
    cq_handle& handle =
        create_numbered(kernel().cqs, asked.ctx, next_numbers(card).cqn, cq_numbers);
    const auto cqn = static_cast<uint32_t>(handle.number);
    handle.channel = channel;
    handle.completions.user_handle = handle.events.user_handle = in.user_handle;
    handle.queue = create_cq(card, cqn,
                             {.memory = asked.ctx.owner->memory,
                              .page = asked.ctx.page,
                              .buffer = buffer,
                              .record = driver.db_addr,
                              .event_queue = in.comp_vector,
                              .timestamps = in.flags != 0});

    const uint32_t response_length = asked.room_for<ib_uverbs_ex_create_cq_resp>();
    asked.put(std::array{kernel().cqs.slot_of(handle), buffer.entries - 1});
    if (asked.extended) {
        asked.put(std::array{0U, response_length});
    }
    asked.put_driver_part(mlx4_ib_create_cq_resp{cqn, 0});
    return 0;
}

int resize_cq(command& asked) {
    const auto in = asked.take<ib_uverbs_resize_cq>();
    const cq_handle* handle = asked.lookup(kernel().cqs, in.cq_handle);
    if (handle == nullptr || in.cqe < 1 || in.cqe > limits::cqes) {
        return EINVAL;
    }
    const ring old = handle->queue->buffer;
    const ring buffer{asked.take<mlx4_ib_resize_cq>().buf_addr, std::bit_ceil(in.cqe + 1),
                      old.stride};
    if (buffer.entries != old.entries) {
        if (const int error = pin(asked.ctx, buffer.address, buffer.size(), true)) {
            return error;
        }
        if (!resize_cq(*handle->queue, buffer)) {
            unpin(asked.ctx, buffer.address, buffer.size());
            return EINVAL;
        }
        unpin(asked.ctx, old.address, old.size());
    }
    ib_uverbs_resize_cq_resp out{};
    out.cqe = buffer.entries - 1;
    asked.put(out);
    return 0;
}

void release(cq_handle& handle) {
    cq& queue = *handle.queue;
    uint32_t& next = next_numbers(handle.card()).cqn;
    unpin_queue(*handle.ctx, queue.buffer.address, queue.buffer.size(), queue.record);
    next = std::min(next, static_cast<uint32_t>(handle.number));
    destroy(queue);
    erase_owned(kernel().cqs, handle);
}

int destroy_cq(command& asked) {
    cq_handle* handle = asked.lookup(kernel().cqs, asked.take<ib_uverbs_destroy_cq>().cq_handle);
    if (handle == nullptr || handle->users != 0) {
        return handle == nullptr ? EINVAL : EBUSY;
    }
    asked.put(
        ib_uverbs_destroy_cq_resp{withdraw_completion_events(handle->channel, handle->completions),
                                  withdraw_async_events(asked.ctx, handle->events)});
    release(*handle);
    return 0;
}

} // namespace mlx4sim
