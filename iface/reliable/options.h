// SPDX-License-Identifier: BSD-3-Clause
// The settings of rc_mlx4 and xrc_mlx4, checked, and the sizes of queues that follow from them.
#pragma once

#include "iface/reliable/control_channel.h"
#include "iface/reliable/ring_set.h"
#include "iface/reliable/send_resources.h"
#include "iface/reliable/srq_feeder.h"

namespace mlx4 {

// A short message that does not fit into a WQE is copied, as a packed one is. But it saves UCP a
// request, and so some hundred instructions.
inline constexpr unsigned max_short_message = eager_ring::max_message;

struct reliable_options {
    reliable_options(const interface& iface, const reliable_settings& settings,
                     const uct_iface_params_t& params);

    send_sizes send;
    receive_sizes receive;
    ring_sizes rings;
    control_options control;
    unsigned cq_entries; // for sends
    unsigned max_poll;
    unsigned credit_window; // 0 turns RC's flow control off
    engine::connection timers;
    duration give_up_after; // how long the adapter tries a silent peer
};

} // namespace mlx4
