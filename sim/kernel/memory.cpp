// SPDX-License-Identifier: BSD-3-Clause
// The commands for protection domains, memory regions and windows.
#include "sim/card/keys.h"
#include "sim/card/responder.h"
#include "sim/kernel/command.h"
#include "sim/kernel/limits.h"
#include "sim/kernel/resources.h"
#include "sim/kernel/stale_pages.h"

#include <rdma/mlx4-abi.h>

namespace mlx4sim {
namespace {

constexpr number_range pd_numbers{4, 4 + limits::pds};
constexpr number_range key_indexes{0x100, 0x100 + limits::mrs};

int check_access(uint32_t access) {
    constexpr uint32_t remote_changes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    constexpr uint32_t optional = 0x3ff00000; // a driver may ignore these
    constexpr uint32_t known = (IBV_ACCESS_HUGETLB << 1U) - 1;
    if ((access & ~(known | optional)) != 0 ||
        ((access & remote_changes) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0)) {
        return EINVAL;
    }
    return (access & IBV_ACCESS_ON_DEMAND) != 0 ? EOPNOTSUPP : 0;
}

int pin_region(context& ctx, uint64_t address, uint64_t length, uint64_t start, uint32_t access) {
    if ((address ^ start) % static_cast<uint64_t>(getpagesize()) != 0) {
        return EINVAL;
    }
    const int error =
        pin(ctx, address, length, (access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)) != 0);
    if (error == 0) {
        count(*ctx.card, counter::registrations);
        watch_for_unmapping(ctx, address, length);
    }
    return error;
}

bool keys_exhausted(adapter& card) {
    return shared().keys.full() ||
           card.counted[counter::mrs] + card.counted[counter::mws] == limits::mrs;
}

memory_key& create_key(command& asked, pd& domain, key_kind kind) {
    adapter& card = asked.card();
    memory_key& key = create_numbered(shared().keys, asked.ctx, card.next_key, key_indexes);
    key.key = static_cast<uint32_t>(key.number) << 8U | ++card.key_tag;
    key.kind = kind;
    key.domain = &domain;
    ++domain.users;
    count(card, kind == key_kind::region ? counter::mrs : counter::mws);
    return key;
}

} // namespace

int alloc_pd(command& asked) {
    adapter& card = asked.card();
    if (shared().pds.full() || card.counted[counter::pds] == limits::pds) {
        return ENOMEM;
    }
    const pd& domain = create_numbered(shared().pds, asked.ctx, card.next_pdn, pd_numbers);
    count(card, counter::pds);
    asked.put(shared().pds.slot_of(domain));
    asked.put(mlx4_ib_alloc_pd_resp{static_cast<uint32_t>(domain.number), 0});
    return 0;
}

void release(pd& domain) {
    count(domain.card(), counter::pds, -1);
    erase_owned(shared().pds, domain);
}

int dealloc_pd(command& asked) {
    pd* domain = asked.lookup(shared().pds, asked.take<ib_uverbs_dealloc_pd>().pd_handle);
    if (domain == nullptr || domain->users != 0) {
        return domain == nullptr ? EINVAL : EBUSY;
    }
    release(*domain);
    return 0;
}

int reg_mr(command& asked) {
    const auto in = asked.take<ib_uverbs_reg_mr>();
    pd* domain = asked.lookup(shared().pds, in.pd_handle);
    if (const int error = domain == nullptr ? EINVAL : check_access(in.access_flags)) {
        return error;
    }
    if (keys_exhausted(asked.card())) {
        return ENOMEM;
    }
    if (const int error = pin_region(asked.ctx, in.start, in.length, in.hca_va, in.access_flags)) {
        return error;
    }
    memory_key& region = create_key(asked, *domain, key_kind::region);
    region.valid = true;
    region.access = in.access_flags;
    region.start = in.hca_va;
    region.address = in.start;
    region.length = in.length;
    ib_uverbs_reg_mr_resp out{};
    out.mr_handle = shared().keys.slot_of(region);
    out.lkey = out.rkey = region.key;
    asked.put(out);
    return 0;
}

int rereg_mr(command& asked) {
    const auto in = asked.take<ib_uverbs_rereg_mr>();
    memory_key* region = asked.lookup(shared().keys, in.mr_handle);
    if (region == nullptr || region->kind != key_kind::region || region->users != 0 ||
        in.flags == 0 || (in.flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) != 0) {
        return EINVAL;
    }
    const uint32_t access =
        (in.flags & IBV_REREG_MR_CHANGE_ACCESS) != 0 ? in.access_flags : region->access;
    pd* domain = region->domain;
    if ((in.flags & IBV_REREG_MR_CHANGE_PD) != 0) {
        domain = asked.lookup(shared().pds, in.pd_handle);
    }
    if (const int error = domain == nullptr ? EINVAL : check_access(access)) {
        return error;
    }
    if ((in.flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
        if (const int error = pin_region(asked.ctx, in.start, in.length, in.hca_va, access)) {
            return error;
        }
        close_atomic(asked.card());
        unpin(asked.ctx, region->address, region->length);
        region->start = in.hca_va;
        region->address = in.start;
        region->length = in.length;
        region->stale_begin = region->stale_end = 0;
    } else if ((access & ~region->access & IBV_ACCESS_LOCAL_WRITE) != 0 &&
               (region->access & IBV_ACCESS_MW_BIND) == 0) {
        return EPERM; // its pages were not pinned for writing
    }
    region->access = access;
    --region->domain->users;
    region->domain = domain;
    ++domain->users;
    ib_uverbs_rereg_mr_resp out{};
    out.lkey = out.rkey = region->key;
    asked.put(out);
    return 0;
}

void release(memory_key& key) {
    if (key.kind == key_kind::region) {
        close_atomic(key.card());
        unpin(*key.ctx, key.address, key.length);
    } else {
        unbind_window(key);
    }
    count(key.card(), key.kind == key_kind::region ? counter::mrs : counter::mws, -1);
    --key.domain->users;
    erase_owned(shared().keys, key);
}

int dereg_mr(command& asked) {
    memory_key* region = asked.lookup(shared().keys, asked.take<ib_uverbs_dereg_mr>().mr_handle);
    // The firmware refuses a region that has windows bound to it.
    if (region == nullptr || region->kind != key_kind::region || region->users != 0) {
        return EINVAL;
    }
    release(*region);
    return 0;
}

int alloc_mw(command& asked) {
    const auto in = asked.take<ib_uverbs_alloc_mw>();
    pd* domain = asked.lookup(shared().pds, in.pd_handle);
    if (domain == nullptr || (in.mw_type != IBV_MW_TYPE_1 && in.mw_type != IBV_MW_TYPE_2)) {
        return EINVAL;
    }
    if (asked.set().traits().virtual_function) {
        return EOPNOTSUPP;
    }
    if (keys_exhausted(asked.card())) {
        return ENOMEM;
    }
    const memory_key& window = create_key(
        asked, *domain, in.mw_type == IBV_MW_TYPE_1 ? key_kind::window1 : key_kind::window2);
    ib_uverbs_alloc_mw_resp out{};
    out.mw_handle = shared().keys.slot_of(window);
    out.rkey = window.key;
    asked.put(out);
    return 0;
}

int dealloc_mw(command& asked) {
    memory_key* window = asked.lookup(shared().keys, asked.take<ib_uverbs_dealloc_mw>().mw_handle);
    if (window == nullptr || window->kind == key_kind::region) {
        return EINVAL;
    }
    release(*window);
    return 0;
}

} // namespace mlx4sim
