// SPDX-License-Identifier: BSD-3-Clause
// The adapter's access to the host's memory.
#include "sim/card/dma.h"

#include "sim/card/bus.h"
#include "sim/fabric/os.h"

#include <cstring>
#include <endian.h>

namespace mlx4sim {
namespace {

bool transfer_around_holes(direction way, address_space& memory, uint64_t address, uint8_t* data,
                           size_t size) {
    for (size_t done = 0; done < size && !memory.gone;) {
        // The bus keeps no order within a part, so the last word is a part of its own.
        const uint64_t begin = address + done;
        const uint64_t end = address + size;
        const uint64_t last = way == direction::read ? end : std::max(begin, (end - 1) / 8 * 8);
        const extent rest[] = {{begin, last - begin}, {last, end - last}};
        const size_t moved = host_bus->transfer(way, memory, data + done, rest);
        const size_t hole = os::page_size() - (address + done) % os::page_size();
        if (moved == 0 && way == direction::read) {
            shared().junk.fill(data + done, std::min(hole, size - done));
        }
        done += moved != 0 ? moved : hole;
    }
    return !memory.gone;
}

// Moves `size` bytes between the bounce buffer and the part of a list that starts at `offset`.
bool transfer(direction way, const scatter_list& list, uint64_t offset, uint64_t size) {
    uint8_t* data = shared().bounce;
    for (const scatter_list::piece& piece : list.pieces()) {
        const uint64_t skipped = std::min(offset, piece.length);
        const uint64_t part = std::min(size, piece.length - skipped);
        const uint64_t address = piece.address + skipped;
        if (piece.memory != nullptr) {
            if (!transfer_around_holes(way, *piece.memory, address, data, part)) {
                return false;
            }
        } else if (way == direction::read) {
            memcpy(data, os::pointer_to(address), part);
        } else {
            memcpy(os::pointer_to(address), data, part);
        }
        offset -= skipped;
        size -= part;
        data += part;
    }
    return true;
}

} // namespace

bool dma_read(address_space& memory, uint64_t address, void* data, size_t size) {
    return transfer_around_holes(direction::read, memory, address, static_cast<uint8_t*>(data),
                                 size);
}

bool dma_write(address_space& memory, uint64_t address, const void* data, size_t size) {
    return transfer_around_holes(direction::write, memory, address,
                                 static_cast<uint8_t*>(const_cast<void*>(data)), size);
}

bool dma_read_first_byte_first(address_space& memory, uint64_t address, uint8_t* data,
                               size_t size) {
    const extent parts[] = {{address, 1}, {address + 1, size - 1}};
    return host_bus->transfer(direction::read, memory, data, parts) == size;
}

bool dma_write_last_byte_last(address_space& memory, uint64_t address, const uint8_t* data,
                              size_t size) {
    const extent parts[] = {{address, size - 1}, {address + size - 1, 1}};
    host_bus->transfer(direction::write, memory, const_cast<uint8_t*>(data), parts);
    return !memory.gone;
}

// The bus may copy byte by byte, so a value counts only when two reads in a row agree.
uint32_t dma_read_word(address_space& memory, uint64_t address) {
    const extent word{address, sizeof(uint32_t)};
    const extent twice[] = {word, word};
    uint32_t values[2]{};
    do {
        if (host_bus->transfer(direction::read, memory, values, twice) != sizeof values) {
            return 0;
        }
    } while (values[0] != values[1]);
    return be32toh(values[0]);
}

scatter_list scatter_list::slice(uint64_t begin, uint64_t end) const {
    scatter_list part;
    uint64_t offset = 0;
    for (const piece& whole : pieces()) {
        const uint64_t from = std::max(begin, offset);
        const uint64_t to = std::min(end, offset + whole.length);
        if (from < to) {
            part.add(whole.memory, whole.address + (from - offset), to - from);
        }
        offset += whole.length;
    }
    return part;
}

bool dma_copy(const scatter_list& from, const scatter_list& to, uint64_t skip) {
    constexpr uint64_t chunk = sizeof(fabric::bounce);
    for (uint64_t done = 0; done < from.length(); done += chunk) {
        const uint64_t size = std::min(chunk, from.length() - done);
        if (!transfer(direction::read, from, done, size) ||
            !transfer(direction::write, to, skip + done, size)) {
            return false;
        }
    }
    return true;
}

} // namespace mlx4sim
