// SPDX-License-Identifier: BSD-3-Clause
// Owners of UCT's objects, for any transport, through UCX's public API alone.
#pragma once

#include <uct/api/uct.h>

#include <memory>
#include <string>
#include <vector>

namespace tools {

// Throws std::runtime_error unless the status is UCS_OK or UCS_INPROGRESS.
void check(ucs_status_t status, const char* what);

template <auto release>
struct releaser {
    void operator()(auto* handle) const { release(handle); }
};
template <class Handle, auto release>
using owned = std::unique_ptr<std::remove_pointer_t<Handle>, releaser<release>>;

// Null if UCX has no component of that name.
uct_component_h find_component(const std::string& name);

// The memory domain behind a port, such as "mlx4_0:1", in the component that has `transport`.
struct node {
    // `setting` and `value` override one setting of the memory domain.
    node(const std::string& transport, const std::string& port, const char* setting = nullptr,
         const char* value = nullptr);

    bool offers_transport() const;

    std::string transport;
    std::string port;
    uct_component_h component = nullptr;
    owned<uct_md_h, uct_md_close> md;
};

// A worker with one interface, as a rank would have.
class rank {
public:
    static constexpr uint8_t am_id = 1;

    // An endpoint that fails ends the process, unless `survives_failures`.
    explicit rank(const node& home, int peers = 1, bool survives_failures = false);

    // Gives each rank an endpoint to the other, and returns this one's. With `both_ways` false, the
    // peer gets one only if the transport needs it.
    uct_ep_h connect(rank& peer, bool both_ways);

    unsigned progress() const { return uct_worker_progress(worker_.get()); }
    uct_iface_h iface() const { return iface_.get(); }
    std::vector<char> address() const;
    uct_worker_h worker() const { return worker_.get(); }
    bool is_flushed() const { return uct_iface_flush(iface_.get(), 0, nullptr) == UCS_OK; }
    const std::vector<owned<uct_ep_h, uct_ep_destroy>>& endpoints() const { return endpoints_; }

    uct_iface_attr_t attr{};
    long received = 0;
    ucs_status_t failure = UCS_OK; // of the last endpoint that failed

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
    uct_iov_t iov(size_t length = size) { return {data_, length, memh_, 0, 1}; }
    char* data() { return data_; }

private:
    alignas(64) char data_[size] = {};
    const node& home_;
    uct_mem_h memh_ = nullptr;
    uct_rkey_bundle_t key_{};
};

} // namespace tools
