// SPDX-License-Identifier: BSD-3-Clause
// Builds the two SRQs, and the CQ of a later pair.
#include "iface/xrc/srq_pair.h"

#include "md/pinning.h"

namespace mlx4 {
namespace {

std::unique_ptr<watched_cq> cq_for(interface& iface, const srq_pair::spec& wanted) {
    if (wanted.cq != nullptr) {
        return nullptr;
    }
    return std::make_unique<watched_cq>(iface, srq_pair::cq_entries(wanted.sizes.credits),
                                        [&iface](lock_proof) { iface.signal().raise(); });
}

// An SRQ's WQEs are pinned from the start, so it gets none that could never have a buffer.
receive_sizes large_sizes_for(const srq_pair::spec& wanted) noexcept {
    const size_t pinnable = std::max<size_t>(
        spare_lockable_bytes() / wanted.large_layout.payload_size, 2 * srq_grower::headroom - 1);
    return {static_cast<unsigned>(
                std::min<size_t>({wanted.large.max_posted, wanted.sizes.credits, pinnable})),
            wanted.large.max_buffers};
}

} // namespace

srq_pair::srq_pair(interface& iface, const spec& wanted)
    : own_cq_(cq_for(iface, wanted)),
      own_reader_(own_cq_ ? engine::cq_reader(own_cq_->queue()) : engine::cq_reader()),
      reader_(own_cq_ ? own_reader_ : *wanted.reader), cq_(own_cq_ ? own_cq_->queue() : *wanted.cq),
      grower_(iface),
      small_(iface, wanted.small_layout, {wanted.sizes.credits, wanted.large.max_buffers},
             {.domain = wanted.domain, .cq = cq_.get()}),
      large_(iface, wanted.large_layout, large_sizes_for(wanted),
             {.domain = wanted.domain,
              .cq = cq_.get(),
              .context = static_cast<event_listener*>(&grower_)}),
      budget_(*this, wanted.sizes) {
    grower_.attach(large_, cq_);
}

srq_pair::~srq_pair() {
    grower_.detach();
    delete next();
}

// The small buffers at least double, up to a bound, since each step is a registration.
unsigned srq_pair::provide(unsigned wanted) noexcept {
    constexpr unsigned longest_unasked_step = 1024;
    if (const unsigned stock = small_.stock(); wanted > stock) {
        small_.grow_to(std::max(wanted, stock + std::min(stock, longest_unasked_step)),
                       need::speed);
    }
    grower_.allow(std::min(wanted, small_.stock()));
    return small_.stock();
}

void srq_pair::prepare_for_sender(lock_proof) {
    const unsigned needed = budget_.lent() + credit_budget::least_window;
    provide(needed + credit_budget::usual_window);
    small_.grow_to(needed, need::liveness);
}

// A stopped rank cannot grow its SRQ, so many senders with small windows get the headroom at once.
void srq_pair::admit(lock_proof, allowance& sender) noexcept {
    budget_.admit(sender);
    const unsigned wanted = budget_.lent() > large_.stock() ? srq_grower::headroom : 0;
    large_.grow_to(std::max(sender.credits(), wanted), need::speed);
}

bool srq_pair::prepare_to_sleep(lock_proof held) noexcept {
    own_cq_->arm(held, own_reader_, engine::cq_reader::wake_on::any);
    return !own_reader_.ready();
}

} // namespace mlx4
