// SPDX-License-Identifier: BSD-3-Clause
// Builds a bank's queues.
#include "iface/xrc/bank.h"

namespace mlx4 {
namespace {

// Each CQE stands for a posted buffer, and the reader publishes before the buffers go back.
std::unique_ptr<watched_cq> cq_for(interface& iface, const xrc_bank::spec& wanted) {
    if (wanted.cq != nullptr) {
        return nullptr;
    }
    return std::make_unique<watched_cq>(iface, wanted.sizes.small + wanted.sizes.large,
                                        [&iface](lock_proof) { iface.signal().raise(); });
}

} // namespace

xrc_bank::xrc_bank(interface& iface, const spec& wanted)
    : own_cq_(cq_for(iface, wanted)),
      own_reader_(own_cq_ ? engine::cq_reader(own_cq_->queue()) : engine::cq_reader()),
      reader_(own_cq_ ? own_reader_ : *wanted.reader),
      small_(iface, wanted.small_layout, {wanted.sizes.small, wanted.max_buffers},
             {.domain = wanted.domain, .cq = own_cq_ ? own_cq_->queue().get() : wanted.cq}),
      large_(iface, wanted.large_layout, {wanted.sizes.large, wanted.max_buffers},
             {.domain = wanted.domain, .cq = own_cq_ ? own_cq_->queue().get() : wanted.cq}),
      budget_(*this, wanted.sizes) {}

xrc_bank::~xrc_bank() {
    delete next();
}

void xrc_bank::prepare_seat(lock_proof) {
    const unsigned needed = budget_.small_lent() + credit_budget::least_window;
    small_.grow_to(needed + credit_budget::usual_window, need::speed);
    small_.grow_to(needed, need::liveness);
}

bool xrc_bank::prepare_to_sleep(lock_proof held) noexcept {
    own_cq_->arm(held, own_reader_, engine::cq_reader::wake_on::any);
    return !own_reader_.ready();
}

} // namespace mlx4
