// SPDX-License-Identifier: BSD-3-Clause
// What an engine makes of an adapter. Each engine defines these in its own adapter.cpp.
#pragma once

#include "engine/qp.h"

#include <filesystem>

namespace mlx4::engine {

// As UCX_MLX4_ENGINE spells it.
extern const char* const name;

bool can_drive(const ibv_device& adapter);

struct features {
    bool xrc = false;
    bool nop = false;            // a request that completes behind the others, and sends nothing
    bool masked_atomics = false; // the engine can post them; the adapter may still refuse
    bool lands_writes_in_order = false; // an RDMA write's last byte is the last to reach memory
};

features features_of(const ibv_device& adapter, const ibv_device_attr& limits);

// Where the memory of a context's QPs, CQs and SRQs should come from. All null means from the heap.
struct queue_memory {
    void* (*allocate)(size_t bytes, void* self) = nullptr;
    void (*release)(void* queue, void* self) = nullptr;
    void* self = nullptr;
};

// Returns an errno value.
int offer_queue_memory(ibv_context* context, queue_memory source) noexcept;

// The rest is for the code that the engines share, and for the doctor.

// The PCI driver of the adapter that has this folder in sysfs, or nothing.
inline std::string driver_of(const std::filesystem::path& folder) {
    std::error_code none;
    return std::filesystem::read_symlink(folder / "device/driver", none).filename();
}

// Null, with errno set, if the adapter refuses. Throws for a size that the engine cannot serve.
ibv_qp* new_qp(const qp_spec& spec, ibv_qp_init_attr_ex& attr);
// ibv_modify_qp(), for the step from RESET to INIT.
int move_to_init(ibv_qp* qp, ibv_qp_attr* attr, int mask);

} // namespace mlx4::engine
