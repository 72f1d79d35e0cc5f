// SPDX-License-Identifier: BSD-3-Clause
// The commands for completion queues and their channels.
#include "sim/card/commands.h"
#include "sim/kernel/channels.h"
#include "sim/kernel/command.h"
#include "sim/kernel/limits.h"
#include "sim/kernel/mthca.h"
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

bool lay_out_cq(command& asked, uint32_t entries, cq_context& wanted) {
    if (asked.card().is_mthca()) {
        return !wanted.timestamps && mthca::lay_out_cq(asked, entries, wanted);
    }
    const auto driver = asked.take_driver_part<mlx4_ib_create_cq>();
    wanted.buffer = {driver.buf_addr, entries, asked.set().cqe_size};
    wanted.record = driver.db_addr;
    return true;
}

bool lay_out_resized_cq(command& asked, ring& wanted) {
    if (asked.card().is_mthca()) {
        return mthca::lay_out_resized_cq(asked, wanted);
    }
    wanted.address = asked.take<mlx4_ib_resize_cq>().buf_addr;
    return true;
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
    const uint64_t channel = in.comp_channel >= 0 ? channel_behind(in.comp_channel) : 0;
    adapter& card = asked.card();
    const limits::family& most = limits::of(card);
    if (in.cqe < 1 || in.cqe > most.cqes || in.comp_vector >= most.completion_vectors ||
        (in.flags & ~IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION) != 0) {
        return EINVAL;
    }
    if (in.comp_channel >= 0 && channel == 0) {
        return EBADF;
    }
    if (kernel().cqs.full() || card.counted[counter::cqs] == limits::cqs) {
        return ENOMEM;
    }
    cq_context wanted{};
    wanted.memory = asked.ctx.owner->memory;
    wanted.page = asked.ctx.page;
    wanted.event_queue = in.comp_vector;
    wanted.timestamps = in.flags != 0;
    if (!lay_out_cq(asked, std::bit_ceil(in.cqe + 1), wanted)) {
        return EINVAL;
    }
    const ring& buffer = wanted.buffer;
    if (const int error = pin_queue(asked.ctx, buffer.address, buffer.size(), wanted.record)) {
        return error;
    }
    cq_handle& handle =
        create_numbered(kernel().cqs, asked.ctx, next_numbers(card).cqn, cq_numbers);
    const auto cqn = static_cast<uint32_t>(handle.number);
    handle.channel = channel;
    handle.completions.user_handle = handle.events.user_handle = in.user_handle;
    handle.queue = create_cq(card, cqn, wanted);

    const uint32_t response_length = asked.room_for<ib_uverbs_ex_create_cq_resp>();
    asked.put(std::array{kernel().cqs.slot_of(handle), buffer.entries - 1});
    if (asked.extended) {
        asked.put(std::array{0U, response_length});
    }
    asked.put_driver_part(mlx4_ib_create_cq_resp{cqn, 0}); // ib_mthca answers alike
    return 0;
}

int resize_cq(command& asked) {
    const auto in = asked.take<ib_uverbs_resize_cq>();
    const cq_handle* handle = asked.lookup(kernel().cqs, in.cq_handle);
    if (handle == nullptr || in.cqe < 1 || in.cqe > limits::of(asked.card()).cqes) {
        return EINVAL;
    }
    const ring old = handle->queue->buffer;
    ring buffer{0, std::bit_ceil(in.cqe + 1), old.stride};
    if (!lay_out_resized_cq(asked, buffer)) {
        return EINVAL;
    }
    if (buffer.entries != old.entries) {
        if (const int error = pin_queue(asked.ctx, buffer.address, buffer.size(), 0)) {
            return error;
        }
        if (!resize_cq(*handle->queue, buffer)) {
            unpin_queue(asked.ctx, buffer.address, buffer.size(), 0);
            return EINVAL;
        }
        unpin_queue(asked.ctx, old.address, old.size(), 0);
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
