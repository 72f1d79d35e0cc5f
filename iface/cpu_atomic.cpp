// SPDX-License-Identifier: BSD-3-Clause
// The six 32-bit operations.
#include "iface/cpu_atomic.h"

#include "abi/ucx.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

namespace mlx4 {
namespace {

// A registration outlives munmap and mprotect. The adapter would reach the old page, but we would
// crash. So the kernel tries first: it atomically ORs the word with 0, and wakes whoever waits on
// it only if it is below -2048, which is harmless since a futex may always wake early.
bool is_writable(uint64_t address) noexcept {
    uint32_t unused = 0;
    return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, address,
                   FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_LT, 0x800)) >= 0;
}

std::optional<uint32_t> apply(const control::atomic_request& request) noexcept {
    const std::atomic_ref word(*reinterpret_cast<uint32_t*>(request.address.host()));
    const uint32_t value = request.value.host();
    uint32_t previous = request.compare.host();
    switch (request.operation.host()) {
    case UCT_ATOMIC_OP_ADD:
        return word.fetch_add(value);
    case UCT_ATOMIC_OP_AND:
        return word.fetch_and(value);
    case UCT_ATOMIC_OP_OR:
        return word.fetch_or(value);
    case UCT_ATOMIC_OP_XOR:
        return word.fetch_xor(value);
    case UCT_ATOMIC_OP_SWAP:
        return word.exchange(value);
    case UCT_ATOMIC_OP_CSWAP:
        word.compare_exchange_strong(previous, value);
        return previous;
    default:
        return std::nullopt;
    }
}

} // namespace

control::atomic_reply execute_atomic(const region_table& regions,
                                     const control::atomic_request& request) noexcept {
    const uint64_t address = request.address.host();
    std::optional<uint32_t> previous;
    if (address % sizeof(uint32_t) == 0) {
        regions.access(request.rkey, address, sizeof(uint32_t),
                       [&] { previous = is_writable(address) ? apply(request) : std::nullopt; });
    }
    return {request.endpoint, be32(previous ? 0 : 1), be32(previous.value_or(0))};
}

} // namespace mlx4
