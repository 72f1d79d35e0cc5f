// SPDX-License-Identifier: BSD-3-Clause
// The guest's memory as one adapter sees it: directly, through its ICM, and through its MTTs.
#pragma once

#include "sim/card/bus.h"

#include <map>

namespace mlx4sim {

// A bus address is either physical, or an offset into the pages that the whole MTT table lists,
// taken at one page size. The second kind lets the card treat a ring or region as contiguous.
class host_memory {
public:
    static constexpr unsigned icm_page_shift = 12;

    explicit host_memory(std::span<uint8_t> ram) : ram_(ram) {}

    // The bus address of the first page of a list that starts `mtt_offset` bytes into the table.
    static uint64_t paged(uint64_t mtt_offset, unsigned page_shift);

    // Null unless all of the range is there.
    uint8_t* physical(uint64_t address, uint64_t length) const;
    uint8_t* in_icm(uint64_t address, uint64_t length) const;

    // Returns the bytes moved, which fall short at a page that is not there.
    size_t transfer(direction way, extent part, uint8_t* data) const;

    // ICM is the card's own address space, which the driver backs with pages of the host.
    void map_icm(uint64_t address, extent backing) { icm_[address] = backing; }
    void unmap_icm(extent range);
    void set_mtt_table(uint64_t icm_address) { mtt_table_ = icm_address; }

private:
    // The physical range from a bus address to the end of its page; of length 0 if there is none.
    extent translate(uint64_t address) const;

    std::span<uint8_t> ram_;
    std::map<uint64_t, extent> icm_;
    uint64_t mtt_table_ = 0;
};

} // namespace mlx4sim
