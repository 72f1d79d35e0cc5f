// SPDX-License-Identifier: BSD-3-Clause
// Gives the measured rank a node to itself, whose counter then holds that rank's commands alone.
#include "bench/commands.h"

#include "bench/adapter.h"
#include "bench/rig.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <atomic>
#include <deque>

namespace {

std::atomic<uint64_t> watched_adapter;
std::atomic<int> qp_commands;

template <auto Function>
auto passed_on(const char* name, const ibv_qp* qp, int commands) {
    if (ibv_get_device_guid(qp->context->device) == watched_adapter) {
        qp_commands += commands;
    }
    return reinterpret_cast<decltype(Function)>(dlvsym(RTLD_NEXT, name, "IBVERBS_1.1"));
}

uint64_t guid_of_adapter_on(int node) {
    mlx4sim_set_node(node);
    const tools::owned<ibv_device**, ibv_free_device_list> list(ibv_get_device_list(nullptr));
    return ibv_get_device_guid(*list);
}

} // namespace

// These come before libibverbs's own, for UCX and for the plug-in.
#pragma GCC visibility push(default)
extern "C" {

// The step to RTR also stands for that to INIT, which the plug-in takes without libibverbs.
int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
    const int steps = attr->qp_state == IBV_QPS_INIT ? 0 : attr->qp_state == IBV_QPS_RTR ? 2 : 1;
    return passed_on<&ibv_modify_qp>(__func__, qp, steps)(qp, attr, attr_mask);
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask, ibv_qp_init_attr* init_attr) {
    return passed_on<&ibv_query_qp>(__func__, qp, 1)(qp, attr, attr_mask, init_attr);
}

// Also stands for the QP's creation, which is an inline function.
int ibv_destroy_qp(ibv_qp* qp) {
    return passed_on<&ibv_destroy_qp>(__func__, qp, 2)(qp);
}
}
#pragma GCC visibility pop

namespace bench {

int commands_of_a_rank(const std::string& transport, int nodes, int ranks_per_node) {
    const int job_size = nodes * ranks_per_node;
    std::deque<node> homes;
    std::deque<rank> peers;
    for (int i = 0; i < job_size - 1; ++i) {
        if (i % ranks_per_node == 0) {
            homes.push_back(open_emulated_node(transport, i / ranks_per_node));
        }
        peers.emplace_back(homes.back(), job_size, true);
    }
    watched_adapter = guid_of_adapter_on(nodes);
    {
        const node home = open_emulated_node(transport, nodes);
        rank self(home, job_size);
        const auto progress_with = [&](const rank& peer) {
            step_adapter();
            self.progress();
            peer.progress();
        };
        for (rank& peer : peers) {
            uct_ep_h there = self.connect(peer, true);
            for (uct_ep_h ep : {there, peer.endpoints().back()}) {
                while (uct_ep_am_short(ep, rank::am_id, 0, nullptr, 0) == UCS_ERR_NO_RESOURCE) {
                    progress_with(peer);
                }
            }
            while (peer.received == 0 || !peer.is_flushed() || !self.is_flushed()) {
                progress_with(peer);
            }
        }
    }
    if (qp_commands == 0) {
        throw std::runtime_error("the commands on QPs were not seen");
    }
    return static_cast<int>(mlx4sim_counter("commands", nodes)) - qp_commands;
}

} // namespace bench
