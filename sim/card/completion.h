// SPDX-License-Identifier: BSD-3-Clause
// Writes CQEs, and arms and fires completion queues.
#pragma once

#include "sim/card/bytes.h"
#include "sim/fabric/fabric.h"

namespace mlx4sim {

enum class syndrome : uint8_t {
    none = 0x00,
    local_length = 0x01,
    local_operation = 0x02,
    local_protection = 0x04,
    flushed = 0x05,
    window_bind = 0x06,
    bad_response = 0x10,
    local_access = 0x11,
    remote_invalid_request = 0x12,
    remote_access = 0x13,
    remote_operation = 0x14,
    retries_exhausted = 0x15,
    rnr_retries_exhausted = 0x16,
};

enum class receive_opcode : uint8_t { write_immediate, send, send_immediate, send_invalidate };

// A CQE starts as junk, and only the fields that its kind defines are then set.
class cqe {
public:
    static constexpr size_t size = 32;

    explicit cqe(const qp& queue);

    cqe& sent(uint8_t opcode, uint32_t wqe_index);
    cqe& received(receive_opcode opcode, uint32_t length);
    cqe& failed(syndrome why);
    cqe& vendor_syndrome(uint8_t code);
    // Tavor's error CQE also stands for the WQEs of this many later doorbells.
    cqe& covers_doorbells(uint32_t number);
    cqe& wqe_index(uint32_t index);
    cqe& byte_count(uint32_t length);
    cqe& immediate(uint32_t value);
    cqe& xrc_srq(uint32_t srqn);
    cqe& inline_receive();
    cqe& solicited(bool wanted);
    cqe& source(uint32_t qpn, uint32_t path_bits, bool grh);
    cqe& infiniband_link(uint8_t sl, uint16_t slid);
    cqe& ethernet_link(uint8_t priority, uint16_t vlan, const mac_address& source);
    cqe& checksum_status(bool ipv4, bool header_good, bool payload_good);

    bool is_error() const;

    // Hands the CQE to software. If the CQ has overrun, the QP fails instead.
    void write_to(cq& queue, qp& origin);

private:
    text describe() const;

    uint8_t bytes_[size];
    uint32_t index_ = 0;
    uint32_t doorbells_ = 0;
    bool solicited_ = false;
};

// Gives every entry of a new ring to the adapter.
void initialise_cq_ring(const cq& queue);

// CQEs that software has not yet consumed.
uint32_t unread_cqes(cq& queue);

// Ends the old ring with a marker and goes on in the new one.
void switch_cq_ring(cq& queue, const ring& replacement);

// `command` is the arm word: sequence number, kind of request and consumer index.
void arm_cq(cq& queue, uint32_t command);

inline uint64_t arm_record_of(const cq& queue) {
    return queue.record + sizeof(uint32_t);
}

} // namespace mlx4sim
