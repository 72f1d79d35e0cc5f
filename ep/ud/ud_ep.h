// SPDX-License-Identifier: BSD-3-Clause
// An endpoint of ud_mlx4. It is small: all protocol state is in the link that it uses.
#pragma once

#include "ep/iov.h"
#include "iface/pending.h"
#include "iface/ud/ud_iface.h"

namespace mlx4 {

class ud_ep final : public ud_member {
public:
    ud_ep(ud_iface& home, const uct_ep_params_t& params);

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
    enum class state : uint8_t {
        open,
        invalidated, // fails in the next progress
        peer_gone,   // which is no failure until there is something to send
        failing,     // until the error handler runs, operations see only a lack of resources
        closed,
        destroyed, // while progress was calling back on its behalf
    };

    struct short_send;

    MLX4_INLINE packet* admit(lock_proof held, uint8_t id, uint8_t pool,
                              ucs_status_t& status) noexcept;
    MLX4_INLINE ucs_status_t send_inline(uint8_t id, size_t length, auto&& fill) noexcept;
    ucs_status_t admit_slowly(lock_proof held, uint8_t id) noexcept;
    ucs_status_t check_state(lock_proof held) noexcept;
    ucs_status_t final_status() const noexcept;
    void set_state(state next) noexcept;
    void update_is_clear() noexcept { is_clear_ = state_ == state::open && pending_.empty(); }
    std::optional<wait_reason> what_is_lacking(lock_proof held) const noexcept;
    void wait_for(lock_proof held, wait_reason lacking) noexcept;
    unsigned dispatch_pending(lock_proof held) noexcept;
    void fail(lock_proof held, link_loss loss) noexcept;
    void remember_peer(lock_proof held, const link& peer) noexcept;
    void leave_link(lock_proof held) noexcept;

    unsigned serve(lock_proof held) noexcept override;
    bool can_be_served_asynchronously() const noexcept override;
    void on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept override;

    pending_queue pending_;
    state state_ = state::open;
    link_loss loss_ = link_loss::none;
    bool is_clear_ = true;   // open, and nothing is pending
    bool is_served_ = false; // serve() is running: a pending request may send, and none may free us
    std::unique_ptr<peer_name> lost_peer_; // for the report, since the link is gone by then
};

} // namespace mlx4
