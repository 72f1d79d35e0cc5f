// SPDX-License-Identifier: BSD-3-Clause
// The adapter's access to the host's memory.
#pragma once

#include "sim/fabric/fabric.h"

#include <span>

namespace mlx4sim {

// Hardware keeps pinned pages alive, so DMA to memory that has since been unmapped is legal: a
// write is dropped and a read gives junk. These return false only if the memory is gone.
bool dma_read(address_space& memory, uint64_t address, void* data, size_t size);
bool dma_write(address_space& memory, uint64_t address, const void* data, size_t size);

// For entries with an owner bit: the first byte is read before the others, or the last byte is
// written after them.
bool dma_read_first_byte_first(address_space& memory, uint64_t address, uint8_t* data, size_t size);
bool dma_write_last_byte_last(address_space& memory, uint64_t address, const uint8_t* data,
                              size_t size);

// Reads a big-endian word that software may be changing. 0 if the memory is gone.
uint32_t dma_read_word(address_space& memory, uint64_t address);

// A message's bytes, wherever they lie. A piece with no address space lies in the emulator's own
// memory.
class scatter_list {
public:
    struct piece {
        address_space* memory;
        uint64_t address;
        uint64_t length;
    };

    scatter_list() = default;
    scatter_list(const void* data, uint64_t length) { add(data, length); }

    void add(address_space* memory, uint64_t address, uint64_t length) {
        pieces_[count_++] = {memory, address, length};
        length_ += length;
    }
    void add(const void* data, uint64_t length) {
        add(nullptr, reinterpret_cast<uint64_t>(data), length);
    }

    // The bytes from `begin` up to `end`.
    scatter_list slice(uint64_t begin, uint64_t end) const;

    uint64_t length() const { return length_; }
    std::span<const piece> pieces() const { return {pieces_, count_}; }

private:
    static constexpr size_t max_pieces = 64; // a WQE has at most 63 segments

    size_t count_ = 0;
    uint64_t length_ = 0;
    piece pieces_[max_pieces];
};

// Copies all of `from` into `to`, starting `skip` bytes into it. The last aligned word is written
// after all others. False if either's memory is gone.
bool dma_copy(const scatter_list& from, const scatter_list& to, uint64_t skip = 0);

} // namespace mlx4sim
