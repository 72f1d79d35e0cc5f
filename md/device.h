// SPDX-License-Identifier: BSD-3-Clause
// An open adapter: its limits, its protection domain, and the objects that it pins.
#pragma once

#include "abi/stock_ib.h"
#include "base/old_verbs.h"
#include "engine/engine.h"
#include "md/device_events.h"
#include "md/locality.h"
#include "md/pinning.h"

#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

namespace mlx4 {

// The names of the adapters that the engine drives. None if there is no RDMA support at all.
std::vector<std::string> driven_adapters();
// Whether the node has exactly one RDMA device, of whatever make.
bool is_only_rdma_device() noexcept;

inline constexpr unsigned every_right = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                        IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

// Memory that the adapter may use while this lives.
struct registration {
    engine::mr_ptr mr;
    pinned_bytes pinned;
    be32 key{0}; // mlx4 has one key for local and remote use
};

class device {
public:
    // Opens the adapter. Throws ENODEV if there is none of that name.
    device(const char* name, bool use_blueflame);
    // Uses the verbs context and protection domain of stock's memory domain, which must outlive
    // this object. Throws.
    device(const abi::stock_domain& stock, bool use_blueflame);

    const char* name() const noexcept { return ibv_get_device_name(context()->device); }
    ibv_context* context() const noexcept { return pd_->context; }
    ibv_pd* pd() const noexcept { return pd_; }
    const ibv_device_attr& limits() const noexcept { return limits_; }
    const locality& place() const noexcept { return queue_memory_.place; }
    device_events& events() noexcept { return *events_; }
    const device_events& events() const noexcept { return *events_; }

    const engine::features& features() const noexcept { return features_; }
    bool may_use_blueflame() const noexcept { return may_use_blueflame_; }

    // What the kernel says of a port, and of an entry of its GID table. The answers are remembered
    // until the next port event. The first throws; the second returns an errno value.
    ibv_port_attr query_port(uint8_t port) const;
    int query_gid(uint8_t port, unsigned index, ibv_gid_entry& entry) const;

    // The caller must have created a CQ. Once all BlueFlame registers are lent, the result is
    // empty, and its user writes doorbells.
    engine::blueflame borrow_blueflame() noexcept;
    void give_back(engine::blueflame& reg) noexcept;

    // Each of these throws with the limit that was met and what to do about it.
    registration register_memory(void* address, size_t length, unsigned access) const;
    engine::completion_queue create_cq(unsigned entries, ibv_comp_channel* channel) const;
    engine::shared_receive_queue create_srq(engine::srq_spec spec) const;
    engine::qp_ptr create_qp(engine::qp_spec spec) const;
    engine::qp_ptr create_xrc_target(ibv_xrcd* domain) const;

private:
    // While it lives, libmlx4 takes the memory of a context's QPs, CQs and SRQs from it. That
    // memory is then on the adapter's NUMA node, and is counted as pinned.
    struct queue_allocator {
        explicit queue_allocator(ibv_context* served);
        ~queue_allocator();

        static void* allocate(size_t bytes, void* self) noexcept;
        static void release(void* queue, void* self) noexcept;

        ibv_context* context;
        locality place;
        std::mutex lock;
        std::unordered_map<void*, pinned_bytes> queues;
    };

    struct port_facts {
        unsigned events = 0; // how many port events there had been when these were read
        std::map<uint8_t, ibv_port_attr> ports;
        std::map<std::pair<uint8_t, unsigned>, ibv_gid_entry> gids;
    };

    void start(const abi::stock_domain* stock);
    port_facts& current_facts(const std::lock_guard<std::mutex>& held) const;
    std::string out_of_qps(ibv_qp_type type) const;

    // These two are empty if the context is stock's.
    engine::context_ptr own_context_;
    engine::pd_ptr own_pd_;
    ibv_pd* pd_;
    queue_allocator queue_memory_;
    ibv_device_attr limits_{};
    engine::features features_;
    const bool may_use_blueflame_;
    mutable std::once_flag first_cq_; // which is needed to find the BlueFlame page
    mutable std::optional<engine::blueflame_page> blueflame_;
    mutable std::mutex facts_lock_;
    mutable port_facts facts_;
    std::optional<device_events> events_;
};

} // namespace mlx4
