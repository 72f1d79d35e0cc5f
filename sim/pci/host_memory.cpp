// SPDX-License-Identifier: BSD-3-Clause
// Translates the adapter's addresses, and copies to and from the guest's RAM.
#include "sim/pci/host_memory.h"

#include "sim/card/bytes.h"

#include <cstring>

namespace mlx4sim {
namespace {

constexpr unsigned shift_position = 56; // the top byte of a paged address holds its page shift
constexpr uint64_t mtt_entry_size = 8;
constexpr uint64_t mtt_present = 1;

// The guest's CPU runs meanwhile, and must never see half of an aligned word.
void copy_in_order(uint8_t* to, const uint8_t* from, size_t size, const uint8_t* in_guest) {
    const auto copy_as = [&]<class T>(T word) {
        if (in_guest == from) {
            word = __atomic_load_n(reinterpret_cast<const T*>(from), __ATOMIC_ACQUIRE);
            memcpy(to, &word, sizeof word);
        } else {
            memcpy(&word, from, sizeof word);
            __atomic_store_n(reinterpret_cast<T*>(to), word, __ATOMIC_RELEASE);
        }
    };
    const bool aligned = size != 0 && reinterpret_cast<uintptr_t>(in_guest) % size == 0;
    if (aligned && size == sizeof(uint64_t)) {
        copy_as(uint64_t{});
    } else if (aligned && size == sizeof(uint32_t)) {
        copy_as(uint32_t{});
    } else {
        memcpy(to, from, size);
    }
    std::atomic_thread_fence(std::memory_order_seq_cst);
}

} // namespace

uint64_t host_memory::paged(uint64_t mtt_offset, unsigned page_shift) {
    return uint64_t{page_shift} << shift_position | (mtt_offset / mtt_entry_size) << page_shift;
}

uint8_t* host_memory::physical(uint64_t address, uint64_t length) const {
    return address <= ram_.size() && length <= ram_.size() - address ? ram_.data() + address
                                                                     : nullptr;
}

uint8_t* host_memory::in_icm(uint64_t address, uint64_t length) const {
    auto after = icm_.upper_bound(address);
    if (after == icm_.begin()) {
        return nullptr;
    }
    const auto& [start, backing] = *--after;
    return address - start + length <= backing.length
               ? physical(backing.address + (address - start), length)
               : nullptr;
}

void host_memory::unmap_icm(extent range) {
    icm_.erase(icm_.lower_bound(range.address), icm_.lower_bound(range.address + range.length));
}

extent host_memory::translate(uint64_t address) const {
    const uint64_t page_shift = address >> shift_position;
    if (page_shift == 0) {
        return {address, ram_.size() - std::min<uint64_t>(address, ram_.size())};
    }
    const uint64_t page_size = uint64_t{1} << page_shift;
    const uint64_t offset = address % (uint64_t{1} << shift_position);
    const uint8_t* entry = in_icm(mtt_table_ + offset / page_size * mtt_entry_size, mtt_entry_size);
    if (entry == nullptr || (be64(entry) & mtt_present) == 0) {
        return {};
    }
    return {(be64(entry) & ~mtt_present) + offset % page_size, page_size - offset % page_size};
}

size_t host_memory::transfer(direction way, extent part, uint8_t* data) const {
    size_t done = 0;
    while (done < part.length) {
        const extent page = translate(part.address + done);
        const size_t size = std::min(page.length, part.length - done);
        uint8_t* there = physical(page.address, size);
        if (there == nullptr || size == 0) {
            break;
        }
        if (way == direction::read) {
            copy_in_order(data + done, there, size, there);
        } else {
            copy_in_order(there, data + done, size, there);
        }
        done += size;
    }
    return done;
}

} // namespace mlx4sim
