// SPDX-License-Identifier: BSD-3-Clause
// The commands by which a driver creates, modifies and destroys the card's contexts. The driver
// chooses the numbers, and destroys a context only once no other refers to it. To query a context,
// it reads it. All of these need the fabric's lock.
#pragma once

#include "sim/fabric/fabric.h"

namespace mlx4sim {

// Each returns null if the number is taken, or if the fabric has no room.
memory_key* create_key(adapter& card, const key_context& wanted);
cq* create_cq(adapter& card, uint32_t cqn, const cq_context& wanted);
srq* create_srq(adapter& card, uint32_t srqn, const srq_context& wanted);
qp* create_qp(adapter& card, const qp_context& wanted); // in RESET
steering_rule* create_rule(adapter& card, const steering_context& wanted);

// The QP with exactly this number, or null.
qp* find_qp(const adapter& card, uint32_t qpn);

// Takes a QP to another state. The driver has checked that the transition exists.
void modify_qp(qp& queue, ibv_qp_state target, const qp_attributes& attr);

// Asks for one event, once fewer than `limit` WQEs are posted.
inline void arm_srq(srq& queue, uint32_t limit) {
    queue.limit = limit;
}

// False, with nothing changed, if the CQEs that are still unread would not fit.
bool resize_cq(cq& queue, const ring& replacement);

// False, with nothing changed, for a region that has windows bound to it.
bool destroy(memory_key& key);
void destroy(cq& queue);
void destroy(srq& queue);
void destroy(qp& queue);
void destroy(steering_rule& rule);

// Forgets every context, and ends a catastrophic error.
void reset_adapter(adapter& card);

} // namespace mlx4sim
