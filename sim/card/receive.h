// SPDX-License-Identifier: BSD-3-Clause
// Takes receive WQEs from a QP's ring or from an SRQ's list.
#pragma once

#include "sim/card/completion.h"
#include "sim/card/dma.h"

namespace mlx4sim {

// The WQE that the next message for a QP would use. Nothing is consumed before complete().
class next_receive {
public:
    // `source` is the QP's SRQ, or the one that an XRC request names, or null.
    next_receive(qp& queue, srq* source);

    bool posted() const { return posted_; }
    bool receiver_died() const { return memory().gone; }

    // Writes a message `skip` bytes into the buffers. Returns none also if a process has died.
    syndrome place(const scatter_list& message, uint64_t skip = 0);
    bool placed() const { return placed_; }

    // Writes a message over the WQE itself, if the QP asked for that and it fits.
    bool place_inline(const scatter_list& message);

    void complete(cqe& entry);
    void fail(syndrome why) { complete(cqe(queue_).failed(why)); }

private:
    static constexpr size_t max_stride = 512;

    address_space& memory() const {
        return *(source_ != nullptr ? source_->memory : queue_.memory);
    }
    bool read_from_ring();
    bool read_from_list();
    void consume_from_list();

    qp& queue_;
    srq* source_;
    bool posted_;
    bool placed_ = false;
    uint8_t bytes_[max_stride];
};

// Follows the links of the WQEs that were posted to an SRQ since the last call.
void take_posted(srq& list);

// Gives every WQE of a failed QP's own receive queue a flush CQE.
void flush_receives(qp& queue);

} // namespace mlx4sim
