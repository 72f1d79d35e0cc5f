// SPDX-License-Identifier: BSD-3-Clause
// The interface of ud_mlx4: active messages on the UD channel.
//
// UCX's asynchronous thread serves the channel too, so everything here is under the lock. That
// thread calls only the handlers and pending requests that allow it, and leaves the rest to
// progress.
#pragma once

#include "iface/channel/channel.h"
#include "iface/scheduler.h"

namespace mlx4 {

class ud_iface final : public interface, channel_client {
public:
    using settings = ud_settings;

    static constexpr unsigned max_header = 128;

    ud_iface(const iface_request& request, const settings& chosen);
    ~ud_iface();

    MLX4_INLINE channel& links(lock_proof) noexcept { return channel_; }
    const channel_address& address() const noexcept { return channel_.address(); }
    unsigned max_message() const noexcept { return max_message_; }

    void query(uct_iface_attr_t& attr) const noexcept;
    unsigned progress() noexcept;
    ucs_status_t flush(unsigned flags, uct_completion_t* completion) noexcept;
    static ucs_status_t fence() noexcept { return UCS_OK; } // one link keeps all in order
    ucs_status_t arm(unsigned events) noexcept;

    // Before an endpoint is created.
    void activate(lock_proof) noexcept { acquire_blueflame(); }
    // An endpoint is always in one queue: the scheduler's, its link's, or one of these two.
    scheduler& turns(lock_proof) noexcept { return turns_; }
    void set_idle(lock_proof, endpoint& ep) noexcept { idle_.push_back(ep); }
    void wait_for_packets(lock_proof, endpoint& ep) noexcept { lacking_packets_.push_back(ep); }

    // Completions are queued, since only progress may call them.
    void complete_later(lock_proof, const link_user* owner, uct_completion_t& completion,
                        ucs_status_t status) noexcept;
    bool has_completions_of(lock_proof, const link_user& owner) const noexcept;
    void complete_now(lock_proof, const link_user& owner) noexcept;

private:
    struct due_completion {
        const link_user* owner;
        uct_completion_t* completion; // null once it is called
        ucs_status_t status;
    };

    MLX4_INLINE disposition deliver(const message& item) noexcept;
    unsigned attend(lock_proof) noexcept;
    unsigned deliver_backlog() noexcept;
    unsigned call_completions() noexcept;
    void wake(endpoint_queue& waiters) noexcept;
    bool serve_asynchronously(lock_proof held) noexcept;

    disposition on_message(link& from, const message& item, bool must_accept) noexcept override;
    void on_finished(link_user* owner, uct_completion_t& completion,
                     ucs_status_t status) noexcept override {
        complete_later(async_guard(lock()), owner, completion, status);
    }
    void on_acknowledged(traffic& flow) noexcept override;
    void on_packet_freed() noexcept override { wake(lacking_packets_); }
    void on_channel_event(lock_proof held) noexcept override;

    unsigned max_message_;
    unsigned max_backlog_;
    unsigned backlog_length_ = 0;
    bool is_asynchronous_ = false; // the caller is not progress, and may make only some callbacks
    bool wakes_for_sends_ = false; // the user sleeps until a send completes
    fifo<receive_buffer> backlog_; // messages for handlers that only progress may call
    std::vector<due_completion> due_;
    scheduler turns_{attention_};
    endpoint_queue idle_;
    endpoint_queue lacking_packets_;
    channel channel_;
};

} // namespace mlx4
