// SPDX-License-Identifier: BSD-3-Clause
// An open mlx4 adapter: its limits, its protection domain, and the objects that it pins.
#pragma once

#include "engine/blueflame.h"
#include "engine/cq.h"
#include "engine/qp.h"
#include "engine/srq.h"
#include "md/device_events.h"
#include "md/locality.h"
#include "md/pinning.h"

#include <optional>
#include <unordered_map>
#include <vector>

namespace mlx4 {

struct adapter_listing {
    std::string name;
    unsigned pci_device_id; // 0 unless the vendor is Mellanox
    bool is_mlx4;
};

// Every verbs device of the node. None if there is no RDMA support at all.
std::vector<adapter_listing> list_adapters();

// Memory that the adapter may use while this lives.
struct registration {
    engine::mr_ptr mr;
    pinned_bytes pinned;
    be32 key{0}; // mlx4 has one key for local and remote use
};

class device {
public:
    // Throws ENODEV if there is no mlx4 adapter of that name.
    device(const char* name, bool use_blueflame);

    const char* name() const noexcept { return ibv_get_device_name(context_->device); }
    ibv_context* context() const noexcept { return context_.get(); }
    ibv_pd* pd() const noexcept { return pd_.get(); }
    const ibv_device_attr& limits() const noexcept { return limits_; }
    const locality& place() const noexcept { return rings_.place; }
    device_events& events() noexcept { return *events_; }
    const device_events& events() const noexcept { return *events_; }

    bool has_xrc() const noexcept { return (limits_.device_cap_flags & IBV_DEVICE_XRC) != 0; }
    bool has_blueflame() const noexcept { return blueflame_ && blueflame_->present(); }

    // An absent register, once all are lent, means ringing doorbells.
    engine::blueflame borrow_blueflame() noexcept;
    void give_back(engine::blueflame& reg) noexcept;

    // Each of these throws with the limit that was met and what to do about it.
    registration register_memory(void* address, size_t length, unsigned access) const;
    engine::completion_queue create_cq(unsigned entries, ibv_comp_channel* channel) const;
    engine::shared_receive_queue create_srq(engine::srq_spec spec) const;
    engine::qp_ptr create_qp(engine::qp_spec spec) const;
    engine::qp_ptr create_xrc_target(ibv_xrcd* domain) const;

private:
    // Gives libmlx4 the memory for its rings: near the adapter, and counted.
    struct ring_allocator {
        explicit ring_allocator(ibv_device* adapter) : place(adapter) {}

        static void* allocate(size_t bytes, void* self) noexcept;
        static void release(void* ring, void* self) noexcept;

        locality place;
        std::mutex lock;
        std::unordered_map<void*, pinned_bytes> rings;
    };

    device(engine::context_ptr context, bool use_blueflame);
    std::string out_of_qps(ibv_qp_type type) const;

    ring_allocator rings_;
    engine::context_ptr context_;
    ibv_device_attr limits_{};
    engine::pd_ptr pd_;
    std::optional<engine::blueflame_page> blueflame_;
    std::optional<device_events> events_;
};

} // namespace mlx4
