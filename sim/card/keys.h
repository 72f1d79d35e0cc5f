// SPDX-License-Identifier: BSD-3-Clause
// Checks memory keys, and binds and invalidates windows.
#pragma once

#include "sim/card/dma.h"
#include "sim/card/wqe.h"

namespace mlx4sim {

inline uint32_t index_of_key(uint32_t key) {
    return (key >> 8U) % key_table_size;
}

// Who is asking: the QP that the work passes through, and the PD that it is checked against.
struct accessor {
    const qp& queue;
    uint32_t pdn;
};

// Each appends the range to `list`, or returns false if the key does not grant `access` to it.
bool map_local(accessor who, const data_segment& segment, uint32_t access, scatter_list& list);
bool map_remote(accessor who, uint32_t rkey, uint64_t address, uint64_t length, uint32_t access,
                scatter_list& list);

bool bind_window(const qp& queue, const window_binding& binding);
bool invalidate_window(accessor who, uint32_t rkey, bool remote);
void unbind_window(memory_key& window);

} // namespace mlx4sim
