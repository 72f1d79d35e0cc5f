// SPDX-License-Identifier: BSD-3-Clause
// What the card holds for keys and queues. Each `_context` is the part that a command sets; the
// type that derives from it adds the card's own state.
#pragma once

#include "sim/fabric/objects.h"

#include <atomic>
#include <bitset>
#include <infiniband/verbs.h>

namespace mlx4sim {

inline constexpr uint32_t xrc_target_bit = 1U << 23;
inline constexpr uint32_t qp_table_size = 1U << 18;
inline constexpr uint32_t key_table_size = 1U << 19;
inline constexpr uint32_t max_srq_entries = 16384;
inline constexpr unsigned blueflame_registers = 8;
inline constexpr unsigned blueflame_half_size = 256;

// The type of QP 0 and QP 1, through which the kernel sends management datagrams.
inline constexpr ibv_qp_type management_qp = IBV_QPT_DRIVER;

// The stores of one BlueFlame copy are collected here until it is whole.
struct blueflame_register {
    uint8_t bytes[blueflame_half_size];
    uint16_t filled;
    uint8_t half;
    bool used;
    bool torn;
};

// A user access region: one doorbell page and one BlueFlame page.
struct uar : entry {
    ref<adapter> card;
    bool trapped;                // its doorbells are seen; otherwise its queues must be polled
    uint32_t stores_in_progress; // accessed atomically, without the lock
    blueflame_register registers[blueflame_registers];
};

struct card_object : entry {
    ref<adapter> card;
};

enum class key_kind : uint8_t { region, window1, window2 };

struct key_context {
    uint32_t key;
    key_kind kind;
    uint32_t pdn;
    uint32_t access;
    uint64_t start; // as WQEs address it
    uint64_t length;
    ref<address_space> memory;
    uint64_t address; // in `memory`
};

// A memory region or window. `number` is its index in the key table.
struct memory_key : card_object, key_context {
    bool valid;
    uint32_t windows;                // that are bound to this region
    uint64_t stale_begin, stale_end; // what has been unmapped since registration
    ref<memory_key> region;          // of a bound window
    uint32_t bound_qpn;              // of a type 2 window
};

// A queue in the host's memory, with a power of two of entries on every card but Tavor.
struct ring {
    uint64_t address;
    uint32_t entries;
    uint32_t stride;

