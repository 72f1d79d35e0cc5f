// SPDX-License-Identifier: BSD-3-Clause
// The send queue of one QP, as the transports and the start-up probes post to it.
//
// Most requests belong to a run: a stretch of slots that are free, stamped and within one lap, and
// for which no completion is due. Posting one checks a single counter. The request after a run goes
// through post(), which signals and turns the lap; announce() then prepares the next run.
#pragma once

#include "engine/await.h"
#include "engine/native/completion.h"
#include "engine/native/cq.h"
#include "engine/native/qp_layout.h"
#include "engine/native/request_writer.h"
#include "engine/native/send_wq.h"

#include <string>

namespace mlx4::engine {

class request_queue {
public:
    // Completes `spec` with a send queue of so many slots, which is a power of two.
    static qp_spec sized(qp_spec spec, unsigned slots) noexcept;

    request_queue() = default;
    // The QP must be sized() for `slots`, and have left RESET. At least one request in
    // `signal_period` gets a completion. Runs leave the last `reserve` slots free. Throws.
    request_queue(ibv_qp* qp, unsigned slots, unsigned signal_period, unsigned reserve = 0);

    // Names 4 bytes of the peer's that mean nothing. An engine may write there in place of an
    // empty transfer; this one has no need to.
    void set_scratch(remote_buffer) noexcept {}

    // Requests are numbered modulo 2^16. Those from the tail up to the head are outstanding.
    MLX4_INLINE uint16_t head() const noexcept { return wq_.head(); }
    MLX4_INLINE uint16_t tail() const noexcept { return wq_.tail(); }
    unsigned outstanding() const noexcept { return wq_.outstanding(); }
    bool is_outstanding(uint16_t index) const noexcept { return wq_.is_outstanding(index); }
    unsigned room() const noexcept { return wq_.room(); }
    // How many of the last requests, at most, no completion will cover.
    unsigned unsignalled() const noexcept {
        return static_cast<uint16_t>(head() - 1 - last_signal_);
    }

    // Whether a completion will cover all that is posted.
    bool is_covered() noexcept;
    // Has the requests that are flagged `before_flush` signalled, or no longer.
    void expect_flush(bool expects) noexcept {
        flush_signal_ = as_word(be32(expects ? ctrl_seg::signal : 0), be32(0));
    }

    // The fast path: try_claim(), write the request at next(), and post_claimed().
    MLX4_INLINE bool is_in_run() const noexcept { return run_ > 0; }
    MLX4_INLINE bool try_claim() noexcept { return try_decrement(run_); }
    MLX4_INLINE void undo_claim() noexcept { ++run_; }
    MLX4_INLINE request_writer next() const noexcept { return request_writer(wq_.next_slot()); }
    MLX4_INLINE void post_claimed(request_writer written, request_shape shape, request_route route,
                                  request_flags flags, blueflame& reg) noexcept {
        write_control(written.wqe_, shape, route, flags);
        wq_.hand_over_within_lap<request_stride>(written.wqe_, shape.op_);
        wq_.announce(reg, written.wqe_, shape.chunks_);
    }
    // Makes try_claim() fail until the next announce().
    void end_run() noexcept { run_ = 0; }

    // Any request, for which there must be room. `write` gets a request_writer, and returns the
    // shape of what it wrote.
    MLX4_INLINE void post_now(request_flags flags, blueflame& reg, auto&& write) noexcept {
        const bool is_claimed = try_claim();
        if (!is_claimed) [[unlikely]] {
            wq_.prepare(1);
        }
        const request_writer writer = next();
        const request_shape shape = write(writer);
        if (is_claimed) [[likely]] {
            post_claimed(writer, shape, {}, flags, reg);
        } else {
            post_written(shape, {}, flags);
            announce(reg);
        }
    }
    // The same from a copy. The adapter hears of it with the next announce().
    void post(const saved_request& request) noexcept;
    // Tells the adapter of all that was posted, by BlueFlame if that is a single request.
    void announce(blueflame& reg) noexcept;

    // A completion retires its own request and all before it. Returns how many that was.
    MLX4_INLINE unsigned retire_through(uint16_t index) noexcept {
        return wq_.retire_through(index);
    }

    request_route::srq_name last_srq() const noexcept { return copy_of(head() - 1).route.srq; }
    // Of a request that is outstanding.
    saved_request copy_of(uint16_t index) const noexcept;
    // Puts an error of this queue's QP into words, with its request and what to check.
    std::string describe_error(completion entry, ibv_qp_type type) const;

    bool await(const cq_reader& reader, uint16_t index, auto patience) const noexcept {
        return await_request<completion>(*this, wq_.qpn(), reader, index, patience);
    }

private:
    template <typename>
    friend class request_labels;

    // All of the control segment but its first word, which hands the WQE over.
    MLX4_INLINE void write_control(std::byte* wqe, request_shape shape, request_route route,
                                   request_flags flags) noexcept {
        const be32 bits((flags.signal ? ctrl_seg::signal : 0) |
                        (flags.solicited ? ctrl_seg::solicited : 0));
        const uint64_t words = std::bit_cast<uint64_t>(route) | as_word(bits, be32(0)) |
                               (flags.before_flush ? flush_signal_ : 0);
        std::memcpy(wqe + offsetof(ctrl_seg, srqn_flags), &words, sizeof words);
        send_wq::write_size(wqe, shape.units_ | (flags.fence ? ctrl_seg::fence : 0));
        if (flags.signal) {
            last_signal_ = head();
        }
        if (shape.chunks_ > 1) {
            wq_.note_long_wqe(shape.chunks_);
        }
    }

    MLX4_INLINE void post_written(request_shape shape, request_route route,
                                  request_flags flags) noexcept {
        flags.signal |= unsignalled() + 1 >= signal_period_;
        write_control(wq_.next_slot(), shape, route, flags);
        wq_.hand_over(shape.op_);
        ++unannounced_;
        end_run();
    }

    send_wq wq_;
    uint64_t flush_signal_ = 0;
    int run_ = 0;
    uint16_t last_signal_ = UINT16_MAX;
    uint16_t unannounced_ = 0;
    uint16_t signal_period_ = 1;
    uint16_t reserve_ = 0;
};

// One pointer for each request of a queue. Setting it takes a shift and a store.
template <typename T>
class request_labels {
public:
    explicit request_labels(const request_queue& queue)
        : wq_(queue.wq_), labels_(std::make_unique<T*[]>(wq_.slots())),
          origin_(reinterpret_cast<uintptr_t>(labels_.get()) - scaled(wq_.slot(0))) {}

    MLX4_INLINE T*& of(request_writer request) const noexcept {
        return *reinterpret_cast<T**>(origin_ + scaled(request.wqe_));
    }
    T*& at(uint16_t index) const noexcept { return labels_[index & (wq_.slots() - 1)]; }

private:
    MLX4_INLINE static uintptr_t scaled(const std::byte* wqe) noexcept {
        return reinterpret_cast<uintptr_t>(wqe) / (request_stride / sizeof(T*));
    }

    const send_wq& wq_;
    std::unique_ptr<T*[]> labels_;
    uintptr_t origin_; // where the labels would start if the WQEs were at address 0
};

} // namespace mlx4::engine
