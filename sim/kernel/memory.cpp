// SPDX-License-Identifier: BSD-3-Clause
// The commands for protection domains, memory regions and windows.
#include "sim/card/commands.h"
#include "sim/kernel/command.h"
#include "sim/kernel/limits.h"
#include "sim/kernel/resources.h"
#include "sim/kernel/stale_pages.h"

#include <rdma/mlx4-abi.h>

namespace mlx4sim {
namespace {

constexpr number_range pd_numbers{4, 4 + limits::pds};
constexpr number_range key_indexes{0x100, 0x100 + limits::connectx.mrs};

int check_access(uint32_t access) {
    constexpr uint32_t remote_changes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    constexpr uint32_t optional = 0x3ff00000; // a driver may ignore these
    constexpr uint32_t known = (IBV_ACCESS_HUGETLB << 1U) - 1;
    if ((access & ~(known | optional)) != 0 ||
        ((access & remote_changes) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0)) {
        return EINVAL;
    }
    return (access & IBV_ACCESS_ON_DEMAND) != 0 ? EINVAL : 0;
}

int pin_region(context& ctx, uint64_t address, uint64_t length, uint64_t start, uint32_t access) {
    if ((address ^ start) % static_cast<uint64_t>(getpagesize()) != 0) {
        return EINVAL;
    }
    const int error =
        pin(ctx, address, length, (access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)) != 0);
    if (error == 0) {
        count(*ctx.card, counter::registrations);
        count(*ctx.card, counter::registered_bytes, static_cast<int64_t>(length));
        watch_for_unmapping(ctx, address, length);
    }
    return error;
}

bool keys_exhausted(adapter& card) {
    return kernel().keys.full() ||
           card.counted[counter::mrs] + card.counted[counter::mws] == limits::of(card).mrs;
}

// Gives `wanted` its key and PD.
key_handle& add_key(command& asked, pd& domain, key_context wanted) {
    number_cursors& next = next_numbers(asked.card());
    key_handle& handle = create_numbered(kernel().keys, asked.ctx, next.key, key_indexes);
    wanted.key = static_cast<uint32_t>(handle.number) << 8U | ++next.key_tag;
    wanted.pdn = static_cast<uint32_t>(domain.number);
    wanted.memory = asked.ctx.owner->memory;
    handle.key = create_key(asked.card(), wanted);
    handle.domain = &domain;
    ++domain.users;
    return handle;
}

key_handle* find_key(const command& asked, uint32_t number, bool window) {
    key_handle* handle = asked.lookup(kernel().keys, number);
    return handle != nullptr && (handle->key->kind != key_kind::region) == window ? handle
                                                                                  : nullptr;
}

} // namespace

int alloc_pd(command& asked) {
    adapter& card = asked.card();
    if (kernel().pds.full() || card.counted[counter::pds] == limits::pds) {
        return ENOMEM;
    }
    const pd& domain = create_numbered(kernel().pds, asked.ctx, next_numbers(card).pdn, pd_numbers);
    count(card, counter::pds);
    asked.put(kernel().pds.slot_of(domain));
    asked.put(mlx4_ib_alloc_pd_resp{static_cast<uint32_t>(domain.number), 0}); // as ib_mthca
    return 0;
}

void release(pd& domain) {
    count(domain.card(), counter::pds, -1);
    erase_owned(kernel().pds, domain);
}

int dealloc_pd(command& asked) {
    pd* domain = asked.lookup(kernel().pds, asked.take<ib_uverbs_dealloc_pd>().pd_handle);
    if (domain == nullptr || domain->users != 0) {
        return domain == nullptr ? EINVAL : EBUSY;
    }
    release(*domain);
    return 0;
}

int reg_mr(command& asked) {
    const auto in = asked.take<ib_uverbs_reg_mr>();
    pd* domain = asked.lookup(kernel().pds, in.pd_handle);
    if (const int error = domain == nullptr ? EINVAL : check_access(in.access_flags)) {
        return error;
    }
    if (keys_exhausted(asked.card())) {
        return ENOMEM;
    }
    if (const int error = pin_region(asked.ctx, in.start, in.length, in.hca_va, in.access_flags)) {
        return error;
    }
    key_context wanted{};
    wanted.access = in.access_flags;
    wanted.start = in.hca_va;
    wanted.length = in.length;
    wanted.address = in.start;
    const key_handle& handle = add_key(asked, *domain, wanted);
    ib_uverbs_reg_mr_resp out{};
    out.mr_handle = kernel().keys.slot_of(handle);
    out.lkey = out.rkey = handle.key->key;
    asked.put(out);
    return 0;
}

