// SPDX-License-Identifier: BSD-3-Clause
// What the endpoints of rc_mlx4 and xrc_mlx4 share, which is nearly everything.
//
// An operation passes one gate. While that is open and resources are plentiful, it writes its WQE
// straight into the ring (send_path.h). Otherwise it goes through admit() and submit(), which know
// every reason to wait. Whatever cannot be done at once is done in serve(), from progress, which is
// also the only place that calls the user back.
#pragma once

#include "ep/credits.h"
#include "iface/pending.h"
#include "iface/reliable_iface.h"

#include <list>

namespace mlx4 {

// What an operation needs besides a slot.
enum class wqe_class {
    message, // a credit
    transfer,
    atomic, // nothing, not even a connection: a few can be parked until there is one
};

class reliable_ep : public endpoint {
public:
    ~reliable_ep() override;

    static reliable_ep& from(uct_ep_h handle) noexcept {
        return static_cast<reliable_ep&>(*handle);
    }

    MLX4_INLINE reliable_iface& owner() const noexcept {
        return abi::base_iface::from<reliable_iface>(iface);
    }

    // For send_path.h.

    // Takes a slot in the queue's run and all that goes with it, or nothing.
    template <bool Shared, wqe_class Class>
    MLX4_INLINE bool try_claim(send_queue& queue, send_resources& tx) noexcept {
        constexpr bool needs_credit = Class == wqe_class::message;
        if ((Shared && !queue.lets_pass(*this)) ||
            (needs_credit && !credits_.try_spend_from_plenty())) [[unlikely]] {
            return false;
        }
        if (queue.try_claim_in_run()) [[likely]] {
            if (tx.try_charge_in_run()) [[likely]] {
                return true;
            }
            queue.undo_claim();
        }
        if constexpr (needs_credit) {
            credits_.undo_spending();
        }
        return false;
    }
    MLX4_INLINE bool is_open() const noexcept { return gate_.load(std::memory_order_relaxed) == 0; }
    MLX4_INLINE send_queue& queue() const noexcept { return *queue_; }
    // Both of the following, as they lie in a control segment.
    MLX4_INLINE uint64_t destination_words() const noexcept {
        return std::bit_cast<uint64_t>(destination_);
    }
    MLX4_INLINE be32 srqn_bits() const noexcept { return destination_.srqn_bits; }
    MLX4_INLINE be32 session_handle() const noexcept { return destination_.session_handle; }

    // UCS_OK if the operation may go on to submit().
    ucs_status_t admit(wqe_class kind) noexcept;
    void submit(wqe_image& image, tx_op* op, wqe_class kind) noexcept;

    // For atomics.h.

    atomic32_path atomics_path() const noexcept { return peer_terms_.atomics; }
    bool is_connected_once() const noexcept { return peer_.port.version != 0; }
    ucs_status_t send_cpu_atomic(control::atomic_request request, uint32_t* result,
                                 uct_completion_t* completion) noexcept;

    // The other operations.

    ucs_status_t pending_add(uct_pending_req_t& request, unsigned flags) noexcept;
    void pending_purge(uct_pending_purge_callback_t callback, void* arg) noexcept;
    ucs_status_t flush(unsigned flags, uct_completion_t* completion) noexcept;
    ucs_status_t fence() noexcept;
    ucs_status_t check() noexcept;
    ucs_status_t invalidate() noexcept;
    void destroy() noexcept;

    // Fails the endpoint, unless it is closed already. Progress tells the user.
    void fail(ucs_status_t status, const char* reason) noexcept;
    void fail(link_loss loss) noexcept { fail(status_of(loss), describe(loss)); }
    // The same for the WQE that an error CQE names.
    void fail(const engine::cqe& entry, send_queue& queue) noexcept;
    bool is_closed() const noexcept { return has(closed); }
    // Takes over an operation that will never complete. The endpoint must be closed.
    void abandon(tx_op& op) noexcept { abandoned_.push_back(op); }

    unsigned serve() noexcept final;
    void watch() noexcept final;
    bool delays_flush() const noexcept final;
    void on_iface_fence() noexcept final;
    void on_device_failure() noexcept final;
    bool continues_flush(tx_op& flush) noexcept final;
    void on_reply(control::kind kind, std::span<const std::byte> bytes) noexcept final;

protected:
    // Why the gate is closed.
    enum reason : uint8_t {
        unconnected = 1 << 0,
        has_pending = 1 << 1,
        has_parked = 1 << 2,
        fenced = 1 << 3, // behind atomics that the peer's CPU runs
        peer_gone = 1 << 4,
        closed = 1 << 5,
    };

