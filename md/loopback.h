// SPDX-License-Identifier: BSD-3-Clause
// An RC QP that is connected to itself, through which the adapter works on this process's memory.
// It posts through the same code as the transports. It is for one thread at a time.
#pragma once

#include "engine/engine.h"
#include "md/iov.h"
#include "md/port.h"

namespace mlx4 {

class loopback {
public:
    static constexpr size_t buffer_size = mtu_bytes(IBV_MTU_4096);

    // The port must be able to reach itself. Throws.
    loopback(device& adapter, const port& through, double resend_seconds = 0.05);

    // These two wait for their request. After a failure the QP is of no more use.

    // Returns the previous value.
    std::optional<uint64_t> atomic(const engine::atomic_operation& wanted,
                                   engine::remote_buffer target) noexcept;
    // Has the adapter copy registered memory, which the CPU may be unable to read, to buffer().
    bool gather(iov_list pieces) noexcept;

    // Registered with every right. Its first word receives an atomic's result.
    uint64_t* buffer() const noexcept { return buffer_.get(); }

protected:
    // `write` gets a request_writer, and the function that the writer's operations end with. The
    // adapter hears of the request only in wait() or announce().
    void post(bool signal, auto&& write) noexcept {
        engine::saved_request request;
        request.flags.signal = signal;
        write(request.writer(), [&](engine::request_shape shape) { request.shape = shape; });
        requests_.post(request);
    }
    void announce() noexcept { requests_.announce(blueflame_); }
    // Null if none comes.
    std::optional<engine::saved_completion> next_completion() noexcept;
    // Announces, and returns whether the next completion is a good one.
    bool wait() noexcept;

    engine::remote_buffer word(size_t index) const noexcept {
        return {reinterpret_cast<uintptr_t>(buffer() + index), memory_.key};
    }

    engine::blueflame blueflame_; // absent, unless a probe borrows one

private:
    static constexpr unsigned slots = 16;

    mapped_pages<uint64_t> buffer_;
    registration memory_;
    engine::completion_queue cq_;
    engine::qp_ptr qp_;

protected:
    engine::cq_reader reader_;
    engine::request_queue requests_;
};

} // namespace mlx4
