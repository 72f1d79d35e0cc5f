// SPDX-License-Identifier: BSD-3-Clause
// Keeps track of the processes that hold contexts, and cleans up after them.
#include "sim/fabric/os.h"
#include "sim/kernel/channels.h"
#include "sim/kernel/resources.h"
#include "sim/kernel/uverbs.h"

#include <sys/prctl.h>

namespace mlx4sim {
namespace {

// A process holds a record lock on one byte of this file. Linux drops such a lock on exit and on
// exec, and does not pass it to a child: just the lifetime of a context.
int roll_call_file() {
    static int fd = -1;
    if (fd < 0) {
        fd = os::open(text("%s/alive", shared().directory.c_str()).c_str(), O_RDWR | O_CREAT);
    }
    return fd;
}

struct flock byte_of(pid_t pid) {
    struct flock byte {};
    byte.l_type = F_WRLCK;
    byte.l_start = pid;
    byte.l_len = 1;
    return byte;
}

// An open-file-description query sees the caller's own lock too.
bool is_alive(const process& member) {
    struct flock byte = byte_of(member.pid);
    return !member.memory->gone &&
           (fcntl(roll_call_file(), F_OFD_GETLK, &byte) != 0 || byte.l_type != F_UNLCK);
}

void reclaim(process& member) {
    member.memory->gone = true;
    for (context& ctx : kernel().contexts) {
        if (ctx.owner == &member) {
            close_context(ctx);
        }
    }
}

process* this_process() {
    auto& members = kernel().processes;
    const pid_t self = getpid();
    if (process* known = members.find(0, self)) {
        if (is_alive(*known)) {
            return known;
        }
        reclaim(*known); // what this process was before an exec
    }
    struct flock byte = byte_of(self);
    if (members.full() || fcntl(roll_call_file(), F_SETLK, &byte) != 0) {
        return nullptr;
    }
    // Under Yama this lets the other processes of the run, and no others, reach our memory.
    prctl(PR_SET_PTRACER, shared().supervisor, 0, 0, 0);
    process* member = members.insert(0, self);
    member->pid = self;
    member->memory = shared().address_spaces.insert(0, self);
    return member;
}

template <class T, uint32_t n>
void release_all(table<T, n>& objects, context& ctx, auto&& chosen) {
    if (ctx.objects == 0) {
        return;
    }
    for (T& object : objects) {
        if (object.ctx == &ctx && chosen(object)) {
            release(object);
        }
    }
}

} // namespace

context* open_context(adapter& card) {
    if (kernel().contexts.full()) {
        return nullptr;
    }
    process* owner = this_process();
    if (owner == nullptr) {
        return nullptr;
    }
    context* ctx = kernel().contexts.insert();
    ctx->card = &card;
    ctx->owner = owner;
    ctx->page = shared().uars.insert();
    ctx->page->card = &card;
    ++owner->contexts;
    count(card, counter::contexts);
    return ctx;
}

void close_context(context& ctx) {
    kernel_state& all = kernel();
    const auto every = [](const auto&) { return true; };
    remove_channel(ctx.async_channel);
    ctx.async_channel = 0;
    release_all(all.steering, ctx, every);
    release_all(all.qp_handles, ctx, every);
    release_all(all.srqs, ctx, every);
    release_all(all.cqs, ctx, every);
    release_all(all.keys, ctx,
                [](const key_handle& handle) { return handle.key->kind != key_kind::region; });
    release_all(all.keys, ctx, every);
    release_all(all.xrcd_handles, ctx, every);
    release_all(all.pds, ctx, every);
    count(*ctx.card, counter::contexts, -1);
    all.trapped_contexts -= ctx.page->trapped ? 1 : 0;
    shared().uars.erase(*ctx.page);
    if (--ctx.owner->contexts == 0) {
        shared().address_spaces.erase(*ctx.owner->memory);
        all.processes.erase(*ctx.owner);
    }
    all.contexts.erase(ctx);
}

void reclaim_dead_processes() {
    const pid_t self = getpid();
    for (process& member : kernel().processes) {
        if (member.pid != self && !is_alive(member)) {
            reclaim(member);
            ++shared().progress;
        }
    }
}

} // namespace mlx4sim
