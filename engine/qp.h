// SPDX-License-Identifier: BSD-3-Clause
// Creates QPs and moves them through their states.
#pragma once

#include "engine/objects.h"

#include <array>

namespace mlx4::engine {

// libmlx4 adds so many slots to a send queue of our longest requests, and then rounds it up to a
// power of two.
inline constexpr unsigned send_headroom = 9;

struct qp_spec {
    ibv_qp_type type = IBV_QPT_RC;
    ibv_pd* pd = nullptr;
    ibv_cq* send_cq = nullptr;
    ibv_cq* receive_cq = nullptr;
    ibv_srq* srq = nullptr;
    unsigned send_depth = 0;
    unsigned send_segments = 1;
    unsigned inline_bytes = 0;
    unsigned receive_depth = 0;
    unsigned receive_segments = 1;
    unsigned inline_receive_bytes = 0;
    void* context = nullptr; // comes back with the QP's asynchronous events
};

// Throws EINVAL, naming the limit, for a size that the adapter does not offer.
qp_ptr create_qp(const ibv_device_attr& limits, const qp_spec& spec);

qp_ptr create_xrc_target(ibv_xrcd* domain);
// Another handle on a target QP, which lives until the last one is closed. Null if it is gone.
qp_ptr open_xrc_target(ibv_xrcd* domain, uint32_t qpn);

// What tells one path from another.
using path_key = std::pair<std::array<uint8_t, 16>, std::array<uint16_t, 8>>;
inline path_key key_of(const ibv_ah_attr& path) noexcept {
    return {std::to_array(path.grh.dgid.raw),
            {path.dlid, path.port_num, path.sl, path.src_path_bits, path.is_global,
             path.grh.sgid_index, path.grh.hop_limit, path.grh.traffic_class}};
}

struct connection {
    ibv_ah_attr path{};
    ibv_mtu mtu = IBV_MTU_1024;
    uint32_t remote_qpn = 0;
    uint32_t send_psn = 0;
    uint32_t receive_psn = 0;
    uint8_t reads_sent = 1;   // outstanding reads and atomics; at most the peer's reads_served
    uint8_t reads_served = 1; // with 0, the QP refuses both
    uint8_t timeout = 0;      // see encode_timeout
    uint8_t retries = 7;
    uint8_t rnr_delay = 0;   // see encode_rnr_delay
    uint8_t rnr_retries = 7; // 7 is for ever
};

// RESET to INIT, which leaves no valid WQE in the send queue. Only a UD QP uses `qkey`.
void bind_to_port(ibv_qp* qp, uint8_t port, uint16_t pkey_index, uint32_t qkey = 0);
// INIT to RTS, for the connected types.
void connect(ibv_qp* qp, const connection& to);
// INIT to RTS, for UD and raw Ethernet.
void make_ready(ibv_qp* qp);
// To ERR or RESET. Returns an errno value, since callers are already dealing with a failure.
int force_state(ibv_qp* qp, ibv_qp_state state) noexcept;

// The smallest codes that wait at least `seconds`. An infinite timeout disables the timer.
uint8_t encode_timeout(double seconds) noexcept;
uint8_t encode_rnr_delay(double seconds) noexcept;

} // namespace mlx4::engine
