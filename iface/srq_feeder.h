// SPDX-License-Identifier: BSD-3-Clause
// Keeps an interface's SRQ stocked. A WQE keeps its buffer and goes straight back into the list,
// unless the handler keeps the buffer.
#pragma once

#include "engine/cqe.h"
#include "iface/interface.h"
#include "iface/receive_pool.h"

namespace mlx4 {

struct receive_sizes {
    unsigned max_posted;
    unsigned max_buffers;
};

class srq_feeder {
public:
    // `where` names the XRC domain and the CQ, or neither.
    srq_feeder(interface& iface, const receive_layout& layout, const receive_sizes& sizes,
               engine::srq_spec where);

    ibv_srq* srq() const noexcept { return srq_.get(); }
    uint32_t srqn() const noexcept { return srq_.number(); }

    // Gives the message to the handler `id`.
    MLX4_INLINE void deliver(const abi::base_iface& iface, const engine::cqe& entry,
                             unsigned id) noexcept {
        auto& wqe = srq_.single(entry.wqe_index);
        void* payload = reinterpret_cast<void*>(wqe.buffer.address.host());
        if (iface.invoke_am(id, payload, entry.length.host(), pool_.am_flags()) == UCS_INPROGRESS)
            [[unlikely]] {
            replace_buffer(entry.wqe_index);
        } else {
            srq_.append(entry.wqe_index, wqe.link);
        }
    }

    void recycle(const engine::cqe& entry) noexcept {
        srq_.append(entry.wqe_index, srq_.single(entry.wqe_index).link);
    }

    // Tells the adapter. Returns how many WQEs were new to it.
    unsigned publish() noexcept {
        srq_.publish();
        return static_cast<uint16_t>(srq_.counter() - std::exchange(published_, srq_.counter()));
    }

    // The buffers that are posted, or will be as soon as their messages are handled.
    unsigned stock() const noexcept { return stock_; }
    // Adds buffers, as far as the limits allow, until there are `wanted` or as many as before.
    void restock(unsigned wanted = 0) noexcept;

private:
    void replace_buffer(be16 index) noexcept;
    engine::data_seg segment_for(receive_buffer& buffer) const noexcept;

    engine::shared_receive_queue srq_;
    uint16_t published_ = 0;
    unsigned stock_ = 0;
    unsigned wanted_;
    unsigned max_posted_;
    uint32_t payload_size_;
    attention& attention_;
    receive_pool pool_;
};

} // namespace mlx4
