// SPDX-License-Identifier: BSD-3-Clause
// The six operations, on the CPU and over loopback.
#include "iface/target_atomics.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

namespace mlx4 {
namespace {

using op = engine::atomic_operation;
static_assert(+op::add == +UCT_ATOMIC_OP_ADD && +op::bit_and == +UCT_ATOMIC_OP_AND &&
                  +op::bit_or == +UCT_ATOMIC_OP_OR && +op::bit_xor == +UCT_ATOMIC_OP_XOR &&
                  +op::swap == +UCT_ATOMIC_OP_SWAP && +op::compare_swap == +UCT_ATOMIC_OP_CSWAP,
              "the engine numbers its atomics as UCT does");

// A registration outlives munmap and mprotect. The adapter would reach the old page, but we would
// crash. So the kernel tries first: it atomically ORs the word with 0, and wakes whoever waits on
// it only if it is below -2048, which is harmless since a futex may always wake early.
bool is_writable(uint64_t address) noexcept {
    uint32_t unused = 0;
    return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, address,
                   FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_LT, 0x800)) >= 0;
}

std::optional<uint64_t> run_on_cpu(const abi::software_atomic& request) noexcept {
    if (!is_writable(request.address)) {
        return std::nullopt;
    }
    const std::atomic_ref word(*reinterpret_cast<uint32_t*>(request.address));
    const uint32_t value = request.value;
    uint32_t previous = request.compare;
    switch (request.operation) {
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

bool is_valid(const abi::software_atomic& request) noexcept {
    return (request.bytes == sizeof(uint32_t) || request.bytes == sizeof(uint64_t)) &&
           request.address % request.bytes == 0 && request.operation <= UCT_ATOMIC_OP_CSWAP;
}

bool belongs_to_adapter(const interface& iface, const abi::software_atomic& request) noexcept {
    return iface.tested().masked_atomics &&
           (request.bytes == sizeof(uint64_t) ||
            iface.domain().settings().atomic32 == atomic32_mode::masked);
}

std::optional<uint64_t> run_in_adapter(loopback& own, const abi::software_atomic& request,
                                       be32 key) noexcept {
    return own.atomic({static_cast<engine::atomic_operation::kind>(request.operation),
                       request.bytes, request.value, request.compare},
                      {request.address, key});
}

} // namespace

std::optional<uint64_t> execute_atomic(lock_proof held, interface& iface,
                                       const control::atomic_request& request) noexcept {
    const abi::software_atomic wanted{.operation = request.operation &
                                                   ~unsigned{control::atomic_request::fetches},
                                      .bytes = request.bytes,
                                      .address = request.address.host(),
                                      .value = request.value.host(),
                                      .compare = request.compare.host()};
    const region_table& regions = iface.domain().regions();
    std::optional<uint64_t> previous;
    if (is_valid(wanted) && belongs_to_adapter(iface, wanted)) {
        iface.with_loopback(held, [&](loopback& own) {
            bool works = true;
            regions.access(request.rkey, wanted.address, wanted.bytes, [&] {
                previous = run_in_adapter(own, wanted, request.rkey);
                works = previous.has_value();
            });
            return works;
        });
    } else if (is_valid(wanted) && wanted.bytes == sizeof(uint32_t)) {
        regions.access(request.rkey, wanted.address, wanted.bytes,
                       [&] { previous = run_on_cpu(wanted); });
    }
    return previous;
}

// No peer's adapter can reach memory that is not registered, so there the CPU is safe.
abi::atomic_verdict execute_atomic(lock_proof held, interface& iface,
                                   const abi::software_atomic& request) noexcept {
    abi::atomic_verdict verdict;
    if (is_valid(request) && belongs_to_adapter(iface, request)) {
        verdict.races_the_adapter = !iface.with_loopback(held, [&](loopback& own) {
            bool works = true;
            iface.domain().regions().access(request.address, request.bytes, [&](be32 key) {
                verdict.previous = run_in_adapter(own, request, key);
                works = verdict.previous.has_value();
            });
            return works;
        });
    }
    return verdict;
}

} // namespace mlx4
