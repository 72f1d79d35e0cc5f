// SPDX-License-Identifier: BSD-3-Clause
// The commands for completion queues and their channels.
#include "sim/card/completion.h"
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
    if (shared().cqs.full() || card.counted[counter::cqs] == limits::cqs) {
        return ENOMEM;
    }
    const ring buffer{driver.buf_addr, std::bit_ceil(in.cqe + 1), asked.set().cqe_size};
    if (const int error = pin_queue(asked.ctx, buffer.address, buffer.size(), driver.db_addr)) {
        return error;
    }
    cq& queue = create_numbered(shared().cqs, asked.ctx, card.next_cqn, cq_numbers);
    queue.buffer = buffer;
    queue.record = driver.db_addr;
    queue.channel = channel;
    queue.timestamps = in.flags != 0;
    queue.completions.user_handle = queue.events.user_handle = in.user_handle;
    initialise_cq_ring(queue);
    count(card, counter::cqs);

    const uint32_t response_length = asked.room_for<ib_uverbs_ex_create_cq_resp>();
    asked.put(std::array{shared().cqs.slot_of(queue), buffer.entries - 1});
    if (asked.extended) {
        asked.put(std::array{0U, response_length});
    }
    asked.put_driver_part(mlx4_ib_create_cq_resp{static_cast<uint32_t>(queue.number), 0});
    return 0;
}

int resize_cq(command& asked) {
    const auto in = asked.take<ib_uverbs_resize_cq>();
    cq* queue = asked.lookup(shared().cqs, in.cq_handle);
    if (queue == nullptr || in.cqe < 1 || in.cqe > limits::cqes || queue->overrun) {
        return EINVAL;
    }
    const ring old = queue->buffer;
    const ring buffer{asked.take<mlx4_ib_resize_cq>().buf_addr, std::bit_ceil(in.cqe + 1),
                      old.stride};
    if (buffer.entries != old.entries) {
        if (unread_cqes(*queue) >= buffer.entries) {
            return EINVAL;
        }
        if (const int error = pin(asked.ctx, buffer.address, buffer.size(), true)) {
            return error;
        }
        switch_cq_ring(*queue, buffer);
        unpin(asked.ctx, old.address, old.size());
    }
    ib_uverbs_resize_cq_resp out{};
    out.cqe = buffer.entries - 1;
    asked.put(out);
    return 0;
}

void release(cq& queue) {
    adapter& card = queue.card();
    unpin_queue(*queue.ctx, queue.buffer.address, queue.buffer.size(), queue.record);
    card.next_cqn = std::min(card.next_cqn, static_cast<uint32_t>(queue.number));
    count(card, counter::cqs, -1);
    erase_owned(shared().cqs, queue);
}

int destroy_cq(command& asked) {
    cq* queue = asked.lookup(shared().cqs, asked.take<ib_uverbs_destroy_cq>().cq_handle);
    if (queue == nullptr || queue->users != 0) {
        return queue == nullptr ? EINVAL : EBUSY;
    }
    asked.put(
        ib_uverbs_destroy_cq_resp{withdraw_completion_events(queue->channel, queue->completions),
                                  withdraw_async_events(asked.ctx, queue->events)});
    release(*queue);
    return 0;
}

} // namespace mlx4sim
