// SPDX-License-Identifier: BSD-3-Clause
// Checks memory keys, and binds and invalidates windows.
#include "sim/card/keys.h"

#include "sim/fabric/report.h"

#include <cinttypes>

namespace mlx4sim {
namespace {

constexpr uint32_t remote_changes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

memory_key* entry_of(accessor who, uint32_t key) {
    memory_key* found = shared().keys.find(who.queue.card->id, index_of_key(key));
    return found != nullptr && found->pdn == who.pdn ? found : nullptr;
}

memory_key* valid_key(accessor who, uint32_t key) {
    memory_key* found = entry_of(who, key);
    return found != nullptr && found->valid && found->key == key ? found : nullptr;
}

bool covers(const memory_key& key, uint64_t address, uint64_t length) {
    return address >= key.start && length <= key.length &&
           address - key.start <= key.length - length;
}

bool map(accessor who, const memory_key& key, uint64_t start, uint64_t length, uint32_t access,
         scatter_list& list) {
    if ((key.access & access) != access || !covers(key, start, length)) {
        return false;
    }
    const uint64_t address = key.address + (start - key.start);
    const memory_key& region = key.region != nullptr ? *key.region : key;
    if (address < region.stale_end && address + length > region.stale_begin) {
        violation(who.queue, "stale-pages",
                  text("DMA to 0x%" PRIx64 "+%" PRIu64 " through key 0x%x, but 0x%" PRIx64
                       "..0x%" PRIx64 " was unmapped after its registration",
                       address, length, key.key, region.stale_begin, region.stale_end));
    }
    list.add(region.memory, address, length);
    return true;
}

} // namespace

bool map_local(accessor who, const data_segment& segment, uint32_t access, scatter_list& list) {
    const memory_key* key = valid_key(who, segment.lkey);
    return key != nullptr && key->kind == key_kind::region &&
           map(who, *key, segment.address, segment.length, access, list);
}

bool map_remote(accessor who, uint32_t rkey, uint64_t address, uint64_t length, uint32_t access,
                scatter_list& list) {
    if (length == 0) {
        return true;
    }
    const memory_key* key = valid_key(who, rkey);
    return key != nullptr && (key->kind != key_kind::window2 || key->bound_qpn == who.queue.qpn) &&
           map(who, *key, address, length, access, list);
}

bool bind_window(const qp& queue, const window_binding& binding) {
    const accessor who{queue, queue.pdn};
    memory_key* window = entry_of(who, binding.rkey);
    const key_kind kind = binding.type2 ? key_kind::window2 : key_kind::window1;
    if (window == nullptr || window->kind != kind) {
        return false;
    }
    if (binding.type2 ? window->valid || binding.length == 0 || queue.type == IBV_QPT_XRC_SEND
                      : binding.zero_based) {
        return false;
    }
    if (binding.length == 0) { // how a type 1 window is invalidated
        unbind_window(*window);
        window->key = binding.rkey;
        return true;
    }
    memory_key* region = valid_key(who, binding.lkey);
    const uint32_t needed =
        IBV_ACCESS_MW_BIND | ((binding.access & remote_changes) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0);
    if (region == nullptr || region->kind != key_kind::region ||
        (region->access & needed) != needed || !covers(*region, binding.start, binding.length)) {
        return false;
    }
    unbind_window(*window);
    ++region->windows;
    window->region = region;
    window->valid = true;
    window->key = binding.rkey;
    window->access = binding.access;
    window->start = binding.zero_based ? 0 : binding.start;
    window->length = binding.length;
    window->address = region->address + (binding.start - region->start);
    window->bound_qpn = queue.qpn;
    return true;
}

bool invalidate_window(accessor who, uint32_t rkey, bool remote) {
    memory_key* window = entry_of(who, rkey);
    if (window == nullptr || window->kind != key_kind::window2 || window->key != rkey ||
        (remote && window->valid && window->bound_qpn != who.queue.qpn)) {
        return false;
    }
    unbind_window(*window);
    return true;
}

void unbind_window(memory_key& window) {
    if (window.region != nullptr) {
        --window.region->windows;
    }
    window.region = nullptr;
    window.valid = false;
}

} // namespace mlx4sim
