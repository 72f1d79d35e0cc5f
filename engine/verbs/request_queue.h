// SPDX-License-Identifier: BSD-3-Clause
// The send queue of one QP. native/request_queue.h describes the interface, and its runs.
//
// Each request goes to ibv_post_send() at once, which copies it. So the queue holds only the one
// that is being written, and of the others a few words for error messages.
#pragma once

#include "engine/await.h"
#include "engine/verbs/cq.h"
#include "engine/verbs/request_writer.h"

namespace mlx4::engine {

class request_queue {
public:
    static qp_spec sized(qp_spec spec, unsigned slots) noexcept;

    request_queue() = default;
    request_queue(ibv_qp* qp, unsigned slots, unsigned signal_period, unsigned reserve = 0);

    // InfiniHost refuses an RDMA write of no bytes. So every empty transfer is posted as a write to
    // these 4 bytes of the peer's, which mean nothing.
    void set_scratch(remote_buffer word) noexcept { scratch_ = word; }

    uint16_t head() const noexcept { return head_; }
    uint16_t tail() const noexcept { return tail_; }
    unsigned outstanding() const noexcept { return static_cast<uint16_t>(head_ - tail_); }
    bool is_outstanding(uint16_t index) const noexcept {
        return static_cast<uint16_t>(index - tail_) < outstanding();
    }
    unsigned room() const noexcept { return capacity_ - outstanding(); }
    unsigned unsignalled() const noexcept {
        return static_cast<uint16_t>(head_ - 1 - last_signal_);
    }

    bool is_covered() const noexcept { return unsignalled() == 0; }
    void expect_flush(bool expects) noexcept { expects_flush_ = expects; }

    bool is_in_run() const noexcept { return run_ > 0; }
    bool try_claim() noexcept { return try_decrement(run_); }
    void undo_claim() noexcept { ++run_; }
    request_writer next() noexcept { return request_writer(next_); }
    void post_claimed(request_writer, request_shape shape, request_route route, request_flags flags,
                      blueflame&) noexcept {
        post_next(shape, route, flags);
    }
    void end_run() noexcept { run_ = 0; }

    void post_now(request_flags flags, blueflame& reg, auto&& write) noexcept {
        post_next(write(next()), {}, flags);
        announce(reg);
    }
    void post(const saved_request& request) noexcept {
        next_ = request.body_;
        post_next(request.shape, request.route, request.flags);
        end_run();
    }
    // The adapter has heard of all that was posted, so this only prepares the next run.
    void announce(blueflame&) noexcept {
        run_ = static_cast<int>(
            std::min(signal_period_ - 1 - unsignalled(), std::max(room(), reserve_) - reserve_));
    }

    unsigned retire_through(uint16_t index) noexcept {
        const uint16_t retired = index + 1 - tail_;
        tail_ = index + 1;
        return retired;
    }

    request_route::srq_name last_srq() const noexcept { return {}; }
    saved_request copy_of(uint16_t) const noexcept { only_for_xrc(); }
    std::string describe_error(completion entry, ibv_qp_type type) const;

    bool await(const cq_reader& reader, uint16_t index, auto patience) const noexcept {
        return await_request<completion>(*this, qp_->qp_num, reader, index, patience);
    }

private:
    struct summary {
        remote_buffer target;
        ibv_wr_opcode op;
        uint32_t length;
    };

    void post_next(request_shape shape, request_route route, request_flags flags) noexcept;
    void fail_after_refusal(ibv_send_wr& request, int refusal) noexcept;

    ibv_qp* qp_ = nullptr;
    unsigned capacity_ = 0;
    unsigned signal_period_ = 1;
    unsigned reserve_ = 0;
    int run_ = 0;
    int refusal_ = 0; // the errno value of the first post that failed
    uint16_t head_ = 0;
    uint16_t tail_ = 0;
    uint16_t last_signal_ = UINT16_MAX;
    bool expects_flush_ = false;
    remote_buffer scratch_{};
    std::vector<summary> posted_; // one for each slot
    request_body next_{};
};

template <typename T>
struct request_labels {
    explicit request_labels(const request_queue&) noexcept { only_for_xrc(); }
    T*& of(request_writer) const noexcept { only_for_xrc(); }
    T*& at(uint16_t) const noexcept { only_for_xrc(); }
};

} // namespace mlx4::engine
