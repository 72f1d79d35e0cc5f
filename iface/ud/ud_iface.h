// SPDX-License-Identifier: BSD-3-Clause
// The interface of ud_mlx4: active messages on the UD channel.
//
// UCX's asynchronous thread serves the channel too, so everything here is under the lock. That
// thread calls only the handlers and pending requests that allow it, and leaves the rest to
// progress.
#pragma once

#include "iface/channel/channel.h"

namespace mlx4 {

// An endpoint as its interface sees it. It is always on one list: the interface's, or its link's.
class ud_member : public uct_ep_t, public link_user, public window_waiter {
public:
    virtual ~ud_member() = default;

    // Does the next thing that is due, and then waits in the right place. Returns the number of
    // callbacks made.
    virtual unsigned serve(lock_proof) noexcept = 0;
    virtual bool can_be_served_asynchronously() const noexcept = 0;
};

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

    // For endpoints. Throws.
    void attach(lock_proof held, ud_member& ep, const channel_address& peer);
    // Each of these moves the endpoint to another list.
    void set_idle(lock_proof, ud_member& ep) noexcept { idle_.push_back(ep); }
    void set_ready(lock_proof, ud_member& ep) noexcept;
    void leave_to_progress(lock_proof, ud_member& ep) noexcept;
    void wait_for_packets(lock_proof, ud_member& ep) noexcept { lacking_packets_.push_back(ep); }

    // Completions are queued, since only progress may call them.
    void complete_later(lock_proof, const link_user* owner, uct_completion_t& completion,
                        ucs_status_t status) noexcept;
    bool has_completions_of(lock_proof, const link_user& owner) const noexcept;
    void complete_now(lock_proof, const link_user& owner) noexcept;

private:
    using member_list = list<window_waiter, window_waiter>;

    struct due_completion {
        const link_user* owner;
        uct_completion_t* completion; // null once it is called
        ucs_status_t status;
    };

    MLX4_INLINE disposition deliver(const message& item) noexcept;
    unsigned attend(lock_proof held) noexcept;
    unsigned deliver_backlog() noexcept;
    unsigned call_completions() noexcept;
    void wake(member_list& waiters) noexcept;
    unsigned serve_members(lock_proof held) noexcept;
    bool serve_asynchronously(lock_proof held) noexcept;

    disposition on_message(link& from, const message& item, bool must_accept) noexcept override;
    void on_finished(link_user* owner, uct_completion_t& completion,
                     ucs_status_t status) noexcept override {
        complete_later(lock_proof::of_handler(), owner, completion, status);
    }
    void on_acknowledged(traffic& flow) noexcept override;
    void on_packet_freed() noexcept override { wake(lacking_packets_); }
    void on_channel_event() noexcept override;

    unsigned max_message_;
    unsigned max_backlog_;
    unsigned backlog_length_ = 0;
    bool is_asynchronous_ = false; // the caller is not progress, and may make only some callbacks
    bool is_serving_ = false;      // serve_members() is running, and will see who becomes ready
    bool wakes_for_sends_ = false; // the user sleeps until a send completes
    fifo<receive_buffer> backlog_; // messages for handlers that only progress may call
    std::vector<due_completion> due_;
    member_list idle_;
    member_list ready_;
    member_list left_to_progress_; // ready, but only for the next progress
    member_list lacking_packets_;
    channel channel_;
};

} // namespace mlx4
