// SPDX-License-Identifier: BSD-3-Clause
// The send queue of an XRC initiator QP, which several endpoints share. It knows whose each
// request is, so that one endpoint can be flushed, or its requests replayed after another's
// failure.
#pragma once

#include "iface/reliable/send_queue.h"

namespace mlx4 {

class shared_queue final : public send_queue {
public:
    shared_queue(send_resources& resources, queue_user& user)
        : send_queue(resources, user, IBV_QPT_XRC_SEND, nullptr), owners_(requests_) {}

    // The fast path may be taken unless another endpoint has a read or an atomic outstanding.
    MLX4_INLINE bool lets_pass(const uct_ep_t& ep) const noexcept {
        if (fetcher_ == nullptr) [[likely]] {
            return true;
        }
        forget_memory();
        return fetcher_ == &ep;
    }
    MLX4_INLINE void set_owner(engine::request_writer posted, const uct_ep_t& ep) noexcept {
        owners_.of(posted) = &ep;
    }

    // A write may overtake a read. If that read then fails, nobody could tell whether the write
    // ran, and so whether to replay it. Therefore a request is fenced behind another endpoint's
    // read or atomic, unless it is a read too, which can be repeated without harm.
    void post_for(const uct_ep_t* ep, engine::saved_request& request, tx_op* op,
                  origin from) noexcept {
        const void* const fetcher = unfenced_fetcher();
        const bool follows_another = fetcher != nullptr && fetcher != ep;
        request.flags.fence |=
            follows_another && !request.shape.is_read() && !request.shape.is_nop();
        post(request, op, from);
        owners_.at(requests_.head() - 1) = ep;
        if (request.shape.fetches() && (request.flags.fence || !follows_another)) {
            fetcher_ = ep;
        }
    }

    // Null for a NOP.
    const uct_ep_t* owner_at(uint16_t index) const noexcept { return owners_.at(index); }

    bool has_work_of(const uct_ep_t& ep) noexcept {
        for (uint16_t index = requests_.head(); index != requests_.tail();) {
            if (owner_at(--index) == &ep) {
                return true;
            }
        }
        return ops().find([&](const tx_op& op) { return op.owner == &ep; }) != nullptr;
    }

private:
    void post_signal(engine::saved_request& request, origin from) noexcept override {
        post_for(from == origin::user ? owner_at(requests_.head() - 1) : nullptr, request, nullptr,
                 from);
    }

    engine::request_labels<const uct_ep_t> owners_;
};

} // namespace mlx4
