// SPDX-License-Identifier: BSD-3-Clause
// What the stand-in kernel keeps about processes and their handles, beside the card's contexts.
#pragma once

#include "sim/fabric/fabric.h"

namespace mlx4sim {

struct qp_handle;

struct process : entry {
    pid_t pid;
    ref<address_space> memory; // its number is the pid
    uint32_t contexts;
    uint64_t pinned_bytes;
};

struct context : entry {
    ref<adapter> card;
    ref<process> owner;
    ref<uar> page;
    uint64_t async_channel;
    uint32_t objects;
    bool mapped[2]; // the doorbell and BlueFlame pages
};

// What a context has created. Where it stands for one of the card's, it has the same number.
struct owned : entry {
    ref<context> ctx;
    uint32_t users; // objects that depend on this one

    adapter& card() const { return *ctx->card; }
};

// The name by which events refer to an object, and how many have been queued.
struct event_source {
    uint64_t user_handle;
    uint32_t queued;
};

struct pd : owned {};

struct key_handle : owned {
    ref<memory_key> key;
    ref<pd> domain;
};

struct cq_handle : owned {
    ref<cq> queue;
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

struct srq_handle : owned {
    ref<srq> queue;
    ref<pd> domain;
    ref<xrcd_handle> xrc;
    ref<cq_handle> xrc_cq;
    uint32_t max_sge;
    event_source events;
};

// An XRC target belongs to a domain: it has no context, PD or queues, and may have many handles.
struct driver_qp : entry {
    ref<qp> queue;
    ref<context> ctx;
    ref<pd> domain;
    ref<cq_handle> send_cq, receive_cq;
    ref<srq_handle> shared_rq;
    ref<qp_handle> handles;
    uint32_t max_receive_sge;
    struct {
        uint32_t wrs, sges, inline_data;
    } send_limits; // on InfiniHost; libmlx4 works out its own
    uint32_t steering_rules;
    bool signal_all;
    bool block_loopback;
};

struct qp_handle : owned {
    ref<driver_qp> target;
    ref<qp_handle> next;
    ref<xrcd_handle> xrc;
    event_source events;
    bool opened; // by ibv_open_qp, for whose handles Linux has no event file
};

struct steering_handle : owned {
    ref<steering_rule> rule;
    ref<driver_qp> target;
};

// A page of doorbell records, pinned once for all the queues that use it.
struct record_page : entry {
    uint32_t users;
};

// Where the search for an adapter's next free number starts.
struct number_cursors {
    uint32_t pdn, cqn, srqn, qpn, key;
    uint8_t key_tag;
};

struct kernel_state {
    uint32_t trapped_contexts;
    number_cursors cursors[max_nodes * max_adapters];

    table<process, 1U << 12> processes;
    table<context, 1U << 13> contexts;
    table<pd, 1U << 16> pds;
    table<key_handle, key_table_size> keys;
    table<cq_handle, 1U << 16> cqs;
    table<srq_handle, 1U << 14> srqs;
    table<driver_qp, qp_table_size> qps;
    table<qp_handle, 1U << 19> qp_handles;
    table<xrcd, 1U << 12> xrcds;
    table<xrcd_handle, 1U << 14> xrcd_handles;
    table<steering_handle, 1U << 14> steering;
    table<record_page, 1U << 15> record_pages;
};
static_assert(sizeof(kernel_state) <= sizeof(fabric::front_end_state));

inline kernel_state& kernel() {
    return *reinterpret_cast<kernel_state*>(shared().front_end_state);
}

inline uint32_t xrcdn_of(const xrcd_handle& handle) {
    return kernel().xrcds.slot_of(*handle.domain);
}

inline number_cursors& next_numbers(const adapter& card) {
    return kernel().cursors[card.id];
}

} // namespace mlx4sim
