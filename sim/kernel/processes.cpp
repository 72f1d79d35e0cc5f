// SPDX-License-Identifier: BSD-3-Clause
// Keeps track of the processes that hold contexts, and cleans up after them.
#include "sim/fabric/os.h"
#include "sim/kernel/channels.h"
#include "sim/kernel/resources.h"
#include "sim/kernel/uverbs.h"

#include <sys/prctl.h>

namespace mlx4sim {
namespace {

constexpr int64_t max_contexts_per_adapter = 1016;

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
    return !member.gone &&
           (fcntl(roll_call_file(), F_OFD_GETLK, &byte) != 0 || byte.l_type != F_UNLCK);
}

void reclaim(process& member) {
    member.gone = true;
    for (context& ctx : shared().contexts) {
        if (ctx.owner == &member) {
            close_context(ctx);
        }
    }
}

process* this_process() {
    auto& members = shared().processes;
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
    if (shared().contexts.full() || card.counted[counter::contexts] == max_contexts_per_adapter) {
        return nullptr;
    }
    process* owner = this_process();
    if (owner == nullptr) {
        return nullptr;
    }
    context* ctx = shared().contexts.insert();
    ctx->card = &card;
    ctx->owner = owner;
    ++owner->contexts;
    count(card, counter::contexts);
    return ctx;
}

void close_context(context& ctx) {
    fabric& all = shared();
    const auto every = [](const auto&) { return true; };
    remove_channel(ctx.async_channel);
    ctx.async_channel = 0;
    release_all(all.steering, ctx, every);
    release_all(all.qp_handles, ctx, every);
    release_all(all.srqs, ctx, every);
    release_all(all.cqs, ctx, every);
    release_all(all.keys, ctx, [](const memory_key& key) { return key.kind != key_kind::region; });
    release_all(all.keys, ctx, every);
    release_all(all.xrcd_handles, ctx, every);
    release_all(all.pds, ctx, every);
    count(*ctx.card, counter::contexts, -1);
    all.trapped_contexts -= ctx.trapped ? 1 : 0;
    if (--ctx.owner->contexts == 0) {
        all.processes.erase(*ctx.owner);
    }
    all.contexts.erase(ctx);
}

void reclaim_dead_processes() {
    const pid_t self = getpid();
    for (process& member : shared().processes) {
        if (member.pid != self && !is_alive(member)) {
            reclaim(member);
            ++shared().progress;
        }
    }
}

} // namespace mlx4sim
