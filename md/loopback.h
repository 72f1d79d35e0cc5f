// SPDX-License-Identifier: BSD-3-Clause
// An RC QP that is connected to itself, through which the adapter works on this process's memory.
// Every call waits for its request. It is for one thread at a time.
#pragma once

#include "engine/request_poster.h"
#include "md/atomic_wqe.h"
#include "md/port.h"

namespace mlx4 {

class loopback {
public:
    static constexpr size_t buffer_size = mtu_bytes(IBV_MTU_4096);
    static constexpr unsigned max_pieces = 4;

    // The port must be able to reach itself. Throws.
    loopback(device& adapter, const port& through, double resend_seconds = 0.05);
    ~loopback() { give_back_blueflame(); }
    loopback(const loopback&) = delete;
    loopback& operator=(const loopback&) = delete;

    // After one of these three has failed, the QP is of no more use.

    // Runs an atomic on an aligned 64-bit word, and returns the word's previous value.
    std::optional<uint64_t> atomic(const atomic_wqe& wqe, uint64_t address, be32 key) noexcept;
    // Has the adapter copy registered memory, which the CPU may be unable to read, to buffer().
    bool gather(std::span<const ibv_sge> pieces) noexcept;
    bool run(engine::send_request request) noexcept;

    // Registered with every right. Its first word receives an atomic's result.
    uint64_t* buffer() const noexcept { return buffer_.get(); }
    be32 key() const noexcept { return memory_.key; }

    // For the self-test, which looks at the CQEs itself.
    bool post(std::initializer_list<engine::send_request> chain) noexcept;
    std::optional<engine::cqe> next_completion() noexcept;
    bool has_completion() noexcept { return reader_.ready(); }
    uint16_t next_wqe_index() const noexcept { return poster_->ring().head(); }
    bool borrow_blueflame() noexcept {
        return static_cast<bool>(blueflame_ = device_.borrow_blueflame());
    }
    void give_back_blueflame() noexcept { device_.give_back(blueflame_); }

private:
    static constexpr unsigned depth = 2;

    device& device_;
    mapped_pages<uint64_t> buffer_;
    registration memory_;
    engine::completion_queue cq_;
    engine::cq_reader reader_;
    engine::qp_ptr qp_;
    engine::blueflame blueflame_;
    std::optional<engine::request_poster> poster_;
};

} // namespace mlx4
