// SPDX-License-Identifier: BSD-3-Clause
// The UD channel of an RC or XRC interface. It carries control messages, and the atomics that a
// peer's process runs.
//
// UCX's asynchronous thread serves it. Progress polls it as well while a reply is expected or
// atomics keep coming, and then its packets wake nobody.
#pragma once

#include "iface/reliable/atomic_server.h"
#include "iface/reliable/endpoint_table.h"

namespace mlx4 {

// Who takes the requests other than atomics.
class request_handler {
public:
    virtual void on_request(lock_proof, link& from, control::kind kind,
                            std::span<const std::byte> bytes) noexcept = 0;

protected:
    ~request_handler() = default;
};

struct control_options {
    duration peer_timeout;
    duration close_timeout;
};

class control_channel final : channel_client {
public:
    control_channel(interface& iface, endpoint_table& endpoints, const control_options& options);

    // False if this libmlx4 does not let us use UD.
    bool is_possible() const noexcept { return is_possible_; }
    // Does nothing if it is open, or not possible. `requests` may be null. Throws.
    void open(lock_proof, request_handler* requests);
    void close(lock_proof held) noexcept;

    // It must be open for these.
    channel& links(lock_proof) noexcept { return *channel_; }
    const channel_address& address() const noexcept { return channel_->address(); }
    // An urgent message wakes the peer's asynchronous thread.
    template <wire_format Message>
    MLX4_INLINE void send(lock_proof, link& to, control::kind kind, const Message& body,
                          bool urgent) noexcept {
        channel_->send_control(to, static_cast<uint8_t>(kind), body, urgent);
    }
    // For the cumulative kinds of control::word.
    MLX4_INLINE void send_unreliably(lock_proof, link& to, control::kind kind, uint64_t endpoint,
                                     uint64_t value) noexcept {
        channel_->send_unreliable(to, static_cast<uint8_t>(kind), endpoint, value);
    }

    atomic_server& atomics() noexcept { return atomics_; }

    // In the worker's thread. One more endpoint, or one fewer, wants progress to poll.
    void expect_replies(bool one_more) noexcept {
        expected_replies_ += one_more ? 1 : -1;
        MLX4_ASSERT(expected_replies_ >= 0);
        iface_.signal().set(attention::expects_replies, expected_replies_ > 0);
    }
    // From progress, while attention::polls_channel is set. Returns the number of packets.
    MLX4_INLINE unsigned poll() noexcept {
        return is_worth_polling() || iface_.signal().has(attention::serves_atomics)
                   ? receive(poller::progress)
                   : 0;
    }
    // From an operation, in the worker's thread.
    MLX4_INLINE void poll_in_operation() noexcept {
        if (is_worth_polling()) {
            receive(poller::operation);
        }
    }
    // Who has received the message that is being handled. The last two are the worker's thread.
    enum class poller : uint8_t { any_thread, operation, progress };
    poller current_poller(lock_proof) const noexcept { return poller_; }
    // False if packets kept coming.
    bool prepare_to_sleep(lock_proof held) noexcept;
    // Ten times a second.
    void tick(lock_proof held) noexcept { release_atomics(held); }

private:
    // An empty channel is polled, which takes the lock, only now and then, for its timers.
    MLX4_INLINE bool is_worth_polling() noexcept {
        constexpr unsigned period = 8;
        return channel_->has_completions() || ++empty_polls_ % period == 0;
    }
    MLX4_NOINLINE unsigned receive(poller who) noexcept;
    MLX4_INLINE void dispatch(lock_proof held, link& from, const message& item) noexcept;
    void serve_atomics_by_polling(lock_proof held) noexcept;
    void serve_atomic(lock_proof held, link& from, std::span<const std::byte> bytes) noexcept;
    void release_atomics(lock_proof held) noexcept;
    bool start_checks(lock_proof held) noexcept;
    void check(lock_proof held) noexcept;
    void leave_atomics_to_events(lock_proof held) noexcept;
    MLX4_INLINE void pass_to_endpoint(lock_proof held, link& from, control::kind kind,
                                      std::span<const std::byte> bytes) noexcept;

    disposition on_message(link& from, const message& item, bool must_accept) noexcept override;
    void on_unreliable(lock_proof held, link& from, uint8_t kind, uint64_t a,
                       uint64_t b) noexcept override;
    void on_end_of_poll() noexcept override { atomics_.send_owed_reply(*channel_); }
    void on_channel_event(lock_proof held) noexcept override;

    interface& iface_;
    endpoint_table& endpoints_;
    request_handler* requests_ = nullptr;
    control_options options_;
    bool is_possible_;
    poller poller_ = poller::any_thread;
    int expected_replies_ = 0;
    unsigned empty_polls_ = 0;
    atomic_server atomics_;
    bool progress_has_polled_ = false; // since the last check()
    unsigned checks_without_atomic_ = 0;
    engine::blueflame no_blueflame_; // the interface's register belongs to the worker's thread
    std::optional<channel> channel_;
    ticker checker_; // runs while progress serves the atomics, or one is held
};

} // namespace mlx4
