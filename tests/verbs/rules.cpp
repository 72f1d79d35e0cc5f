// SPDX-License-Identifier: BSD-3-Clause
// Tries InfiniBand's rules through plain verbs, between the two devices of the node,
// and prints one line of what happened for each. It expects nothing: test_rules.py compares the
// emulator's lines with Soft-RoCE's.
#include "tests/jobs/check.h"

#include <fcntl.h>
#include <infiniband/verbs.h>

#include <array>
#include <chrono>
#include <functional>
#include <string>
#include <thread>

namespace {

using namespace std::chrono_literals;

constexpr unsigned all_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t qkey = 7;

struct terms {
    ibv_qp_type type = IBV_QPT_RC;
    bool has_srq = false;
    unsigned rights = all_rights;
    ibv_mtu mtu = IBV_MTU_1024;
    uint8_t retries = 3;
    uint8_t rnr_retries = 7;
};

// One end. Each has a context of its own, and closing that frees all its objects.
struct end {
    end(ibv_device* device, const terms& chosen) : wanted(chosen) {
        context = ibv_open_device(device);
        CHECK_EQ(context != nullptr, true);
        channel = ibv_create_comp_channel(context);
        pd = ibv_alloc_pd(context);
        cq = ibv_create_cq(context, 64, nullptr, channel, 0);
        mr = ibv_reg_mr(pd, memory.data(), sizeof memory, all_rights);
        ibv_srq_init_attr shared{.srq_context = nullptr, .attr = {16, 1, 0}};
        srq = wanted.has_srq ? ibv_create_srq(pd, &shared) : nullptr;
        ibv_qp_init_attr shape{nullptr, cq, cq, srq, {16, 16, 1, 1, 0}, wanted.type, 0};
        qp = ibv_create_qp(pd, &shape);
        CHECK_EQ(mr != nullptr && qp != nullptr, true);
        fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
        fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    }
    ~end() { ibv_close_device(context); }

    ibv_ah_attr path_to(const end& peer) const {
        constexpr int ipv4_gid = 1;
        ibv_port_attr port{};
        CHECK_EQ(ibv_query_port(peer.context, 1, &port), 0);
        ibv_ah_attr path{};
        path.port_num = 1;
        path.dlid = port.lid;
        if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
            path.is_global = 1;
            path.grh.sgid_index = ipv4_gid;
            path.grh.hop_limit = 1;
            CHECK_EQ(ibv_query_gid(peer.context, 1, ipv4_gid, &path.grh.dgid), 0);
        }
        return path;
    }

    void move(ibv_qp_state state, ibv_qp_attr attr = {}, int mask = 0) const {
        attr.qp_state = state;
        CHECK_EQ(ibv_modify_qp(qp, &attr, mask | IBV_QP_STATE), 0);
    }

