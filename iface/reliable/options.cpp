// SPDX-License-Identifier: BSD-3-Clause
// Checks the settings of rc_mlx4 and xrc_mlx4, and derives the sizes of their queues.
#include "iface/reliable/options.h"

#include <cmath>

namespace mlx4 {
namespace {

engine::connection timers_of(const interface& iface, const rc_settings& rc) {
    const range_check& check = iface.check();
    const ibv_device_attr& limits = iface.adapter().limits();
    const unsigned most_reads = std::min(limits.max_qp_rd_atom, limits.max_qp_init_rd_atom);
    const auto reads = static_cast<uint8_t>(
        check.count_or("MAX_RD_ATOMIC", rc.max_rd_atomic, 1, most_reads, most_reads));
    // As for UCX's own transports, a time-out of 0 is none.
    const double timeout = check.seconds("TIMEOUT", rc.timeout, 0, forever);
    return {.reads_sent = reads,
            .reads_served = reads,
            .timeout = engine::encode_timeout(timeout > 0 ? timeout : forever),
            .retries = static_cast<uint8_t>(check.count_or("RETRY_COUNT", rc.retry_count, 0, 7)),
            .rnr_delay =
                engine::encode_rnr_delay(check.seconds("RNR_TIMEOUT", rc.rnr_timeout, 0, forever)),
            .rnr_retries =
                static_cast<uint8_t>(check.count_or("RNR_RETRY_COUNT", rc.rnr_retry_count, 0, 7))};
}

// A message in an eager ring is aligned only to 8 bytes, and no handler can keep it.
bool suits_rings(const uct_iface_params_t& params, const receive_sizes& receive) {
    constexpr unsigned least_buffers = 1024; // below that, the user wants senders stopped early
    const size_t alignment =
        (params.field_mask & UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT) != 0 ? params.am_alignment : 1;
    const size_t offset = (params.field_mask & UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET) != 0
                              ? params.am_align_offset
                              : 0;
    return alignment - 1 < sizeof(uint64_t) && offset % alignment == 0 &&
           receive.max_buffers >= least_buffers;
}

ring_sizes rings_of(const interface& iface, const ring_settings& settings, unsigned max_poll) {
    const range_check& check = iface.check();
    // An eager ring relies on an RDMA write's last byte landing last, which takes both the adapter
    // and x86-64.
#ifdef __x86_64__
    const unsigned usual = iface.adapter().features().lands_writes_in_order ? 12 : 0;
#else
    constexpr unsigned usual = 0;
#endif
    const unsigned bytes = check.count_or("EAGER_RING_SIZE", settings.size, eager_ring::least_size,
                                          eager_ring::most_size);
    return {.most_rings = check.count_or("EAGER_RINGS", settings.count, 0, 64, usual),
            .bytes = bytes / 16 * 16,
            .max_poll = max_poll};
}

} // namespace

reliable_options::reliable_options(const interface& iface, const reliable_settings& settings,
                                   const uct_iface_params_t& params) {
    constexpr unsigned most_slots = 8192;
    constexpr unsigned most_cqes = 1U << 20;
    const range_check& check = iface.check();
    const rc_settings& rc = settings.rc;
    const ib_settings& ib = rc.ib;

    // The length includes the headroom, so that a power of two is not doubled.
    send.queue_slots = std::max(
        32U, std::bit_ceil(check.count_or("TX_QUEUE_LEN", ib.tx_queue_len, 1, most_slots)));
    send.signal_period =
        std::max(check.count_or("TX_CQ_MODERATION", rc.tx_cq_moderation, 0, most_slots), 1U);
    send.segment_size = check.count_or("SEG_SIZE", ib.seg_size, 256, 1U << 20);
    send.max_buffers = check.count_or("TX_MAX_BUFS", ib.tx_max_bufs, 1, UINT_MAX);
    send.buffer_growth = check.count_or("TX_BUFS_GROW", ib.tx_bufs_grow, 1, 1U << 16);

    receive.max_buffers = check.count_or("RX_MAX_BUFS", ib.rx_max_bufs, 8, UINT_MAX);
    // One WQE and one buffer are the list's tail.
    receive.max_posted = std::min(check.count_or("RX_QUEUE_LEN", ib.rx_queue_len, 8,
                                                 iface.adapter().limits().max_srq_wr + 1),
                                  receive.max_buffers) -
                         1;
    max_poll = check.count_or("RX_MAX_POLL", ib.rx_max_poll, 1, 1024);
    rings = rings_of(iface, settings.rings, max_poll);
    rings.most_rings = suits_rings(params, receive) ? rings.most_rings : 0;

    // Enough for each endpoint that the transport is meant for to be rarely signalled.
    const size_t endpoints = std::clamp<size_t>(ib.base.max_num_eps, 64, 2048);
    cq_entries = check.count_or("TX_CQ_LEN", rc.tx_cq_len, 16, most_cqes, 32 * endpoints);
    credit_window = rc.fc_enable != 0 ? check.count_or("FC_WND_SIZE", rc.fc_wnd_size, 2, 32768) : 0;

    timers = timers_of(iface, rc);
    give_up_after = from_seconds(timers.timeout == 0
                                     ? forever
                                     : std::ldexp(4.096e-6, timers.timeout) * (timers.retries + 1));
    control.peer_timeout =
        from_seconds(check.seconds("CHANNEL_TIMEOUT", settings.channel.timeout, 0.1, forever));
    control.close_timeout =
        from_seconds(check.seconds("CLOSE_TIMEOUT", settings.channel.close_timeout, 0, 3600));
}

} // namespace mlx4
