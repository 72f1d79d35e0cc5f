// SPDX-License-Identifier: BSD-3-Clause
// The interfaces' settings as UCX's parser fills them. uct_mlx4/settings.cpp has their names.
#pragma once

#include "md/port.h"

namespace mlx4 {

// Also set by UCX_IB_*.
struct ib_settings {
    abi::iface_config base;
    port_settings port;
    size_t seg_size;
    unsigned long tx_queue_len;
    unsigned long tx_max_bufs;
    unsigned long tx_bufs_grow;
    size_t tx_inline_resp;
    unsigned long rx_queue_len;
    unsigned long rx_max_bufs;
    unsigned long rx_max_poll;
};

// Also set by UCX_RC_*.
struct rc_settings {
    ib_settings ib;
    unsigned long max_rd_atomic;
    double timeout;
    unsigned long retry_count;
    double rnr_timeout;
    unsigned long rnr_retry_count;
    int fc_enable;
    unsigned long fc_wnd_size;
    unsigned long tx_cq_moderation;
    unsigned long tx_cq_len;
};

// Also set by UCX_MLX4_*.
struct channel_settings {
    double timeout; // ud_mlx4 has UCX's own setting instead
    double close_timeout;
};

// Also set by UCX_MLX4_*.
struct ring_settings {
    unsigned long count;
    size_t size;
};

// Of rc_mlx4 and xrc_mlx4.
struct reliable_settings {
    rc_settings rc;
    channel_settings channel;
    ring_settings rings;
};

struct xrc_settings {
    reliable_settings reliable;
    unsigned long rx_small_queue_len;
};

struct ud_settings {
    // Also set by UCX_UD_*.
    struct inherited {
        ib_settings ib;
        double timeout;
        double timer_tick;
        double timer_backoff;
        double async_timer_tick;
        unsigned long max_window;
    } ud;
    channel_settings channel;
};

} // namespace mlx4
