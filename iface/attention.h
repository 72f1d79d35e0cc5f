// SPDX-License-Identifier: BSD-3-Clause
// Tells an interface's progress that there is more to do than polling its CQ, from any thread,
// and wakes a user who sleeps: through the callback that it gave, and the descriptor that it took.
#pragma once

#include "abi/iface.h"
#include "iface/event_dispatcher.h"

namespace mlx4 {

class attention {
public:
    // The bits of state(). All but the first bring progress here without waking a user who sleeps.
    enum reason : uint8_t {
        work = 1 << 0,            // raise() was called
        has_rings = 1 << 1,       // there are eager rings to look at
        expects_replies = 1 << 2, // on the control channel
        serves_atomics = 1 << 3,  // which keep coming there
        has_more_cqs = 1 << 4,    // XRC has added some for its many senders
        missed_event = 1 << 5,    // the asynchronous thread has found the worker's lock taken
    };
    static constexpr uint8_t polls_channel = expects_replies | serves_atomics;

    attention(event_dispatcher& dispatcher, const abi::async_context& worker,
              const abi::iface_params& params);

    // The one load that an idle progress spends on everything rare.
    MLX4_INLINE uint8_t state() const noexcept { return state_.load(std::memory_order_relaxed); }
    MLX4_INLINE bool wanted() const noexcept { return state() != 0; }

    // From any thread, with or without the lock.
    void raise() noexcept;
    bool is_raised() const noexcept { return (state() & work) != 0; }
    void lower() noexcept { state_.fetch_and(~work); }

    bool has(uint8_t any_of) const noexcept { return (state() & any_of) != 0; }
    void set(reason which, bool enabled) noexcept {
        if (enabled != has(which)) {
            enabled ? state_.fetch_or(which) : state_.fetch_and(~which);
        }
    }

    // Readable after raise(), if the user said that it would sleep. Made at the first call, since
    // UCP takes the callback instead. Throws.
    int descriptor();
    bool has_callback() const noexcept { return callback_.has_value(); }

    // With the lock. False if there is work, and the user must not sleep.
    bool prepare_to_sleep() noexcept;
    bool user_sleeps() const noexcept { return sleeping_.load(std::memory_order_relaxed); }

private:
    std::atomic<uint8_t> state_{0};
    std::atomic<bool> sleeping_{false};
    std::atomic<bool> has_descriptor_{false};
    file_descriptor descriptor_;
    // In poll mode nobody reads the completion channel while the user sleeps, so the user's
    // descriptor is this set of both.
    file_descriptor poll_set_;
    event_dispatcher& dispatcher_;
    bool is_in_poll_mode_;
    std::optional<async_call> callback_;
};

} // namespace mlx4