int rereg_mr(command& asked) {
    const auto in = asked.take<ib_uverbs_rereg_mr>();
    key_handle* handle = find_key(asked, in.mr_handle, false);
    if (handle == nullptr || in.flags == 0 || (in.flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) != 0) {
        return EINVAL;
    }
    if (handle->key->windows != 0) {
        return EBUSY;
    }
    const key_context old = *handle->key;
    key_context wanted = old;
    wanted.access = (in.flags & IBV_REREG_MR_CHANGE_ACCESS) != 0 ? in.access_flags : old.access;
    pd* domain = handle->domain;
    if ((in.flags & IBV_REREG_MR_CHANGE_PD) != 0) {
        domain = asked.lookup(kernel().pds, in.pd_handle);
    }
    if (const int error = domain == nullptr ? EINVAL : check_access(wanted.access)) {
        return error;
    }
    if ((in.flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
        if (const int error =
                pin_region(asked.ctx, in.start, in.length, in.hca_va, wanted.access)) {
            return error;
        }
        unpin(asked.ctx, old.address, old.length);
        wanted.start = in.hca_va;
        wanted.address = in.start;
        wanted.length = in.length;
    } else if ((wanted.access & ~old.access & IBV_ACCESS_LOCAL_WRITE) != 0 &&
               (old.access & IBV_ACCESS_MW_BIND) == 0) {
        return EPERM; // its pages were not pinned for writing
    }
    wanted.pdn = static_cast<uint32_t>(domain->number);
    destroy(*handle->key);
    handle->key = create_key(asked.card(), wanted);
    --handle->domain->users;
    handle->domain = domain;
    ++domain->users;
    ib_uverbs_rereg_mr_resp out{};
    out.lkey = out.rkey = wanted.key;
    asked.put(out);
    return 0;
}

void release(key_handle& handle) {
    const key_context old = *handle.key;
    destroy(*handle.key);
    if (old.kind == key_kind::region) {
        unpin(*handle.ctx, old.address, old.length);
    }
    --handle.domain->users;
    erase_owned(kernel().keys, handle);
}

int dereg_mr(command& asked) {
    key_handle* handle = find_key(asked, asked.take<ib_uverbs_dereg_mr>().mr_handle, false);
    // The firmware refuses a region that has windows bound to it.
    if (handle == nullptr || handle->key->windows != 0) {
        return handle == nullptr ? EINVAL : EBUSY;
    }
    release(*handle);
    return 0;
}

int alloc_mw(command& asked) {
    const auto in = asked.take<ib_uverbs_alloc_mw>();
    pd* domain = asked.lookup(kernel().pds, in.pd_handle);
    if (domain == nullptr || (in.mw_type != IBV_MW_TYPE_1 && in.mw_type != IBV_MW_TYPE_2)) {
        return EINVAL;
    }
    if (!asked.set().has_windows_and_clock()) {
        return EOPNOTSUPP;
    }
    if (keys_exhausted(asked.card())) {
        return ENOMEM;
    }
    key_context wanted{};
    wanted.kind = in.mw_type == IBV_MW_TYPE_1 ? key_kind::window1 : key_kind::window2;
    const key_handle& window = add_key(asked, *domain, wanted);
    ib_uverbs_alloc_mw_resp out{};
    out.mw_handle = kernel().keys.slot_of(window);
    out.rkey = window.key->key;
    asked.put(out);
    return 0;
}

int dealloc_mw(command& asked) {
    key_handle* window = find_key(asked, asked.take<ib_uverbs_dealloc_mw>().mw_handle, true);
    if (window == nullptr) {
        return EINVAL;
    }
    release(*window);
    return 0;
}

} // namespace mlx4sim
