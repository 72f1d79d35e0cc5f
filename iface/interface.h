// SPDX-License-Identifier: BSD-3-Clause
// What the interfaces of all three transports share: the port, the lock, and waking the user.
#pragma once

#include "abi/iface_ops.h"
#include "abi/ucp.h"
#include "iface/attention.h"
#include "iface/clock.h"
#include "iface/counters.h"
#include "iface/estimates.h"
#include "iface/host_directory.h"
#include "iface/settings.h"
#include "iface/worker_events.h"
#include "md/loopback.h"
#include "md/memory_domain.h"
#include "md/self_test.h"

#include <functional>

namespace mlx4 {

// The arguments of uct_iface_open, and the tables that uct_mlx4/ made for the transport.
struct iface_request {
    const char* transport;
    abi::config_table settings;
    const uct_iface_ops_t& ops;
    const abi::internal_ops& internal_ops;
    memory_domain& domain;
    uct_worker_h worker;
    const uct_iface_params_t& params;
};

// Thrown in place of an interface that must not be used, once a warning has said why.
struct left_to_stock {};

struct peer_name {
    port_address port{};
    uint32_t qpn = 0;
    uint32_t process = 0; // 0 if it is not known
    uint32_t host = 0;    // for the host_directory
};

// Borrows a BlueFlame register when first asked to.
class blueflame_lease : public engine::blueflame {
public:
    explicit blueflame_lease(device& adapter) noexcept : device_(adapter) {}
    ~blueflame_lease() { device_.give_back(*this); }
    blueflame_lease(const blueflame_lease&) = delete;
    blueflame_lease& operator=(const blueflame_lease&) = delete;

    void acquire() noexcept {
        if (!std::exchange(asked_, true)) {
            static_cast<engine::blueflame&>(*this) = device_.borrow_blueflame();
        }
    }

private:
    device& device_;
    bool asked_ = false;
};

// Who was looking for the death of an endpoint's peer.
enum class watched_by : uint8_t {
    nobody,
    user,      // by uct_ep_check, which UCP calls only where the application handles failures
    transport, // unasked, so the user may have no need of the peer, and need not handle its loss
};

class interface : public abi::base_iface {
public:
    // Every transport's device address: all else is in the interface and endpoint addresses. We
    // never read a peer's, since UCP sends stock's in its place if the port has a stock transport
    // too.
    static constexpr uint8_t device_address = wire_version;

    memory_domain& domain() const noexcept { return domain_; }
    // Empty if the user is not UCP.
    const std::optional<abi::ucp_worker>& ucp() const noexcept { return ucp_; }
    device& adapter() const noexcept { return domain_.adapter(); }
    const port& local_port() const noexcept { return port_; }
    const self_test_result& tested() const noexcept { return tested_; }
    const range_check& check() const noexcept { return check_; }
    const char* name() const noexcept { return name_.c_str(); } // "rc_mlx4/mlx4_0:1"

    // UCX's lock, which keeps the asynchronous thread out. It is recursive.
    abi::async_context& lock() noexcept { return lock_; }
    const worker_events& events() const noexcept { return events_; }
    const std::string& host() const noexcept { return host_; }
    host_directory& hosts() const noexcept { return *hosts_; }
    iface_counters& counters() noexcept { return counters_; }
    // Updates the counters that the fast path does not keep itself. Call it in the worker's thread.
    static void update_counters() noexcept {}
    attention& signal() noexcept { return attention_; }

    // Lends a QP to this process's own memory, which is made at first use. `use` says whether its
    // requests succeeded. Returns false, having logged why, if they did not or there is no such QP.
    bool with_loopback(lock_proof, const std::function<bool(loopback&)>& use) noexcept;

    // Every interface address starts with the port's.
    const char* why_unreachable(const abi::peer_address& peer) const noexcept;
    // The peer must be reachable. As for UCX's own transports, a device here means a port.
    bool is_on_same_device(const abi::peer_address& peer) const noexcept;
    // Every connection begins with this. Throws if the peer cannot be reached.
    void check_reachable(const port_address& peer) const;

    abi::perf_estimate estimate_perf(abi::ep_operation operation) const noexcept;

    // Tells the user that an endpoint has failed, and logs why. The endpoint may be destroyed
    // meanwhile. A failure that nobody handles ends the process, as with UCX's own transports:
    // its peers would wait for ever.
    void report_failure(uct_ep_h ep, ucs_status_t status, const peer_name& peer, const char* why,
                        watched_by watcher = watched_by::nobody) noexcept;

    // Logs a caller's mistake and returns UCS_ERR_INVALID_PARAM.
    MLX4_COLD ucs_status_t refuse(const char* why) const noexcept;
    MLX4_COLD ucs_status_t refuse_excess(const char* what, size_t value,
                                         size_t limit) const noexcept;

    event_listener& listener() noexcept { return listener_; }

protected:
    interface(const iface_request& request, const ib_settings& settings,
              const transport_costs& costs);
    ~interface();

    void query_common(uct_iface_attr_t& attr) const noexcept;

    // From progress. A thread-safe worker that polls holds its lock nearly all the time, so that
    // UCX's asynchronous thread cannot get in. Progress then handles that thread's events itself.
    void handle_missed_events() noexcept {
        if (attention_.has(attention::missed_event)) [[unlikely]] {
            attention_.set(attention::missed_event, false);
            const async_guard held(lock_);
            events_.dispatcher->make_calls(&lock_);
        }
    }

    // Only one thread may use the register: the worker's on RC and XRC, the lock's holder on UD.
    void acquire_blueflame() noexcept;

private:
    abi::async_context lock_;
    worker_events events_;

protected:
    attention attention_;
    blueflame_lease blueflame_;

private:
    // A member and not a base, since events may come while the derived classes are destroyed.
    struct device_listener final : event_listener {
        explicit device_listener(interface& iface) noexcept : owner(iface) {}
        void on_device_event() noexcept override { owner.attention_.raise(); }
        void on_port_event(uint8_t port) noexcept override {
            if (port == owner.port_.number()) {
                owner.counters_.add_trouble(owner.counters_.port_events);
            }
        }

        interface& owner;
    };

    std::string describe(const peer_name& peer) const;
    bool would_go_unnoticed(ucs_status_t status, const std::string& diagnosis, bool was_checked);

    iface_counters counters_;
    device_listener listener_{*this};
    std::string host_;
    std::shared_ptr<host_directory> hosts_;
    std::string last_diagnosis_; // of the local port, as last logged
    memory_domain& domain_;
    range_check check_;
    port port_;
    std::string name_;
    transport_costs costs_;
    self_test_result tested_;
    std::optional<abi::ucp_worker> ucp_;
    unsigned path_count_ = 0;
    std::optional<loopback> loopback_;
};

} // namespace mlx4
