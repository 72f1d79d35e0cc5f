// SPDX-License-Identifier: BSD-3-Clause
// The state of nodes, adapters and verbs objects, as all processes share it.
#pragma once

#include "sim/fabric/counters.h"
#include "sim/fabric/settings.h"
#include "sim/fabric/table.h"

#include <array>
#include <atomic>
#include <bitset>
#include <infiniband/verbs.h>
#include <sys/types.h>

namespace mlx4sim {

using gid = std::array<uint8_t, 16>;
using mac_address = std::array<uint8_t, 6>;

inline constexpr uint64_t never = UINT64_MAX;
inline constexpr uint32_t mask24 = 0xffffff;
inline constexpr uint32_t xrc_target_bit = 1U << 23;
inline constexpr uint32_t qp_table_size = 1U << 18;
inline constexpr uint32_t max_srq_entries = 16384;
inline constexpr unsigned blueflame_registers = 8;
inline constexpr unsigned blueflame_half_size = 256;

struct adapter;
struct node;
struct qp_handle;

struct process : entry {
    pid_t pid;
    bool gone; // its memory has vanished, and its objects are about to be reclaimed
    uint32_t contexts;
    uint64_t pinned_bytes;
};

struct port {
    ref<adapter> card;
    uint16_t id; // unique in the fabric; MACs and IP addresses derive from it
    uint8_t number;
    bool ethernet;
    bool up;
    bool has_been_up;
    uint8_t subnet;
    uint16_t lid;
    uint16_t sm_lid;
    uint32_t mtu;
    pkey_list pkeys;
    uint32_t bad_pkeys;
    uint32_t bad_qkeys;
    counters counted;

    // A port keeps the LID that it was given while its link is down.
    uint16_t shown_lid() const { return has_been_up ? lid : 0; }
    // LinkUp; or Disabled or Polling.
    uint8_t physical_state() const { return up ? 5 : ethernet ? 3 : 2; }
};

// An atomic operation that has read its word and not yet written it back.
struct open_atomic {
    ref<process> owner;
    uint64_t address;
    uint64_t value;
};

struct adapter {
    ref<node> host;
    uint32_t id; // unique in the fabric: the scope of its objects' numbers
    uint32_t index;
    bool failed;
    port ports[ports_per_adapter];
    uint32_t next_pdn, next_cqn, next_srqn, next_qpn, next_key;
    uint8_t key_tag;
    open_atomic atomic;
    counters counted;
};

struct node {
    settings set;
    uint32_t id;
    uint32_t boots;
    bool booted;
    bool cut_off;
    counters counted;
};

// The stores of one BlueFlame copy are collected here until it is whole.
struct blueflame_register {
    uint8_t bytes[blueflame_half_size];
    uint16_t filled;
    uint8_t half;
    bool used;
    bool torn;
};

struct context : entry {
    ref<adapter> card;
    ref<process> owner;
    uint64_t async_channel;
    uint32_t objects;
    bool trapped;                // its doorbells are seen; otherwise its queues are polled
    bool mapped[2];              // the doorbell and BlueFlame pages
    uint32_t stores_in_progress; // accessed atomically, without the lock
    blueflame_register registers[blueflame_registers];
};

// What a context has created.
struct owned : entry {
    ref<context> ctx;
    uint32_t users; // objects that depend on this one

    adapter& card() const { return *ctx->card; }
    process& memory() const { return *ctx->owner; }
};

// The name by which events refer to an object, and how many have been queued.
struct event_source {
    uint64_t user_handle;
    uint32_t queued;
};

struct pd : owned {};

enum class key_kind : uint8_t { region, window1, window2 };

// A memory region or window. `number` is the key without its tag.
struct memory_key : owned {
    key_kind kind;
    bool valid;
    uint32_t key;
    uint32_t access;
    ref<pd> domain;
    uint64_t start; // as WQEs address it
    uint64_t length;
    uint64_t address;                // in the owner's memory
    uint64_t stale_begin, stale_end; // what has been unmapped since registration
    ref<memory_key> region;          // of a bound window
    uint32_t bound_qpn;              // of a type 2 window
};

// A queue in its owner's memory, with a power of two of entries.
struct ring {
    uint64_t address;
    uint32_t entries;
    uint32_t stride;

