// SPDX-License-Identifier: BSD-3-Clause
// An endpoint of ud_mlx4. It is small: all protocol state is in the link that it uses.
#pragma once

#include "ep/iov.h"
#include "iface/pending.h"
#include "iface/ud_iface.h"

namespace mlx4 {

class ud_ep final : public ud_member {
public:
    // Needs the lock.
    ud_ep(ud_iface& home, const uct_ep_params_t& params);

    static ud_ep& from(uct_ep_h handle) noexcept { return static_cast<ud_ep&>(*handle); }
    MLX4_INLINE ud_iface& owner() const noexcept { return abi::base_iface::from<ud_iface>(iface); }

    // Each of these takes the lock.
    static ucs_status_t am_short(uct_ep_h handle, uint8_t id, uint64_t header, const void* payload,
                                 unsigned length) noexcept;
    static ucs_status_t am_short_iov(uct_ep_h handle, uint8_t id, const uct_iov_t* iov,
                                     size_t count) noexcept;
    static ssize_t am_bcopy(uct_ep_h handle, uint8_t id, uct_pack_callback_t pack, void* arg,
                            unsigned flags) noexcept;
    static ucs_status_t am_zcopy(uct_ep_h handle, uint8_t id, const void* header,
                                 unsigned header_length, const uct_iov_t* iov, size_t count,
                                 unsigned flags, uct_completion_t* completion) noexcept;

    ucs_status_t pending_add(uct_pending_req_t& request, unsigned flags) noexcept;
    void pending_purge(uct_pending_purge_callback_t callback, void* arg) noexcept;
    ucs_status_t flush(unsigned flags, uct_completion_t* completion) noexcept;
    static ucs_status_t fence() noexcept { return UCS_OK; } // the link keeps all in order
    ucs_status_t check() noexcept;
    ucs_status_t invalidate() noexcept;
    bool is_connected(const abi::peer_address& peer) noexcept;
    void destroy() noexcept;

private:
    enum class state : uint8_t {
        open,
        invalidated, // fails in the next progress
        peer_gone,   // which is no failure until there is something to send
        failing,     // not reported yet
        closed,
        destroyed, // while progress was calling back on its behalf
    };

    MLX4_INLINE packet* admit(uint8_t id, bool large, ucs_status_t& status) noexcept;
    MLX4_INLINE ucs_status_t send_inline(uint8_t id, size_t length, auto&& fill) noexcept;
    MLX4_INLINE static ucs_status_t am_short_inline(uct_ep_h handle, uint8_t id, uint64_t header,
                                                    const void* payload, unsigned length) noexcept;
    static ucs_status_t am_short_common(uct_ep_h handle, uint8_t id, uint64_t header,
                                        const void* payload, unsigned length) noexcept;
    static ucs_status_t am_short_uncommon(uct_ep_h handle, uint8_t id, uint64_t header,
                                          const void* payload, unsigned length) noexcept;
    static ucs_status_t am_short_any(uct_ep_h handle, uint8_t id, uint64_t header,
                                     const void* payload, unsigned length) noexcept;
    ucs_status_t admit_carefully(uint8_t id) noexcept;
    ucs_status_t pass_gate() noexcept;
    bool can_send() const noexcept;
    void wait() noexcept;
    void fail(link_loss loss) noexcept;
    void remember_peer(const link& peer) noexcept;
    void leave_link() noexcept;

    unsigned serve() noexcept override;
    bool can_be_served_asynchronously() const noexcept override;
    void on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept override;

    pending_queue pending_;
    state state_ = state::open;
    link_loss loss_ = link_loss::none;
    bool is_clear_ = true; // open, and nothing is pending
    bool is_served_ = false;
    std::unique_ptr<peer_name> lost_peer_;
};

} // namespace mlx4
