// SPDX-License-Identifier: BSD-3-Clause
// The adapter's access to the memory of any process of the run.
#include "sim/card/dma.h"

#include "sim/fabric/os.h"

#include <cerrno>
#include <cstring>
#include <endian.h>
#include <sys/uio.h>

namespace mlx4sim {
namespace {

enum class direction : uint8_t { read, write };

// Returns the bytes moved, which fall short at an unmapped page. The kernel keeps the order of the
// parts. The call is made directly, so that sanitizers do not take DMA for the program's own
// access.
size_t transfer(direction way, process& owner, const void* data, std::span<const iovec> parts) {
    iovec local{const_cast<void*>(data), 0};
    for (const iovec& part : parts) {
        local.iov_len += part.iov_len;
    }
    if (owner.gone) {
        return 0;
    }
    const long moved =
        syscall(way == direction::read ? SYS_process_vm_readv : SYS_process_vm_writev, owner.pid,
                &local, 1L, parts.data(), parts.size(), 0L);
    if (moved < 0 && errno != EFAULT) {
        if (errno != ESRCH) {
            os::complain(text("cannot reach the memory of process %d: %s; mlx4sim needs "
                              "process_vm_readv between the processes of a run",
                              owner.pid, strerror(errno)));
        }
        owner.gone = true;
    }
    return static_cast<size_t>(std::max(moved, 0L));
}

bool transfer_around_holes(direction way, process& owner, uint64_t address, uint8_t* data,
                           size_t size) {
    for (size_t done = 0; done < size && !owner.gone;) {
        // The kernel's copy keeps no order within a part, so the last word is a part of its own.
        const uint64_t begin = address + done;
        const uint64_t end = address + size;
        const uint64_t last = way == direction::read ? end : std::max(begin, (end - 1) / 8 * 8);
        const iovec rest[] = {{os::pointer_to(begin), last - begin},
                              {os::pointer_to(last), end - last}};
        const size_t moved = transfer(way, owner, data + done, rest);
        const size_t hole = os::page_size() - (address + done) % os::page_size();
        if (moved == 0 && way == direction::read) {
            shared().junk.fill(data + done, std::min(hole, size - done));
        }
        done += moved != 0 ? moved : hole;
    }
    return !owner.gone;
}

// Moves `size` bytes between the bounce buffer and the part of a list that starts at `offset`.
bool transfer(direction way, const scatter_list& list, uint64_t offset, uint64_t size) {
    uint8_t* data = shared().bounce;
    for (const scatter_list::piece& piece : list.pieces()) {
        const uint64_t skipped = std::min(offset, piece.length);
        const uint64_t part = std::min(size, piece.length - skipped);
        const uint64_t address = piece.address + skipped;
        if (piece.owner != nullptr) {
            if (!transfer_around_holes(way, *piece.owner, address, data, part)) {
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

bool dma_read(process& owner, uint64_t address, void* data, size_t size) {
    return transfer_around_holes(direction::read, owner, address, static_cast<uint8_t*>(data),
                                 size);
}

bool dma_write(process& owner, uint64_t address, const void* data, size_t size) {
    return transfer_around_holes(direction::write, owner, address,
                                 static_cast<uint8_t*>(const_cast<void*>(data)), size);
}

bool dma_read_first_byte_first(process& owner, uint64_t address, uint8_t* data, size_t size) {
    const iovec parts[] = {{os::pointer_to(address), 1}, {os::pointer_to(address + 1), size - 1}};
    return transfer(direction::read, owner, data, parts) == size;
}

bool dma_write_last_byte_last(process& owner, uint64_t address, const uint8_t* data, size_t size) {
    const iovec parts[] = {{os::pointer_to(address), size - 1},
                           {os::pointer_to(address + size - 1), 1}};
    transfer(direction::write, owner, data, parts);
    return !owner.gone;
}

// The kernel may copy byte by byte, so a value counts only when two reads in a row agree.
uint32_t dma_read_word(process& owner, uint64_t address) {
    const iovec word{os::pointer_to(address), sizeof(uint32_t)};
    const iovec twice[] = {word, word};
    uint32_t values[2]{};
    do {
        if (transfer(direction::read, owner, values, twice) != sizeof values) {
            return 0;
        }
    } while (values[0] != values[1]);
    return be32toh(values[0]);
}

uint32_t dma_peek_word(process& owner, pid_t self, uint64_t address) {
    if (owner.pid != self || owner.gone) {
        return dma_read_word(owner, address);
    }
    return be32toh(std::atomic_ref(*os::pointer_to<uint32_t>(address)).load());
}

scatter_list scatter_list::slice(uint64_t begin, uint64_t end) const {
    scatter_list part;
    uint64_t offset = 0;
    for (const piece& whole : pieces()) {
        const uint64_t from = std::max(begin, offset);
        const uint64_t to = std::min(end, offset + whole.length);
        if (from < to) {
            part.add(whole.owner, whole.address + (from - offset), to - from);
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
