// SPDX-License-Identifier: BSD-3-Clause
// The sending side of one connected QP: its requests, the operations that wait for their
// completions, and the endpoints that wait for room.
#pragma once

#include "iface/failure.h"
#include "iface/reliable/tx_op.h"

namespace mlx4 {

class send_resources;

// Who wanted a request. A flush need not wait for the transport's own, such as a grant or a probe,
// and their failure is not the user's.
enum class origin : uint8_t { user, transport };

// Who a send queue belongs to: an RC endpoint, or the XRC connection that endpoints share.
class queue_user {
public:
    // All requests before the one that `entry` names are retired.
    virtual void on_queue_error(engine::completion entry) noexcept = 0;
    // The user has fenced the whole interface.
    virtual void fence() noexcept = 0;

protected:
    ~queue_user() = default;
};

struct busy_tag {};
struct unannounced_tag {};

class send_queue : public list_hook<busy_tag>, public list_hook<unannounced_tag> {
public:
    // Puts and messages leave this slot free. So an atomic that announces their data always finds
    // one, which matters since UCP reports an atomic as done even if it has to queue it.
    static constexpr unsigned reserve = 1;

    // Creates the QP, in the state INIT. Without `srq` it receives nothing. Throws.
    send_queue(send_resources& resources, queue_user& user, ibv_qp_type type, ibv_srq* srq);
    virtual ~send_queue() = default;

    ibv_qp* qp() const noexcept { return qp_.get(); }
    MLX4_INLINE engine::request_queue& requests() noexcept { return requests_; }
    queue_user* user() const noexcept { return user_; } // null once it is stopped
    MLX4_INLINE fifo<tx_op>& ops() noexcept { return ops_; }
    // Endpoints that wait for this queue's next completion.
    MLX4_INLINE endpoint_queue& waiters() noexcept { return waiters_; }

    // The fast path posts to requests() itself. These two come before the post that they are about.
    MLX4_INLINE void add_op(tx_op& op) noexcept {
        op.index = requests_.head();
        ops_.push_back(op);
    }
    // `fetcher` stands for the sender of a read or an atomic. The queue itself stands for anybody.
    MLX4_INLINE void add_fetch(const void* fetcher) noexcept {
        fetcher_ = fetcher;
        last_fetch_ = requests_.head();
    }
    // Who has a read or an atomic that a later request could still overtake, or null.
    const void* unfenced_fetcher() noexcept;

    // Any request. There must be room, here and in the CQ.
    void post(engine::saved_request& request, tx_op* op, origin from) noexcept;

    // Makes sure that a completion will cover all that is posted.
    void request_signal() noexcept;
    bool wants_signal() const noexcept { return wants_signal_; } // it had no room for its NOP
    // The same for a user's flush.
    void start_flush() noexcept;
    // Finishes `flush` when the requests before `end` have completed.
    void append_flush(tx_op& flush, uint16_t end) noexcept;
    // The index behind the user's last request.
    uint16_t user_head() const noexcept {
        return requests_.head() == own_end_ ? own_begin_ : requests_.head();
    }

    bool is_idle() const noexcept { return requests_.outstanding() == 0 && ops_.empty(); }
    // The same, but the transport's own requests behind the user's last do not count.
    bool is_flushed() const noexcept {
        return !requests_.is_outstanding(user_head() - 1) && ops_.empty();
    }
    // Returns whether this idle queue has had no request since the last call. If so it may leave
    // the list of busy queues: its next request goes through post(), which lists it again.
    bool rest_if_unused() noexcept;

    // See reliable_iface::is_local().
    bool is_local = false;

    failure failure_of(engine::completion entry) const noexcept {
        return {entry, requests_, qp()->qp_type};
    }
    // Moves the QP to ERR. Its user must have taken its operations.
    void stop() noexcept;
    // A QP that is destroyed in the middle of a message takes that receive buffer with it. So a
    // stopped one waits for the event that says it holds none, or for two ticks.
    bool is_drained(bool ticked) noexcept;

protected:
    // Posts a request that only asks for a completion.
    virtual void post_signal(engine::saved_request& request, origin from) noexcept {
        post(request, nullptr, from);
    }

    engine::request_queue requests_;
    const void* fetcher_ = nullptr;

private:
    static constexpr unsigned longest_signalled_batch = 3;

    unsigned requests_since_flush() const noexcept {
        return static_cast<uint16_t>(requests_.head() - flushed_head_);
    }

    uint16_t last_fetch_ = 0;
    uint16_t flushed_head_ = 0; // the head after the last start_flush()
    fifo<tx_op> ops_;
    endpoint_queue waiters_;

    bool wants_signal_ = false;
    uint8_t ticks_stopped_ = 0;
    uint16_t idle_head_ = 0; // the head at the last rest_if_unused()
    uint16_t own_begin_ = 0; // the last stretch of the transport's own requests
    uint16_t own_end_ = 0;
    queue_user* user_;
    send_resources& resources_;
    last_wqe_watch drained_;
    engine::qp_ptr qp_;
};

} // namespace mlx4
