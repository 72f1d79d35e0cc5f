// SPDX-License-Identifier: BSD-3-Clause
// What ibv_poll_cq() has reported about one request or one received message.
#pragma once

#include "engine/endian.h"
#include "engine/syndrome.h"
#include "engine/verbs/absent.h"

#include <string>

namespace mlx4::engine {

class completion {
public:
    // A failed request's ibv_wc has no opcode, so its wr_id says that it is from a send queue.
    static constexpr uint64_t send_side = uint64_t{1} << 32;

    explicit completion(const ibv_wc& polled) noexcept;
    completion get() const noexcept { return *this; } // as a saved_completion

    // A send with immediate data has been received.
    bool is_message() const noexcept { return kind_ == kind::message; }
    // A send without has been received.
    bool is_datagram() const noexcept { return kind_ == kind::datagram; }
    // Whether it is about a request of the send queue, of whatever kind.
    bool is_send() const noexcept { return kind_ == kind::send; }
    bool is_good_send() const noexcept { return is_send() && !is_error(); }
    bool is_error() const noexcept { return status_ != IBV_WC_SUCCESS; }
    syndrome cause() const noexcept; // of an error

    uint32_t qpn() const noexcept { return qpn_; }
    bool is_of_qp(be32 qpn) const noexcept { return be32(qpn_) == qpn; }
    uint16_t request_index() const noexcept { return static_cast<uint16_t>(id_); }

    // Of a received message.
    uint32_t length() const noexcept { return length_; }
    be32 immediate() const noexcept { return immediate_; }

    uint32_t srqn() const noexcept { only_for_xrc(); }
    uint64_t qp_and_immediate(be32) const noexcept { only_for_xrc(); }
    static uint64_t qp_and_immediate(uint32_t, be32) noexcept { only_for_xrc(); }
    uint64_t immediate_and_srq(be32) const noexcept { only_for_xrc(); }
    static uint64_t immediate_and_srq(be32, uint32_t) noexcept { only_for_xrc(); }

private:
    friend class shared_receive_queue;
    friend std::string describe(completion entry);

    enum class kind : uint8_t { send, message, datagram, other_receive };

    uint32_t id_;
    uint32_t qpn_;
    uint32_t length_;
    be32 immediate_;
    uint32_t vendor_error_;
    uint8_t status_;
    kind kind_;
};

using saved_completion = completion; // which is a copy already

std::string describe(completion entry);

} // namespace mlx4::engine