    void connect(const end& peer) {
        const bool is_ud = wanted.type == IBV_QPT_UD;
        ibv_qp_attr attr{};
        attr.port_num = attr.max_rd_atomic = attr.max_dest_rd_atomic = attr.min_rnr_timer = 1;
        attr.qkey = qkey;
        attr.qp_access_flags = wanted.rights;
        attr.ah_attr = path_to(peer);
        attr.path_mtu = wanted.mtu;
        attr.dest_qp_num = peer.qp->qp_num;
        attr.timeout = 16; // a quarter of a second
        attr.retry_cnt = wanted.retries;
        attr.rnr_retry = wanted.rnr_retries;
        move(IBV_QPS_INIT, attr,
             IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
        move(IBV_QPS_RTR, attr,
             is_ud ? 0
                   : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
        move(IBV_QPS_RTS, attr,
             IBV_QP_SQ_PSN | (is_ud ? 0
                                    : IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                          IBV_QP_MAX_QP_RD_ATOMIC));
        ah = is_ud ? ibv_create_ah(pd, &attr.ah_attr) : nullptr;
    }

    ibv_sge piece(uint32_t length) const { return {address(), length, mr->lkey}; }
    uint64_t address() const { return reinterpret_cast<uintptr_t>(memory.data()); }

    void receive(uint32_t length, int count = 1) const {
        ibv_sge buffer = piece(length);
        ibv_recv_wr request{0, nullptr, &buffer, 1};
        for (ibv_recv_wr* bad = nullptr; count > 0; --count) {
            CHECK_EQ(srq != nullptr ? ibv_post_srq_recv(srq, &request, &bad)
                                    : ibv_post_recv(qp, &request, &bad),
                     0);
        }
    }

    // A signalled request for the start of the peer's memory, unless `change` says otherwise.
    void post(const end& peer, ibv_wr_opcode op, uint32_t length,
              const std::function<void(ibv_send_wr&)>& change = {}) {
        ibv_sge buffer = piece(length);
        ibv_send_wr request{};
        request.opcode = op;
        request.sg_list = &buffer;
        request.num_sge = length > 0 ? 1 : 0;
        request.send_flags = IBV_SEND_SIGNALED;
        if (ah != nullptr) {
            request.wr.ud = {ah, peer.qp->qp_num, qkey};
        } else if (op == IBV_WR_ATOMIC_FETCH_AND_ADD) {
            request.wr.atomic = {peer.address(), 5, 0, peer.mr->rkey};
        } else {
            request.wr.rdma = {peer.address(), peer.mr->rkey};
        }
        if (change) {
            change(request);
        }
        ibv_send_wr* bad = nullptr;
        seen += ibv_post_send(qp, &request, &bad) != 0 ? "post refused, " : "";
    }

    // Waits for so many completions, or for ten seconds.
    void await(unsigned count) {
        for (const auto limit = std::chrono::steady_clock::now() + 10s;;) {
            for (ibv_wc entry{}; ibv_poll_cq(cq, 1, &entry) == 1; ++completions) {
                const bool has_length =
                    entry.status == IBV_WC_SUCCESS && entry.opcode == IBV_WC_RECV;
                seen += has_length ? "received " + std::to_string(entry.byte_len)
                                   : ibv_wc_status_str(entry.status);
                seen += ", ";
            }
            if (completions >= count || std::chrono::steady_clock::now() > limit) {
                return;
            }
            std::this_thread::sleep_for(5ms);
        }
    }

    std::string outcome() {
        await(0);
        for (ibv_async_event event{}; ibv_get_async_event(context, &event) == 0;) {
            seen += std::string("event: ") + ibv_event_type_str(event.event_type) + ", ";
        }
        void* unused = nullptr;
        for (ibv_cq* source = nullptr; ibv_get_cq_event(channel, &source, &unused) == 0;) {
            seen += "woken, ";
        }
        ibv_qp_attr attr{};
        ibv_qp_init_attr shape{};
        CHECK_EQ(ibv_query_qp(qp, &attr, IBV_QP_STATE, &shape), 0);
        return seen +
               std::array{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}.at(attr.qp_state);
    }

    terms wanted;
    alignas(8) std::array<uint8_t, 8192> memory{};
    ibv_context* context;
    ibv_comp_channel* channel;
    ibv_pd* pd;
    ibv_cq* cq;
    ibv_mr* mr;
    ibv_srq* srq;
    ibv_qp* qp;
    ibv_ah* ah = nullptr;
    unsigned completions = 0;
    std::string seen;
};

ibv_device* first_device;
ibv_device* last_device;

// `act` gets the requester and the responder. The requester is then to have `completions`.
void rule(const char* name, unsigned completions, const std::function<void(end&, end&)>& act,
          const terms& requester = {}, const terms& responder = {}) {
    end a(first_device, requester);
    end b(last_device, responder);
    a.connect(b);
    b.connect(a);
    act(a, b);
    a.await(completions);
    std::this_thread::sleep_for(400ms); // for whatever else may come
    std::printf("%s = %s | %s\n", name, a.outcome().c_str(), b.outcome().c_str());
}

void unsignalled(ibv_send_wr& request) {
    request.send_flags = 0;
}
void wrong_key(ibv_send_wr& request) {
    request.wr.rdma.rkey ^= 1;
}

void try_transfers() {
    rule("empty write with a wrong key", 1,
         [](end& a, end& b) { a.post(b, IBV_WR_RDMA_WRITE, 0, wrong_key); });
    rule("empty read with a wrong key", 1,
         [](end& a, end& b) { a.post(b, IBV_WR_RDMA_READ, 0, wrong_key); });
    rule("unsignalled write with a wrong key", 2, [](end& a, end& b) {
        a.post(b, IBV_WR_RDMA_WRITE, 8,
               [](ibv_send_wr& request) { wrong_key(request), unsignalled(request); });
        a.await(1);
        a.post(b, IBV_WR_RDMA_WRITE, 8, unsignalled);
    });
    rule("read beyond the region", 1, [](end& a, end& b) {
        a.post(b, IBV_WR_RDMA_READ, 8,
               [&](ibv_send_wr& request) { request.wr.rdma.remote_addr += sizeof b.memory - 4; });
    });
    rule("write that the QP does not allow", 1,
         [](end& a, end& b) { a.post(b, IBV_WR_RDMA_WRITE, 8); }, {},
         {.rights = IBV_ACCESS_REMOTE_READ});
    rule("wrong local key", 1, [](end& a, end& b) {
        a.post(b, IBV_WR_RDMA_WRITE, 8, [](ibv_send_wr& request) { request.sg_list->lkey ^= 1; });
    });
    rule("fetch-add", 1, [](end& a, end& b) {
        b.memory[0] = 255;
        a.post(b, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
        a.await(1);
        a.seen += "fetched " + std::to_string(a.memory[0]) + ", carried " +
                  std::to_string(b.memory[1]) + ", ";
    });
    rule("misaligned atomic", 1, [](end& a, end& b) {
        a.post(b, IBV_WR_ATOMIC_FETCH_AND_ADD, 8,
               [](ibv_send_wr& request) { request.wr.atomic.remote_addr += 4; });
    });
    rule("larger MTU than the responder's", 1,
         [](end& a, end& b) { a.post(b, IBV_WR_RDMA_WRITE, 4096); }, {}, {.mtu = IBV_MTU_512});
    rule("responder in ERR", 2, [](end& a, end& b) {
        b.move(IBV_QPS_ERR);
        a.post(b, IBV_WR_RDMA_WRITE, 8);
        a.post(b, IBV_WR_RDMA_WRITE, 8);
    });
    rule("seven retries", 1,
         [](end& a, end& b) { b.move(IBV_QPS_ERR), a.post(b, IBV_WR_RDMA_WRITE, 8); },
         {.retries = 7});
}

void try_messages() {
    const terms shared{.has_srq = true};
    rule("empty send", 1, [](end& a, end& b) { b.receive(8), a.post(b, IBV_WR_SEND_WITH_IMM, 0); });
    rule("send longer than its buffer", 1,
         [](end& a, end& b) { b.receive(8, 2), a.post(b, IBV_WR_SEND, 16); });
    rule("late receive", 1, [](end& a, end& b) {
        a.post(b, IBV_WR_SEND, 8);
        std::this_thread::sleep_for(1500ms); // longer than all time-outs together
        b.receive(8);
    });
    rule("no receive, one retry", 1, [](end& a, end& b) { a.post(b, IBV_WR_SEND, 8); },
         {.rnr_retries = 1});
    rule("own receives after ERR", 0, [](end&, end& b) { b.receive(8, 2), b.move(IBV_QPS_ERR); });
    rule(
        "SRQ after ERR", 0, [](end&, end& b) { b.receive(8, 2), b.move(IBV_QPS_ERR); }, {}, shared);
    rule(
        "SRQ limit", 3,
        [](end& a, end& b) {
            ibv_srq_attr limit{0, 0, 3};
            b.receive(8, 4);
            CHECK_EQ(ibv_modify_srq(b.srq, &limit, IBV_SRQ_LIMIT), 0);
            for (int i = 0; i < 3; ++i) {
                a.post(b, IBV_WR_SEND, 8);
            }
        },
        {}, shared);
    for (const bool solicited : {false, true}) {
        rule(solicited ? "solicited sends" : "unsolicited sends", 2, [&](end& a, end& b) {
            b.receive(8, 2);
            ibv_req_notify_cq(b.cq, 1);
            for (int i = 0; i < 2; ++i) {
                a.post(b, IBV_WR_SEND, 8, [&](ibv_send_wr& request) {
                    request.send_flags |= solicited ? IBV_SEND_SOLICITED : 0;
                });
            }
        });
    }
    rule("arming behind an unread completion", 1, [](end& a, end& b) {
        b.receive(8);
        a.post(b, IBV_WR_SEND, 8);
        a.await(1);
        std::this_thread::sleep_for(400ms);
        ibv_req_notify_cq(b.cq, 0);
    });
}

void try_datagrams() {
    const terms ud{.type = IBV_QPT_UD};
    rule(
        "datagram", 1, [](end& a, end& b) { b.receive(100), a.post(b, IBV_WR_SEND, 8); }, ud, ud);
    rule(
        "datagram without a buffer", 1, [](end& a, end& b) { a.post(b, IBV_WR_SEND, 8); }, ud, ud);
    rule(
        "datagram with a wrong Q_Key", 1,
        [](end& a, end& b) {
            b.receive(100);
            a.post(b, IBV_WR_SEND, 8, [](ibv_send_wr& request) { ++request.wr.ud.remote_qkey; });
        },
        ud, ud);
    rule(
        "datagram longer than its buffer", 1,
        [](end& a, end& b) { b.receive(48, 2), a.post(b, IBV_WR_SEND, 16); }, ud, ud);
    rule(
        "datagram above the MTU", 1,
        [](end& a, end& b) { b.receive(8192), a.post(b, IBV_WR_SEND, 5000); }, ud, ud);
}

} // namespace

int main() {
    int count = 0;
    ibv_device** devices = ibv_get_device_list(&count);
    CHECK_EQ(count, 2);
    first_device = devices[0];
    last_device = devices[1];
    try_transfers();
    try_messages();
    try_datagrams();
}