    uint64_t size() const { return uint64_t{entries} * stride; }
    uint64_t at(uint32_t index) const { return address + uint64_t{index & (entries - 1)} * stride; }
    bool odd_lap(uint32_t index) const { return (index & entries) != 0; }
};

enum class arming : uint8_t { none, solicited, any };

struct cq : owned {
    ring buffer;
    uint64_t record;
    uint32_t produced;
    uint32_t consumed;      // when the record was last read
    uint32_t solicited_end; // just past the latest solicited CQE
    arming armed;
    uint8_t arm_sequence;
    uint8_t fired_sequence;
    bool overrun;
    bool timestamps;
    uint64_t channel;
    event_source completions;
    event_source events;
};

struct xrcd : entry {
    ref<adapter> card;
    uint64_t device, inode; // both 0 for a private domain
    uint32_t handles;
};

struct xrcd_handle : owned {
    ref<xrcd> domain;
    int inode_fd;
};

struct srq : owned {
    ref<pd> domain;
    ref<xrcd_handle> xrc;
    ref<cq> xrc_cq;
    ring buffer;
    uint64_t record;
    uint32_t max_sge;
    uint32_t limit;
    uint16_t posted, consumed;
    uint16_t next;  // the WQE for the next message
    uint16_t spare; // the WQE that software will post next
    bool broken;
    event_source events;
    std::bitset<max_srq_entries> in_list;
};

// Where packets go: the contents of an address vector.
struct path {
    uint16_t dlid;
    uint8_t source_bits;
    uint8_t sl;
    uint8_t rate;
    bool global;
    bool loopback;
    uint8_t sgid_index;
    uint8_t hop_limit;
    uint8_t traffic_class;
    uint32_t flow_label;
    gid dgid;
    mac_address mac;
    uint16_t vlan; // 0: untagged
};

// A send WQE that the adapter owns. Its bytes stay in the ring and are read again when needed.
struct work : entry {
    ref<work> next;
    uint32_t index; // of its first block, counted without wrapping
    uint8_t blocks;
    uint8_t opcode;
    uint8_t syndrome;
    bool signalled, fence, strong_order, silent_flush;
    bool pushed;
    bool open;     // a read that has not fetched its data, or an atomic not written back
    bool deferred; // its completion was put off
    bool nak_lost;
    uint8_t timeouts, rnr_naks;
    uint32_t length;
    uint32_t landed; // bytes of an RDMA write that are in the target's memory
    uint64_t digest;
    uint64_t due;
    uint64_t deadline; // jitter delays nothing beyond this
};

struct send_queue {
    ring buffer;
    uint32_t fetched;  // blocks that the adapter has taken
    uint32_t reported; // blocks that software can know to be done
    ref<work> oldest, unsent, newest;
    ref<adapter> atomic_at; // where the open atomic is
    uint32_t open_reads;
    bool halted; // a WQE has failed; its CQE is still to come
    uint8_t unrung_sightings;
};

struct receive_queue {
    ring buffer;
    uint64_t record;
    uint32_t max_sge;
    uint16_t consumed;
    bool inline_receive;
};

// What ibv_modify_qp sets. RESET clears it.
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

// An XRC target belongs to a domain and has no context, PD or queues.
struct qp : entry {
    ref<context> ctx;
    ibv_qp_type type;
    ibv_qp_state state;
    send_queue sq;
    receive_queue rq;
    uint32_t qpn;
    ref<adapter> card;
    ref<pd> domain;
    ref<xrcd> xrc;
    ref<cq> send_cq, receive_cq;
    ref<srq> shared_rq;
    ref<qp_handle> handles;
    qp_attributes attr;
    bool signal_all;
    bool block_loopback;
    bool last_wqe_due;
    uint32_t steering_rules;
    uint64_t wake;

    process& memory() const { return *ctx->owner; }
    bool reliable() const {
        return type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
    }
    bool receiving() const { return state >= IBV_QPS_RTR && state <= IBV_QPS_SQE; }
    // The states in which the adapter looks at the send queue.
    bool sending() const { return state >= IBV_QPS_RTS && type != IBV_QPT_XRC_RECV; }
};

struct qp_handle : owned {
    ref<qp> target;
    ref<qp_handle> next;
    ref<xrcd_handle> xrc;
    event_source events;
};

// Steers a multicast group to a UD QP, or Ethernet frames to a raw QP.
struct steering_rule : owned {
    ref<qp> target;
    bool flow;
    gid group;
    uint16_t lid;
    ref<port> via;
    mac_address mac, mac_mask;
};

// A page of doorbell records, pinned once for all the queues that use it.
struct record_page : entry {
    uint32_t users;
};

inline constexpr uint32_t max_mtu = 4096;

struct datagram {
    ref<port> from;
    path to;
    uint32_t source_qpn, dest_qpn;
    uint32_t qkey;
    uint32_t immediate;
    uint32_t length;
    uint16_t pkey;
    bool has_immediate, solicited, block_loopback;
    uint8_t payload[max_mtu];
};

struct delayed_datagram : entry {
    uint64_t due;
    datagram packet;
};

} // namespace mlx4sim
