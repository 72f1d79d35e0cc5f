// SPDX-License-Identifier: BSD-3-Clause
// Numbers, pinned pages and the release of every kind of object.
#pragma once

#include "sim/kernel/objects.h"

namespace mlx4sim {

struct number_range {
    uint32_t first, end;
};

// Creates an object with the first free number from `cursor` on, for which there must be room.
template <class T, uint32_t n>
T& create_numbered(table<T, n>& objects, context& ctx, uint32_t& cursor, number_range range) {
    do {
        cursor = cursor < range.first || cursor >= range.end ? range.first + 1 : cursor + 1;
    } while (objects.find(ctx.card->id, cursor - 1) != nullptr);
    T& object = *objects.insert(ctx.card->id, cursor - 1);
    object.ctx = &ctx;
    ++ctx.objects;
    return object;
}

template <class T, uint32_t n>
T& create_owned(table<T, n>& objects, context& ctx) {
    T& object = *objects.insert();
    object.ctx = &ctx;
    ++ctx.objects;
    return object;
}

template <class T, uint32_t n>
void erase_owned(table<T, n>& objects, T& object) {
    --object.ctx->objects;
    objects.erase(object);
}

// These count whole pages against `memlock` and `mtt_bytes`, and return 0 or an errno value.
int pin(context& ctx, uint64_t address, uint64_t length, bool writable);
void unpin(context& ctx, uint64_t address, uint64_t length);

// For a queue's buffer, together with its doorbell record unless that is 0. On InfiniHost they do
// nothing: its buffers are regions already, and its driver does not count the records.
int pin_queue(context& ctx, uint64_t address, uint64_t length, uint64_t record);
void unpin_queue(context& ctx, uint64_t address, uint64_t length, uint64_t record);

// Destroy an object that nothing else uses.
void release(pd& domain);
void release(key_handle& handle);
void release(cq_handle& handle);
void release(srq_handle& handle);
void release(xrcd_handle& handle);
void release(qp_handle& handle);
void release(steering_handle& handle);

} // namespace mlx4sim