    // A WQE that waits for a connection, or with no image a flush that waits behind such WQEs.
    struct parked_wqe {
        std::optional<wqe_image> image;
        tx_op* op;
    };

    // Needs the lock. Throws.
    explicit reliable_ep(reliable_iface& home);

    bool has(uint8_t reasons) const noexcept { return (gate_.load() & reasons) != 0; }
    void set(reason which, bool value) noexcept;

    // Has serve_transport() called in the next progress. Needs the lock.
    void send_mail() noexcept {
        has_mail_ = true;
        owner().notify(*this);
    }
    // The channel is polled for as long as some endpoint expects a reply. Needs the lock.
    void update_expectation() noexcept;
    void on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept override;

    // What the transports do differently. All are called in the worker's thread but the last two.

    // Has the adapter let go of this endpoint's WQEs, as far as it can without harming others.
    virtual void stop_sending() noexcept = 0;
    // The endpoint is destroyed: the adapter must not touch the user's memory after this.
    virtual void release_user_memory() noexcept {}
    // The last step of closing, with the lock.
    virtual void disconnect() noexcept {}
    // After send_mail(), with the lock.
    virtual void serve_transport() noexcept {}
    // A WQE of the transport's own is due. It posts it in post_own_wqe(), once there is room.
    virtual bool owes_wqe() const noexcept { return false; }
    virtual void post_own_wqe() noexcept {}
    // An operation was refused for lack of a connection or of credits.
    virtual void on_refusal() noexcept {}
    virtual void on_asked_for_credit() noexcept {}
    virtual bool is_connecting() const noexcept { return false; }
    // Makes sure that the endpoint fails if its peer is dead. With `quietly`, not if it has left.
    virtual void probe(bool quietly) noexcept = 0;
    virtual bool expects_transport_reply() const noexcept { return false; }
    virtual void on_transport_reply(control::kind, std::span<const std::byte>) noexcept {}

    // The data path's.
    std::atomic<uint8_t> gate_{unconnected};
    credit_account credits_;
    send_queue* queue_ = nullptr;
    struct {
        be32 srqn_bits;
        be32 session_handle;
    } destination_{}; // XRC only

    const uint64_t id_;
    channel_address peer_{};
    connection_terms peer_terms_{};
    uint32_t peer_qpn_ = 0; // for messages to the user
    std::list<parked_wqe> parked_;
    pending_queue pending_;

private:
    static constexpr unsigned most_cpu_ops = 32;

    enum class obstacle { none, own_event, queue, completion, turn };

    ucs_status_t pass_gate(uint8_t ignored) noexcept;
    obstacle obstacle_for_wqe() const noexcept;
    obstacle next_obstacle() noexcept;
    void wait_for(obstacle what) noexcept;
    void update_settled() noexcept;
    void note_refusal() noexcept;
    bool has_adapter_work() const noexcept;
    void unpark_one() noexcept;
    unsigned read_mail() noexcept;
    bool dispatch_pending() noexcept;
    tx_op* new_flush(uct_completion_t* completion) noexcept;

    // cpu_atomics.cpp
    bool cpu_atomic_must_wait() noexcept;
    ucs_status_t attach_to_channel() noexcept;
    void on_atomic_reply(const control::atomic_reply& reply) noexcept;
    unsigned finish_cpu_atomics() noexcept;

    // closing.cpp
    void close(ucs_status_t status) noexcept;
    void notice_lost_link() noexcept;
    ucs_status_t cancel(uct_completion_t* completion) noexcept;
    unsigned finish_abandoned() noexcept;
    unsigned wind_down() noexcept;

    std::atomic<bool> has_mail_{false};
    bool is_dispatching_ = false;
    bool was_refused_ = false; // for want of credits or a connection, since the last watch()

    // Atomics that the peer's CPU runs, with the flushes behind them. The lists need the lock.
    fifo<tx_op> unanswered_;
    fifo<tx_op> answered_;
    unsigned cpu_ops_ = 0;
    unsigned fence_epoch_;
    bool fence_before_cpu_ = false;
    bool cpu_waits_for_adapter_ = false;
    bool has_lost_cpu_ops_ = false;

    // Word from the channel. Needs the lock.
    bool expects_reply_ = false;
    bool atomic_refused_ = false;
    bool lost_data_ = false;
    link_loss link_loss_ = link_loss::none;

    // Closing.
    ucs_status_t failure_ = UCS_OK;
    bool is_invalidated_ = false;
    bool must_report_ = false;
    bool is_disconnected_ = false;
    bool is_destroyed_ = false;
    std::string failure_reason_;
    fifo<tx_op> abandoned_;
    fifo<tx_op> cancellations_;
};

} // namespace mlx4
