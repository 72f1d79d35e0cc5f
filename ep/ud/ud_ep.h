// SPDX-License-Identifier: BSD-3-Clause
// An endpoint of ud_mlx4. It is small: all protocol state is in the link that it uses.
#pragma once

#include "ep/ep_state.h"
#include "iface/ud/ud_iface.h"
#include "md/iov.h"

namespace mlx4 {

class ud_ep final : public endpoint {
public:
    ud_ep(lock_proof held, ud_iface& home, const uct_ep_params_t& params);

    static ud_ep& from(uct_ep_h handle) noexcept { return static_cast<ud_ep&>(*handle); }
    MLX4_INLINE ud_iface& owner() const noexcept { return abi::base_iface::from<ud_iface>(iface); }

    // The operations. Each takes the lock.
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
    ucs_status_t check(uct_completion_t* completion = nullptr) noexcept;
    ucs_status_t invalidate() noexcept;
    bool is_connected(const abi::peer_address& peer) noexcept;
    void destroy() noexcept;

private:
    using phase = ep_state::phase;
    struct short_send;

    MLX4_INLINE packet* admit(lock_proof held, uint8_t id, uint8_t pool,
                              ucs_status_t& status) noexcept;
    MLX4_INLINE ucs_status_t send_inline(uint8_t id, size_t length, auto&& fill) noexcept;
    ucs_status_t admit_slowly(lock_proof held, uint8_t id) noexcept;
    void fail_if_peer_gone(lock_proof held) noexcept;
    std::optional<wait_reason> what_is_lacking(lock_proof held) const noexcept;
    void wait_for(lock_proof held, wait_reason lacking) noexcept;
    unsigned dispatch_pending(lock_proof held) noexcept;
    void fail(lock_proof held, const failure& cause) noexcept;
    void remember_peer(lock_proof held, const link& peer) noexcept;
    void leave_link(lock_proof held) noexcept;

    unsigned serve() noexcept override;
    bool may_be_served_asynchronously() const noexcept override;
    void on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept override;

    ep_state state_;
    bool is_served_ = false; // serve() is running, so a callback must not free the endpoint
    std::unique_ptr<peer_name> lost_peer_; // for the report, since the link is gone by then
};

} // namespace mlx4
