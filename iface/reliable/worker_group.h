// SPDX-License-Identifier: BSD-3-Clause
// The RC and XRC interfaces of one UCP worker, which together keep its atomics right.
//
// Each worker picks one port for the atomics on its memory, without asking its peers. A peer that
// cannot reach that port, or lacks the plug-in, sends software atomics instead. Three things
// follow:
//   - those must run in the same adapter as the others;
//   - one side of a connection may have a lane for atomics that the other lacks;
//   - a put and the atomic after it may leave through different interfaces, or reach the peer
//     through different ports.
#pragma once

#include "iface/interface.h"

#include <thread>

namespace mlx4 {

class worker_group {
public:
    // An interface's place in its worker's group. It is empty if the user is not UCP.
    class member {
    public:
        // `is_one_sided`: a peer can use the interface without a lane from it. Throws.
        member(interface& iface, bool is_one_sided);
        ~member();
        member(const member&) = delete;
        member& operator=(const member&) = delete;

        // Whether the interface may advertise the adapter's atomics.
        bool offers_atomics() const noexcept { return offers_atomics_; }

        // Call it when the interface gets its first endpoint or sender.
        void mark_used() noexcept { is_used_ = true; }

        // Whether the worker has an interface on another port too.
        bool has_other_ports() const noexcept {
            return group_ != nullptr && group_->has_several_ports_;
        }
        void on_peer_with_several_ports() noexcept { has_peer_with_several_ports_ = true; }

        // The part of an interface's fence that orders it with the others. It may call progress.
        MLX4_INLINE ucs_status_t fence() noexcept {
            return group_ != nullptr && is_used_ ? group_->fence(*this) : UCS_OK;
        }

        // Whether the present call of the interface's flush stands for a fence: see fence_worker().
        bool is_flushed_for_fence() const noexcept {
            return group_ != nullptr &&
                   group_->fencing_thread_.load() == std::this_thread::get_id();
        }

    private:
        friend class worker_group;

        interface& iface_;
        const bool is_one_sided_;
        bool offers_atomics_ = true;
        std::atomic<bool> is_used_{false};
        std::atomic<bool> has_peer_with_several_ports_{false};
        worker_group* group_ = nullptr;
    };

    // For the loader, which calls it for each of UCP's wire-up messages. Returns `resources`, or
    // `scratch` filled with those that the message must list.
    static const void* wireup_resources(void* ep, uint8_t type, const void* resources,
                                        uint64_t* scratch) noexcept;

    // For the loader, in place of ucp_worker_fence(), which is `ucp_fence`.
    static ucs_status_t fence_worker(void* worker, ucs_status_t (*ucp_fence)(void*)) noexcept;

    explicit worker_group(const abi::ucp_worker& worker) noexcept : worker_(worker) {}

private:
    struct choice {
        member* server = nullptr;          // an interface through which the worker takes atomics
        std::optional<unsigned> one_sided; // UCP's index of it, if it is XRC
    };

    static abi::atomic_verdict serve(void* worker, const abi::software_atomic& request) noexcept;
    const choice& atomics_choice() noexcept;
    const member* first_in_use() const noexcept;
    bool has_several_ways(const member& first) noexcept;
    ucs_status_t fence(const member& caller) noexcept;

    abi::ucp_worker worker_;
    std::vector<member*> members_; // changes only while the worker is created or destroyed
    choice choice_;                // written once, under the worker's lock
    std::atomic<bool> has_chosen_{false};
    bool has_several_ports_ = false;
    const bool is_only_adapter_ = is_only_rdma_device();
    std::atomic<std::thread::id> fencing_thread_;
};

} // namespace mlx4
