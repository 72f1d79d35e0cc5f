// SPDX-License-Identifier: BSD-3-Clause
// An RC or XRC endpoint as its interface sees it, and the operations that it has under way.
#pragma once

#include "engine/cqe.h"
#include "iface/channel/link.h"
#include "iface/control.h"

namespace mlx4 {

class endpoint;

// An operation that has something to do when its WQE completes.
struct alignas(64) tx_op : pool_element<tx_op> {
    enum class role : uint8_t {
        plain,
        unpack,
        fetch64,
        fetch32,
        flush, // has no WQE of its own, but waits for the one before it
    };

    uint16_t index; // of the WQE
    role then;
    bool large;
    endpoint* owner; // null once the endpoint is destroyed
    uct_completion_t* completion;
    uct_unpack_callback_t unpack;
    void* target;   // the callback's argument, or where a fetched value goes
    uint32_t value; // the length to unpack, or the shift of a 32-bit value in its word

    MLX4_INLINE void begin(endpoint& sender, role what, uct_completion_t* done,
                           bool is_large = false) noexcept {
        then = what;
        large = is_large;
        owner = &sender;
        completion = done;
    }

    std::byte* payload() noexcept { return reinterpret_cast<std::byte*>(this + 1); }
};

struct scheduled_tag {};
struct notified_tag {};
struct unsettled_tag {};

// Nothing here is on the data path.
class endpoint : public uct_ep_t,
                 public link_user,
                 public list_hook<scheduled_tag>,
                 public list_hook<notified_tag>,
                 public list_hook<unsettled_tag> {
public:
    virtual ~endpoint() = default;

    // From progress: does the next thing that is due, and then waits in the right place. It may
    // delete the endpoint. Returns the number of callbacks made.
    virtual unsigned serve() noexcept = 0;
    // From progress, about once a second while it is unsettled.
    virtual void watch() noexcept = 0;
    virtual bool delays_flush() const noexcept = 0;
    virtual void on_iface_fence() noexcept = 0;
    virtual void on_device_failure() noexcept = 0;
    // A flush has covered the adapter's part. True if the endpoint keeps it for the rest.
    virtual bool continues_flush(tx_op& flush) noexcept = 0;

    // Under the lock, in any thread.
    virtual void on_reply(control::kind kind, std::span<const std::byte> bytes) noexcept = 0;
};

using endpoint_queue = list<endpoint, scheduled_tag>;

// Who a send queue belongs to: an RC endpoint, or the XRC connection that endpoints share.
class queue_user {
public:
    // All WQEs before the one that `entry` names are retired.
    virtual void on_queue_error(const engine::cqe& entry) noexcept = 0;
    // RC: a message with flags in its immediate has come on the queue's QP.
    virtual void on_credit_flags(uint8_t /*kind*/) noexcept {}

protected:
    ~queue_user() = default;
};

} // namespace mlx4
