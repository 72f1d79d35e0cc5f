// SPDX-License-Identifier: BSD-3-Clause
// Hands receive buffers to the adapter's library, in batches.
#include "engine/verbs/receive_queues.h"

namespace mlx4::engine {
namespace {

// Calls `post` with chains of requests, until `fill` has no further buffer to put in one. A queue
// never gets more than it was created for, so only a failed adapter refuses, and that raises an
// event of its own.
void post_in_batches(auto&& fill, auto&& post) noexcept {
    std::array<ibv_recv_wr, 32> batch;
    for (size_t count = batch.size(); count == batch.size();) {
        for (count = 0; count < batch.size() && fill(batch[count]); ++count) {
            batch[count].num_sge = 1;
            batch[count].next = batch.data() + count + 1;
        }
        if (ibv_recv_wr* refused = nullptr; count > 0) {
            batch[count - 1].next = nullptr;
            post(batch.data(), &refused);
        }
    }
}

} // namespace

void receive_wq::publish() noexcept {
    post_in_batches(
        [this](ibv_recv_wr& request) {
            if (published_ == head_) {
                return false;
            }
            request.wr_id = published_;
            request.sg_list = &at(published_++).piece();
            return true;
        },
        [this](ibv_recv_wr* first, ibv_recv_wr** refused) { ibv_post_recv(qp_, first, refused); });
}

shared_receive_queue::shared_receive_queue(const ibv_device_attr& limits, const srq_spec& spec)
    : srq_(create_srq(limits, spec)), slots_(spec.depth) {
    for (srq_chain::link& each : slots_) {
        free_.push(each);
    }
}

bool shared_receive_queue::add(local_buffer memory, srq_chain& chain) noexcept {
    if (free_.empty()) {
        return false;
    }
    srq_chain::link& fresh = free_.pop();
    fresh.buffer = posted_buffer(memory);
    chain.push(fresh);
    return true;
}

void shared_receive_queue::append(srq_chain& chain) noexcept {
    post_in_batches(
        [&](ibv_recv_wr& request) {
            if (chain.empty()) {
                return false;
            }
            srq_chain::link& next = chain.pop();
            request.wr_id = &next - slots_.data();
            request.sg_list = &next.buffer.piece();
            return true;
        },
        [this](ibv_recv_wr* first, ibv_recv_wr** refused) {
            ibv_post_srq_recv(get(), first, refused);
        });
}

} // namespace mlx4::engine
