// SPDX-License-Identifier: BSD-3-Clause
// Accounts for pinned pages.
#include "sim/card/bytes.h"
#include "sim/fabric/os.h"
#include "sim/kernel/resources.h"

#include <cerrno>
#include <sys/mman.h>

namespace mlx4sim {
namespace {

constexpr int populate_read = 22; // MADV_POPULATE_READ, since Linux 5.14
constexpr int populate_write = 23;

uint64_t page_of(uint64_t address) {
    return address / os::page_size() * os::page_size();
}

uint64_t pages_spanned(uint64_t address, uint64_t length) {
    return length == 0 ? 0 : round_up(address + length, os::page_size()) - page_of(address);
}

bool advise(uint64_t address, uint64_t length, int advice) {
    return syscall(SYS_madvise, address, length, advice) == 0;
}

// The whole range must be mapped. Rights are tried at its ends only, so that registering a large
// heap does not fault it in.
bool can_pin(uint64_t start, uint64_t size, bool writable) {
    static_assert(MADV_NORMAL == 0);
    const int populate = writable ? populate_write : populate_read;
    if (!advise(start, size, MADV_NORMAL)) {
        return false;
    }
    return (advise(start, os::page_size(), populate) &&
            advise(start + size - os::page_size(), os::page_size(), populate)) ||
           !advise(start, 0, populate); // an older kernel cannot tell
}

} // namespace

int pin(context& ctx, uint64_t address, uint64_t length, bool writable) {
    const settings& set = ctx.card->host->set;
    if (length == 0 || address + length < address ||
        address + length > UINT64_MAX - os::page_size()) {
        return EINVAL;
    }
    if (set.memlock == 0) {
        return EPERM;
    }
    const uint64_t size = pages_spanned(address, length);
    const auto on_card = static_cast<uint64_t>(ctx.card->counted[counter::pinned_bytes]);
    if (ctx.owner->pinned_bytes + size > set.memlock || on_card + size > set.mtt_bytes) {
        return ENOMEM;
    }
    if (!can_pin(page_of(address), size, writable)) {
        return EFAULT;
    }
    ctx.owner->pinned_bytes += size;
    count(*ctx.card, counter::pinned_bytes, static_cast<int64_t>(size));
    return 0;
}

void unpin(context& ctx, uint64_t address, uint64_t length) {
    const uint64_t size = pages_spanned(address, length);
    ctx.owner->pinned_bytes -= size;
    count(*ctx.card, counter::pinned_bytes, -static_cast<int64_t>(size));
}

int pin_queue(context& ctx, uint64_t address, uint64_t length, uint64_t record) {
    if (ctx.card->is_mthca()) {
        return 0;
    }
    if (const int error = pin(ctx, address, length, true); error != 0 || record == 0) {
        return error;
    }
    auto& pages = kernel().record_pages;
    const uint32_t scope = kernel().contexts.slot_of(ctx);
    record_page* page = pages.find(scope, record / os::page_size());
    if (page == nullptr) {
        if (const int error = pages.full() ? ENOMEM : pin(ctx, record, 1, true)) {
            unpin(ctx, address, length);
            return error;
        }
        page = pages.insert(scope, record / os::page_size());
    }
    ++page->users;
    return 0;
}

void unpin_queue(context& ctx, uint64_t address, uint64_t length, uint64_t record) {
    if (ctx.card->is_mthca()) {
        return;
    }
    auto& pages = kernel().record_pages;
    unpin(ctx, address, length);
    record_page* page = pages.find(kernel().contexts.slot_of(ctx), record / os::page_size());
    if (page != nullptr && --page->users == 0) {
        unpin(ctx, record, 1);
        pages.erase(*page);
    }
}

} // namespace mlx4sim
