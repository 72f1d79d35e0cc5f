// SPDX-License-Identifier: BSD-3-Clause
// The UD channel of an RC or XRC interface: it carries XRC's control messages and 32-bit atomics,
// and runs the atomics that peers ask for.
//
// The asynchronous thread serves it. Progress polls it as well while a reply is expected or atomics
// keep coming, and then its packets wake nobody.
#pragma once

#include "iface/channel/channel.h"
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
    void send(lock_proof, link& to, control::kind kind, const Message& body, bool urgent) noexcept {
        channel_->send_control(to, static_cast<uint8_t>(kind), bytes_of(body), urgent);
    }
    // For the cumulative kinds of control::word.
    MLX4_INLINE void send_unreliably(lock_proof, link& to, control::kind kind, uint64_t endpoint,
                                     uint64_t value) noexcept {
        channel_->send_unreliable(to, static_cast<uint8_t>(kind), endpoint, value);
    }

    // Counts those who want progress to poll.
    void expect_replies(lock_proof, int change) noexcept {
        expected_replies_ += change;
        MLX4_ASSERT(expected_replies_ >= 0);
        if (expected_replies_ <= 1) {
            iface_.signal().keep_polling(expected_replies_ > 0);
        }
    }
    // From progress.
    unsigned poll(lock_proof held) noexcept;
    // Whether a message is being handled by that poll, and so in the worker's thread.
    bool is_in_progress(lock_proof) const noexcept { return is_in_progress_; }
    // False if packets kept coming.
    bool prepare_to_sleep(lock_proof held) noexcept;

private:
    // How requests for atomics are noticed.
    enum class atomics_come : uint8_t {
        by_event,   // each wakes the asynchronous thread
        lately,     // the same, until progress takes over
        by_polling, // and a timer makes sure that progress still runs
    };

    void serve_atomic(lock_proof held, link& from, std::span<const std::byte> bytes) noexcept;
    void poll_for_atomics(lock_proof held) noexcept;
    void check_on_progress(lock_proof held) noexcept;
    void leave_atomics_to_events(lock_proof held) noexcept;
    void pass_to_endpoint(lock_proof held, link& from, control::kind kind,
                          std::span<const std::byte> bytes) noexcept;

    disposition on_message(link& from, const message& item, bool must_accept) noexcept override;
    void on_unreliable(link& from, uint8_t kind, uint64_t a, uint64_t b) noexcept override;
    void on_channel_event() noexcept override;

    interface& iface_;
    endpoint_table& endpoints_;
    request_handler* requests_ = nullptr;
    control_options options_;
    bool is_possible_;
    bool is_in_progress_ = false;
    int expected_replies_ = 0;
    atomics_come atomics_ = atomics_come::by_event;
    bool progress_has_polled_ = false; // since the last check_on_progress()
    unsigned checks_without_atomic_ = 0;
    engine::blueflame no_blueflame_; // the interface's register belongs to the worker's thread
    std::optional<channel> channel_;
    ticker progress_check_;
};

} // namespace mlx4
