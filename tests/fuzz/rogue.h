// SPDX-License-Identifier: BSD-3-Clause
// A peer that is only a plain UD QP, and so can send an interface's channel anything.
#pragma once

#include "protocol/control.h"
#include "tests/fuzz/input.h"

namespace uct_test::fuzz {

class rogue {
public:
    // Greets the channel, and learns the token of their link.
    rogue(victim& other, const mlx4::channel_address& channel);

    const mlx4::channel_address& address() const { return address_; }

    // A header that the link accepts, with the next number.
    mlx4::packet_header header(uint8_t kind) const;
    mlx4::introduced_packet introduction(uint8_t kind) const;

    // Each lets the victim handle the packet, and reads what it answers.
    void send(const bytes& packet);
    void send_in_order(uint8_t kind, const bytes& payload);
    void listen(unsigned milliseconds = 0);

    // The payload of the victim's last numbered packet of each kind.
    std::map<uint8_t, bytes> heard;

private:
    static constexpr size_t slot_size = 4096 + sizeof(ibv_grh);
    static constexpr unsigned receive_slots = 16;

    std::byte* slot(size_t index) { return buffers_.data() + index * slot_size; }
    void start_qp();
    void post_receive(size_t index);
    void on_packet(const bytes& packet);

    victim& victim_;
    const mlx4::channel_address channel_;
    mlx4::channel_address address_;
    uint32_t qkey_;
    mlx4::link_token token_{};
    uint32_t next_sequence_ = 0;
    uint32_t expected_ = 0;

    std::vector<std::byte> buffers_; // the last slot is for sending
    owned<ibv_mr*, ibv_dereg_mr> mr_;
    owned<ibv_cq*, ibv_destroy_cq> cq_;
    owned<ibv_qp*, ibv_destroy_qp> qp_;
    owned<ibv_ah*, ibv_destroy_ah> ah_;
};

} // namespace uct_test::fuzz
