// SPDX-License-Identifier: BSD-3-Clause
// Owners of UCT's objects, for any transport, through UCX's public API alone.
#pragma once

#include <uct/api/uct.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace tools {

// Thrown when UCX refuses to open, create or register something.
struct refused : std::runtime_error {
    refused(ucs_status_t why, const std::string& what)
        : std::runtime_error(what + ": " + ucs_status_string(why)), status(why) {}

    ucs_status_t status;
};

// Throws that unless the status is UCS_OK or UCS_INPROGRESS.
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
    std::shared_ptr<uct_md> md; // copies of a node share it
};

// A worker with one interface, and its endpoints. Addresses are strings of bytes.
class worker_iface {
public:
    worker_iface(const worker_iface&) = delete;
    worker_iface& operator=(const worker_iface&) = delete;

    // Returns this side's endpoint. The peer gets one too, which is then its last, if `both_ways`
    // or if the transport needs it.
    uct_ep_h connect(worker_iface& peer, bool both_ways = false);
    // With no address it is yet to be connected. The device address defaults to this side's.
    uct_ep_h create_endpoint(const std::string& to_iface = {}, std::string to_device = {});
    // Drops the endpoint's pending requests first.
    void destroy(uct_ep_h ep);
    const std::vector<uct_ep_h>& endpoints() const { return endpoints_; }

    std::string iface_address() const;
    std::string device_address() const;
    std::string address_of(uct_ep_h ep) const;
    bool connects_to_ep() const { return (attr.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE) == 0; }

    const node& home() const { return home_; }
    uct_worker_h worker() const { return worker_.get(); }
    uct_iface_h iface() const { return iface_.get(); }
    unsigned progress() const { return uct_worker_progress(worker_.get()); }
    // In UCS_ASYNC_MODE_POLL: does what the asynchronous thread would, and fires each timer once.
    void run_async_handlers() const { ucs_async_poll(async_.get()); }
    bool is_flushed() const { return uct_iface_flush(iface_.get(), 0, nullptr) == UCS_OK; }

    uct_iface_attr_t attr{};

protected:
    worker_iface(node home, ucs_async_mode_t mode);
    ~worker_iface() { close(); }

    // `params` need not name the device. `peers` is the size of the job.
    void open(uct_iface_params_t params, int peers = 1);
    // Starts to receive.
    void listen(uint8_t am_id, uct_am_callback_t handler, void* argument);
    // A derived class whose members the interface's callbacks use calls this before they go.
    void close();

private:
    node home_;
    owned<ucs_async_context_t*, ucs_async_context_destroy> async_;
    owned<uct_worker_h, uct_worker_destroy> worker_;
    owned<uct_iface_h, uct_iface_close> iface_;
    std::vector<uct_ep_h> endpoints_;
};

// One that counts its messages.
class rank : public worker_iface {
public:
    static constexpr uint8_t am_id = 1;

    // An endpoint that fails ends the process, unless `survives_failures`.
    explicit rank(const node& home, int peers = 1, bool survives_failures = false);

    long received = 0;
    ucs_status_t failure = UCS_OK; // of the last endpoint that failed
};

// The registration of the caller's memory, and the key by which a peer reaches it.
class registration {
public:
    registration(node home, void* data, size_t size);
    registration(const registration&) = delete;
    registration& operator=(const registration&) = delete;
    ~registration();

    uct_mem_h handle() const { return memh_; }
    uct_rkey_t rkey() const { return key_.rkey; }
    // Peers that still use the key are refused from then on.
    void revoke();

private:
    node home_;
    uct_mem_h memh_ = nullptr;
    uct_rkey_bundle_t key_{};
};

// A small registered buffer.
class region {
public:
    static constexpr size_t size = 1024;

    explicit region(const node& home) : registration_(home, data_, size) {}

    uint64_t address() const { return reinterpret_cast<uintptr_t>(data_); }
    uct_rkey_t rkey() const { return registration_.rkey(); }
    uct_iov_t iov(size_t length = size) { return {data_, length, registration_.handle(), 0, 1}; }
    char* data() { return data_; }

private:
    alignas(64) char data_[size] = {};
    registration registration_;
};

} // namespace tools
