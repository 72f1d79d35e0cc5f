// SPDX-License-Identifier: BSD-3-Clause
// UCT interfaces on emulated nodes, all in one process, for any transport.
#pragma once

#include <uct/api/uct.h>

#include <memory>
#include <string>
#include <vector>

namespace bench {

// Throws std::runtime_error unless the status is UCS_OK or UCS_INPROGRESS.
void check(ucs_status_t status, const char* what);

template <auto release>
struct releaser {
    void operator()(auto* handle) const { release(handle); }
};
template <class Handle, auto release>
using owned = std::unique_ptr<std::remove_pointer_t<Handle>, releaser<release>>;

// The memory domain of one emulated node's adapter, in the component that has `transport`.
struct node {
    node(const std::string& transport, int number);

    std::string transport;
    uct_component_h component = nullptr;
    owned<uct_md_h, uct_md_close> md;
};

// A worker with one interface, as a rank would have.
class rank {
public:
    static constexpr uint8_t am_id = 1;

    rank(const node& home, int peers);

    // Gives each rank an endpoint to the other, and returns this one's. With `both_ways` false, the
    // peer gets one only if the transport needs it.
    uct_ep_h connect(rank& peer, bool both_ways);

    unsigned progress() const { return uct_worker_progress(worker_.get()); }
    uct_worker_h worker() const { return worker_.get(); }
    bool is_flushed() const { return uct_iface_flush(iface_.get(), 0, nullptr) == UCS_OK; }
    const std::vector<owned<uct_ep_h, uct_ep_destroy>>& endpoints() const { return endpoints_; }

    uct_iface_attr_t attr{};
    long received = 0;

private:
    uct_ep_h create_endpoint(const rank* to_iface);
    std::vector<char> device_address() const;

    owned<ucs_async_context_t*, ucs_async_context_destroy> async_;
    owned<uct_worker_h, uct_worker_destroy> worker_;
    owned<uct_iface_h, uct_iface_close> iface_;
    std::vector<owned<uct_ep_h, uct_ep_destroy>> endpoints_;
};

// A registered buffer, and the key by which a peer reaches it.
class region {
public:
    static constexpr size_t size = 1024;

    explicit region(const node& home);
    region(const region&) = delete;
    ~region();

    uint64_t address() const { return reinterpret_cast<uintptr_t>(data_); }
    uct_rkey_t rkey() const { return key_.rkey; }
    uct_iov_t iov() { return {data_, size, memh_, 0, 1}; }

private:
    alignas(64) char data_[size] = {};
    const node& home_;
    uct_mem_h memh_ = nullptr;
    uct_rkey_bundle_t key_{};
};

// A sender and a receiver on two nodes, joined by one or more endpoints.
class rig {
public:
    rig(const std::string& transport, int endpoints);
    ~rig();

    // Lets the adapter and both ranks work until none has anything left to do.
    void settle();
    void flush();

    uct_ep_h next_endpoint() { return endpoints_[turn_++ % endpoints_.size()]; }

    node here, there;
    region local{here}, remote{there};
    rank sender, receiver;

private:
    std::vector<uct_ep_h> endpoints_;
    size_t turn_ = 0;
};

} // namespace bench
