// SPDX-License-Identifier: BSD-3-Clause
// Memory ordering between the CPU and the adapter, and stores that the compiler must leave alone.
#pragma once

#include "engine/compiler.h"
#include "engine/endian.h"

#if defined(__x86_64__)
// x86 keeps ordinary stores in order, and loads too. Only write-combining stores need a fence.
#define MLX4_DMA_WRITE_BARRIER ""
#define MLX4_DMA_READ_BARRIER ""
#define MLX4_MMIO_BARRIER ""
#define MLX4_WC_BARRIER "sfence"
#elif defined(__aarch64__)
#define MLX4_DMA_WRITE_BARRIER "dmb oshst"
#define MLX4_DMA_READ_BARRIER "dmb oshld"
#define MLX4_MMIO_BARRIER "dmb oshst"
#define MLX4_WC_BARRIER "dsb st"
#elif defined(__powerpc64__)
#define MLX4_DMA_WRITE_BARRIER "sync"
#define MLX4_DMA_READ_BARRIER "lwsync"
#define MLX4_MMIO_BARRIER "sync"
#define MLX4_WC_BARRIER "sync"
#else
#error "uct-mlx4 has memory barriers for x86-64, AArch64 and POWER only"
#endif

namespace mlx4::engine {

// Without it the adapter could see a word that announces data before it sees the data.
MLX4_INLINE void order_dma_writes() noexcept {
    asm volatile(MLX4_DMA_WRITE_BARRIER ::: "memory");
}

// Without it the CPU could read a CQE's body, or its payload, from before the owner bit flipped.
MLX4_INLINE void order_dma_reads() noexcept {
    asm volatile(MLX4_DMA_READ_BARRIER ::: "memory");
}

// Without it the adapter could hear a doorbell, fetch from the send queue and find nothing new.
MLX4_INLINE void order_dma_writes_before_mmio() noexcept {
    asm volatile(MLX4_MMIO_BARRIER ::: "memory");
}

// Without it a BlueFlame copy could overtake the copy in memory, or linger in the CPU.
MLX4_INLINE void fence_write_combining() noexcept {
    asm volatile(MLX4_WC_BARRIER ::: "memory");
}

// One store of the whole word, to memory that the adapter may be reading.
template <typename T>
MLX4_INLINE void store_once(be<T>& word, be<T> value) noexcept {
    *reinterpret_cast<volatile T*>(&word) = value.raw();
}

// The same to a register, which the threads of a context share.
template <typename T>
MLX4_INLINE void store_to_register(be<T>& word, be<T> value) noexcept {
    __atomic_store_n(reinterpret_cast<volatile T*>(&word), value.raw(), __ATOMIC_RELAXED);
}

// For a word in the adapter's queues that another of our threads looks at, with no lock.
template <typename T>
MLX4_INLINE void store_shared(be<T>& word, be<T> value) noexcept {
    __atomic_store_n(reinterpret_cast<volatile T*>(&word), value.raw(), __ATOMIC_RELAXED);
}
template <typename T>
MLX4_INLINE be<T> load_shared(const be<T>& word) noexcept {
    return be<T>::from_raw(__atomic_load_n(reinterpret_cast<const T*>(&word), __ATOMIC_RELAXED));
}

template <typename T>
MLX4_INLINE T load_once(const T& word) noexcept {
    return *static_cast<const volatile T*>(&word);
}

} // namespace mlx4::engine