    uint64_t size() const { return uint64_t{entries} * stride; }
    uint32_t offset_of(uint32_t index) const { return entries != 0 ? index % entries * stride : 0; }
    uint64_t at(uint32_t index) const { return address + offset_of(index); }
    bool odd_lap(uint32_t index) const { return (index & entries) != 0; }
};

enum class arming : uint8_t { none, solicited, any };

struct cq_context {
    ref<address_space> memory;
    ref<uar> page;
    ring buffer;
    uint64_t record;
    uint32_t event_queue; // where the bus is to deliver its completion events
    bool timestamps;
    uint64_t arm_record{}; // on a mem-free card, which keeps it apart from `record`
};

struct cq : card_object, cq_context {
    uint32_t produced;
    uint32_t consumed;      // when the record was last read; on Tavor, as doorbells have told
    uint32_t solicited_end; // just past the latest solicited CQE
    arming armed;
    uint8_t arm_sequence;
    uint8_t fired_sequence;
    bool overrun;
};

struct srq_context {
    ref<address_space> memory;
    ring buffer;
    uint64_t record;
    uint32_t pdn;
    uint32_t xrcdn;
    ref<cq> xrc_cq;  // null unless it is an XRC SRQ
    ref<uar> page{}; // on Tavor, where an SRQ has a doorbell
};

struct srq : card_object, srq_context {
    uint32_t limit;
    uint16_t posted, consumed;
    uint16_t announced; // by Tavor's doorbells, in place of a record
    uint16_t next;      // the WQE for the next message
    uint16_t spare;     // the WQE that software will post next
    bool broken;
    std::bitset<max_srq_entries> in_list;
};

// A send WQE that the adapter owns. Its bytes stay in the ring and are read again when needed.
struct work : entry {
    ref<work> next;
    uint32_t index; // of its first block, counted without wrapping
    uint16_t size;
    uint8_t blocks;
    uint8_t opcode;
    uint8_t syndrome;
    bool signalled, fence, strong_order, silent_flush;
    bool pushed;
    bool rung;     // it had a doorbell of its own
    bool garbled;  // by the defect broken-blueflame
    bool open;     // a read that has not fetched its data, or an atomic not written back
    bool deferred; // its completion was put off
    bool nak_lost;
    bool owes_ack; // by the defect lazy-ack: it has run, but its sender will not hear of that
    uint8_t timeouts, rnr_naks;
    uint32_t length;
    uint32_t landed; // bytes of an RDMA write that are in the target's memory
    uint64_t digest;
    uint64_t due;
    uint64_t deadline; // jitter delays nothing beyond this
    double posted_at;  // on the timing model's critical path
};

struct send_queue {
    uint32_t fetched;  // blocks that the adapter has taken
    uint32_t reported; // blocks that software can know to be done
    ref<work> oldest, unsent, newest;
    ref<adapter> atomic_at; // where the open atomic is
    uint32_t open_reads;
    bool halted;       // a WQE has failed; its CQE is still to come
    bool push_ignored; // by the defect deaf-blueflame
    uint8_t unrung_sightings;
};

// What the transitions set. RESET clears it.
struct qp_attributes {
    ref<port> via;
    path to;
    uint32_t mtu;
    uint32_t qkey;
    uint32_t dest_qpn;
    uint32_t send_psn, receive_psn;
    uint32_t access;
    uint16_t pkey_index;
    uint8_t initiator_depth, responder_depth;
    uint8_t rnr_timer, timeout, retries, rnr_retries;
    bool announce_drain;
    bool established;
};

// An XRC target uses none of its memory, page, PD, rings and CQs.
struct qp_context {
    uint32_t qpn;
    ibv_qp_type type;
    ref<address_space> memory;
    ref<uar> page;
    uint32_t pdn;
    uint32_t xrcdn;
    ring send_ring, receive_ring;
    uint64_t receive_record;
    uint64_t send_record{}; // on a mem-free card
    bool signal_all{};      // on InfiniHost; libmlx4 marks each WQE instead
    bool inline_receive;
    ref<cq> send_cq, receive_cq;
    ref<srq> shared_rq;

    // Both rings lie in one buffer, and the one with the larger stride comes first.
    void place_rings_at(uint64_t buffer) {
        const bool receive_first = receive_ring.stride > send_ring.stride;
        send_ring.address = buffer + (receive_first ? receive_ring.size() : 0);
        receive_ring.address = buffer + (receive_first ? 0 : send_ring.size());
    }
};

struct qp : card_object, qp_context {
    ibv_qp_state state;
    qp_attributes attr;
    send_queue sq;
    uint32_t receives_consumed;
    uint32_t receives_announced; // by Tavor's doorbells, in place of a record
    uint32_t next_receive_size;  // on Tavor, where a receive WQE does not tell its own
    bool last_wqe_due;
    uint64_t wake;
    qp_load load;

    bool reliable() const {
        return type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
    }
    bool receiving() const { return state >= IBV_QPS_RTR && state <= IBV_QPS_SQE; }
    // The states in which the adapter looks at the send queue.
    bool sending() const { return state >= IBV_QPS_RTS && type != IBV_QPT_XRC_RECV; }
    bool draining() const { return state == IBV_QPS_SQD && sq.oldest != sq.unsent; }
};

// Steers a multicast group to a UD QP, or Ethernet frames to a raw QP.
struct steering_context {
    uint32_t qpn;
    bool flow;
    gid group;
    uint16_t lid; // 0: the group under any multicast LID
    bool block_loopback;
    ref<port> via;
    mac_address mac, mac_mask;
};

struct steering_rule : card_object, steering_context {};

} // namespace mlx4sim
