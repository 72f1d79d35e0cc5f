// SPDX-License-Identifier: BSD-3-Clause
// The fixture of the emulator's tests: nodes, QPs and requests through plain verbs.
#pragma once

#include "sim/mlx4sim.h"

#include <algorithm>
#include <functional>
#include <gtest/gtest.h>
#include <infiniband/verbs.h>
#include <list>
#include <string>
#include <vector>

namespace rig {

inline constexpr uint64_t microsecond = 1000;
inline constexpr uint64_t millisecond = 1000 * microsecond;
inline constexpr size_t memory_size = 1 << 16;
inline constexpr uint32_t qkey = 0x1234;
inline constexpr uint32_t grh_size = 40;
inline constexpr int remote_rights =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr int all_rights = remote_rights | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;

using statuses = std::vector<ibv_wc_status>;
using events = std::vector<ibv_event_type>;

// An open adapter with a PD, a CQ and registered memory.
struct host {
    ibv_context* ctx;
    ibv_pd* pd;
    ibv_comp_channel* channel;
    ibv_cq* cq;
    uint8_t* memory;
    ibv_mr* mr;

    uint64_t address(size_t offset = 0) const {
        return reinterpret_cast<uint64_t>(memory + offset);
    }
    ibv_sge sge(size_t offset, uint32_t length) const {
        return {address(offset), length, mr->lkey};
    }
    uint64_t& word(size_t offset = 0) const {
        return *reinterpret_cast<uint64_t*>(memory + offset);
    }
    std::string bytes(size_t offset, size_t length) const {
        return {memory + offset, memory + offset + length};
    }
    ibv_sge put(size_t offset, const std::string& content) const;
    ibv_port_attr port(uint8_t number = 1) const;
    ibv_gid gid(int index = 0, uint8_t port_number = 1) const;

    // These take all that has arrived, after the adapter has done what is due.
    std::vector<ibv_wc> completions() const;
    statuses results() const;
    events async_events() const;
    int completion_events() const;
    // Fails the test unless there is exactly one, and a good one.
    ibv_wc only_completion() const;
};

struct link {
    uint8_t port = 1;
    uint16_t pkey_index = 0;
    ibv_mtu mtu = IBV_MTU_1024;
    uint32_t send_psn = 0xfffffe; // wraps at once
    int access = remote_rights;
    uint8_t timeout = 10; // 4.2 ms
    uint8_t retries = 2;
    uint8_t rnr_retries = 7;
    uint8_t rnr_timer = 14; // 1.28 ms
    uint8_t initiator_depth = 4;
    uint8_t responder_depth = 4;
    int gid_index = -1; // no GRH
};

struct pair {
    ibv_qp* near;
    ibv_qp* far;
};

// A signalled work request.
class request {
public:
    explicit request(ibv_wr_opcode opcode, std::vector<ibv_sge> list = {});

    request& at(const host& target, size_t offset = 0) {
        return at(target.address(offset), target.mr->rkey);
    }
    request& at(uint64_t address, uint32_t rkey);
    request& operands(uint64_t compare_or_add, uint64_t swap = 0);
    request& to(ibv_ah* ah, uint32_t qpn, uint32_t key = qkey);
    request& srq(uint32_t number);
    request& flags(unsigned send_flags);
    request& immediate(uint32_t value); // also the key to invalidate
    void post(ibv_qp* qp);

    ibv_send_wr wr{};

private:
    std::vector<ibv_sge> list_;
};

inline request send(const ibv_sge& from) {
    return request(IBV_WR_SEND, {from});
}
inline request write(const ibv_sge& from) {
    return request(IBV_WR_RDMA_WRITE, {from});
}
inline request read(const ibv_sge& into) {
    return request(IBV_WR_RDMA_READ, {into});
}
inline request fetch_add(const ibv_sge& into) {
    return request(IBV_WR_ATOMIC_FETCH_AND_ADD, {into});
}

void receive(ibv_qp* qp, std::vector<ibv_sge> list, uint64_t id = 0);
void receive(ibv_srq* srq, ibv_sge buffer, uint64_t id = 0);
ibv_qp_state state_of(ibv_qp* qp);
int move_to(ibv_qp* qp, ibv_qp_state state);
ibv_ah_attr path_to(const host& target, const link& via = {});
void initialise(ibv_qp* qp, const link& via = {});
void connect(ibv_qp* qp, const ibv_ah_attr& path, uint32_t qpn, const link& via = {});

// Whether the program runs under `mlx4sim vm --nodes 2`, on Linux's own driver.
bool in_guest();

void settle();
// Moves the adapter's clock in small steps, and lets it work after each.
void pass_time(uint64_t nanoseconds);
// Skips the test if a guest cannot have that setting.
void set(const std::string& assignment);
void inject(const std::string& action);

// The rule that the first violation since the last call broke; empty if there was none.
std::string broken_rule();

// How far a counter has moved since this was made.
class growth {
public:
    explicit growth(const char* name, int node = MLX4SIM_ALL)
        : name_(name), node_(node), start_(mlx4sim_counter(name, node)) {}
    int64_t operator()() const { return mlx4sim_counter(name_, node_) - start_; }

private:
    const char* name_;
    int node_;
    int64_t start_;
};

// Each test starts on a default fabric, and must leave no object and no violation behind.
class test : public ::testing::Test {
protected:
    void SetUp() override;
    void TearDown() override;

    // Throws if the object is null. It is destroyed after the test, or by destroy().
    template <class T>
    T* own(T* object, int (*destructor)(T*)) {
        adopt(object, [=] { return destructor(object); });
        return object;
    }
    void destroy(const void* object);

    ibv_context* open_device(int node, int adapter = 0);
    host open(int node, int adapter = 0, int cq_entries = 255);
    // Opens `a` on node 0 and `b` on node 1, unless the test has done so.
    void open_both();
    ibv_qp_init_attr_ex qp_shape(const host& on, ibv_qp_type type) const;
    ibv_qp* create_qp(const host& on, ibv_qp_type type, ibv_srq* srq = nullptr);
    ibv_srq* create_srq(const host& on, uint32_t entries = 7);
    // From `a` to `b`.
    pair connected(const link& near = {}, const link& far = {}, ibv_qp_type type = IBV_QPT_RC,
                   ibv_srq* far_srq = nullptr);
    ibv_qp* datagram_qp(const host& on, const link& via = {});
    ibv_ah* address(const host& from, ibv_ah_attr path);

    host a{}, b{};

private:
    void adopt(const void* object, std::function<int()> destructor);

    std::list<std::pair<const void*, std::function<int()>>> owned_;
    std::list<std::pair<const char*, growth>> objects_; // a real driver has some of its own
};

} // namespace rig
