// SPDX-License-Identifier: BSD-3-Clause
// An RC or XRC endpoint as its interface sees it, and the operations that it has under way.
#pragma once

#include "engine/cqe.h"
#include "iface/buffer_pool.h"
#include "iface/channel/link.h"
#include "protocol/control.h"

namespace mlx4 {

class endpoint;

// An operation that has something to do when its WQE completes. Its payload lies behind it.
struct alignas(64) tx_op : pool_element<tx_op> {
    enum class role : uint8_t {
        plain,
        flush, // has no WQE of its own, but waits for the one before it
        // These hand a result over.
        unpack,
        fetch64,
        fetch32,
    };

    uint16_t index; // of the WQE
    role then;
    bool is_buffer;  // from the pool of send buffers, not that of small records
    endpoint* owner; // null once the endpoint is destroyed
    uct_completion_t* completion;
    uct_unpack_callback_t unpack;
    void* target;   // the callback's argument, or where a fetched value goes
    uint32_t value; // the length to unpack, or the shift of a 32-bit value in its word
    std::array<uint32_t, 3> zeros; // a write to an eager ring starts with the last of them

    MLX4_INLINE void begin(endpoint& sender, role what, uct_completion_t* done) noexcept {
        then = what;
        owner = &sender;
        completion = done;
    }

    std::byte* payload() noexcept { return reinterpret_cast<std::byte*>(this + 1); }
};

static_assert(sizeof(tx_op) == 64);

struct scheduled_tag {};
struct notified_tag {};
struct watched_tag {};

// Nothing here is on the data path.
class endpoint : public uct_ep_t,
                 public link_user,
                 public list_hook<scheduled_tag>,
                 public list_hook<notified_tag>,
                 public list_hook<watched_tag> {
public:
    static constexpr duration watch_period = std::chrono::seconds(1);

    virtual ~endpoint() = default;

    // From progress: does the next thing that is due, and then waits in the right place. It may
    // delete the endpoint. Returns the number of callbacks made.
    virtual unsigned serve() noexcept = 0;
    // From progress, once in a watch_period while it waits for something other than its own WQEs.
    virtual void watch() noexcept = 0;
    virtual bool delays_flush() const noexcept = 0;
    virtual void fence() noexcept = 0;
    virtual void on_device_failure() noexcept = 0;

    // A control message from its peer, in any thread.
    virtual void on_reply(lock_proof, control::kind kind,
                          std::span<const std::byte> bytes) noexcept = 0;
};

using endpoint_queue = list<endpoint, scheduled_tag>;

} // namespace mlx4
