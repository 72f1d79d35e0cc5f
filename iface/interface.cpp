// SPDX-License-Identifier: BSD-3-Clause
// Opens the port of an interface, describes it to UCP, and reports failures.
#include "iface/interface.h"

#include "base/host_name.h"
#include "base/shared_instance.h"
#include "engine/error.h"

namespace mlx4 {
namespace {

uint8_t port_number_of(const iface_request& request) {
    const device& adapter = request.domain.adapter();
    const char* wanted = abi::iface_params(request.params).device_name;
    for (uint8_t number = 1; number <= adapter.limits().phys_port_cnt; ++number) {
        if (format("%s:%d", adapter.name(), number) == wanted) {
            return number;
        }
    }
    fail(ENODEV, "%s is not a port of %s", wanted, adapter.name());
}

// Our asynchronous handlers allocate, register memory and take mutexes, which a signal handler must
// not. UCP never asks for signal mode.
abi::async_context unless_in_signal_mode(const abi::async_context& lock, const char* transport) {
    if (lock.mode() == UCS_ASYNC_MODE_SIGNAL) {
        warn_once(format("%s does not serve a worker in signal mode; create its context with "
                         "UCS_ASYNC_MODE_THREAD_SPINLOCK, or use rc_verbs or ud_verbs",
                         transport));
        throw left_to_stock();
    }
    return lock;
}

// We prefer waking the user by a callback, which needs no descriptor. But on a worker that was
// given the application's epoll descriptor, ucp_worker_wait hears only the interfaces' descriptors.
abi::iface_params wake_up_params(const uct_iface_params_t& given, const abi::async_context& lock) {
    abi::iface_params params(given);
    if (const auto ucp = abi::ucp_worker::behind(given, lock); ucp && ucp->has_users_epoll()) {
        params.async_event_cb = nullptr;
    }
    return params;
}

} // namespace

interface::interface(const iface_request& request, const ib_settings& settings,
                     const transport_costs& costs)
    : base_iface(request.ops, request.internal_ops, request.domain.handle(), request.worker,
                 request.params, settings.base, request.transport),
      lock_(unless_in_signal_mode(async(), request.transport)),
      events_(request.domain.adapter(), lock_),
      attention_(*events_.dispatcher, lock_, wake_up_params(request.params, lock_)),
      blueflame_(request.domain.adapter()), host_(host_name()),
      hosts_(shared_instance<host_directory>(0)), domain_(request.domain), check_(request.settings),
      port_(adapter(), port_number_of(request), domain_.settings(), settings.port, check_),
      name_(format("%s/%s", request.transport, port_.name().c_str())), costs_(costs),
      tested_(tested_capabilities(adapter(), port_)),
      ucp_(abi::ucp_worker::behind(request.params, lock_)) {
    if (tested_.is_unusable) {
        throw left_to_stock();
    }
    if (ucp_ && !ucp_->is_known()) {
        warn_once("uct-mlx4: this libucp is not that of UCX " UCT_VERNO_STRING
                  ", so stock transports are used");
        throw left_to_stock();
    }
    costs_.extra_latency += domain_.ports().unnamed_distance();
    if (domain_.ports()
            .path_count(port_.number())
            .compare_exchange_strong(path_count_, port_.path_count())) {
        path_count_ = port_.path_count();
    }
    adapter().events().subscribe(listener_);
}

interface::~interface() {
    adapter().events().unsubscribe(listener_);
}

void interface::acquire_blueflame() noexcept {
    if (!tested_.blueflame_failed) {
        blueflame_.acquire();
    }
}

bool interface::with_loopback(lock_proof, const std::function<bool(loopback&)>& use) noexcept {
    const ucs_status_t status = abi::at_c_boundary(name(), [&] {
        std::string why = loopback_ ? "" : port_.diagnose();
        if (!port_.reaches_itself()) {
            why = "the port is a limited member of its partition";
        }
        if (why.empty() && use(loopback_ ? *loopback_ : loopback_.emplace(adapter(), port_))) {
            return UCS_OK;
        }
        loopback_.reset();
        fail(EIO, "a request to the process's own memory failed: %s",
             why.empty() ? "check that the memory is still mapped, and the port up" : why.c_str());
    });
    return status == UCS_OK;
}

const char* interface::why_unreachable(const abi::peer_address& peer) const noexcept {
    if (const char* why = why_unreadable(peer.iface, peer.iface_length, sizeof(port_address))) {
        ucs_diag("%s: cannot use a peer's address: %s", name(), why);
        return why;
    }
    const auto theirs = read_address<port_address>(peer.iface, 0);
    const char* why = port_.why_cannot_reach(theirs);
    if (why == nullptr && port_.checks_neighbours() &&
        !domain_.roce_neighbours().answers(adapter().pd(), port_.path_to(theirs))) {
        why = "the peer's port does not answer on this Ethernet; check its cable and VLAN";
    }
    if (why != nullptr) { // older versions of UCP take no reason from us
        ucs_diag("%s: cannot reach a peer: %s", name(), why);
    }
    return why;
}

bool interface::is_on_same_device(const abi::peer_address& peer) const noexcept {
    return port_.address().is_same_port(read_address<port_address>(peer.iface, 0));
}

void interface::check_reachable(const port_address& peer) const {
    if (const char* why = port_.why_cannot_reach(peer)) {
        fail(EHOSTUNREACH, "%s cannot reach %s: %s", name(), peer.describe().c_str(), why);
    }
    adapter().events().mark_port_used(port_.number());
}

void interface::query_common(uct_iface_attr_t& attr) const noexcept {
    constexpr size_t pcie_payload = 512;
    query_base(attr);
    attr.dev_num_paths = path_count_;
    attr.device_addr_len = sizeof device_address;
    attr.cap.flags = UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_AM_ZCOPY |
                     UCT_IFACE_FLAG_PENDING | UCT_IFACE_FLAG_CB_SYNC | UCT_IFACE_FLAG_EP_CHECK |
                     UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE | abi::iface_flag_inter_node;
    // UCT's users expect one way of being woken. The descriptor works beside a callback too.
    attr.cap.event_flags =
        UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_RECV |
        (attention_.has_callback() ? UCT_IFACE_FLAG_EVENT_ASYNC_CB : UCT_IFACE_FLAG_EVENT_FD);
    attr.cap.am.opt_zcopy_align = attr.cap.put.opt_zcopy_align = attr.cap.get.opt_zcopy_align =
        pcie_payload;
    attr.cap.am.align_mtu = attr.cap.put.align_mtu = attr.cap.get.align_mtu =
        mtu_bytes(port_.connected_mtu(port_.address()));

    const abi::perf_estimate perf = estimate_perf(abi::ep_operation::unspecified);
    attr.overhead = costs_.overhead;
    attr.latency = perf.latency;
    attr.bandwidth = perf.bandwidth;
    attr.priority = 12; // breaks ties with UCX's own transports, which have at most 11 here
}

abi::perf_estimate interface::estimate_perf(abi::ep_operation operation) const noexcept {
    const double share =
        domain_.ports().is_further(port_.number()) ? shared_ports::share_of_further_port : 1;
    return estimate(
        operation, costs_,
        {port_.latency() + costs_.extra_latency, share * port_.bandwidth(costs_.header_bytes)});
}

std::string interface::describe(const peer_name& peer) const {
    std::string where = format("%s QP 0x%x", peer.port.describe().c_str(), peer.qpn);
    if (peer.process == 0) {
        return where;
    }
    const std::string host = hosts_->name_of(peer.host);
    return format("process %u%s%s (%s)", peer.process, host.empty() ? "" : " on ", host.c_str(),
                  where.c_str());
}

// Whether to log a handled failure as an error all the same. An administrator should see a fault
// of the local port, once. And some versions of UCP claim to have handled every failure, so that an
// unlogged time-out would look like a hang.
bool interface::would_go_unnoticed(ucs_status_t status, const std::string& diagnosis,
                                   bool was_checked) {
    if (!diagnosis.empty()) {
        return std::exchange(last_diagnosis_, diagnosis) != diagnosis;
    }
    return abi::ucp_claims_every_failure && status == UCS_ERR_ENDPOINT_TIMEOUT && !was_checked;
}

void interface::report_failure(uct_ep_h ep, ucs_status_t status, const peer_name& peer,
                               const char* why, watched_by watcher) noexcept {
    counters_.add_trouble(counters_.endpoint_failures);
    const peer_name lost = peer; // which may be a part of the endpoint
    const ucs_status_t handled = handle_ep_error(ep, status);
    ucs_log_level_t level = handled == UCS_OK || watcher == watched_by::transport
                                ? failure_log_level(UCS_OK, status)
                                : UCS_LOG_LEVEL_FATAL;
    try {
        const std::string diagnosis = port_.diagnose();
        if (level > UCS_LOG_LEVEL_WARN &&
            would_go_unnoticed(status, diagnosis, watcher == watched_by::user)) {
            level = UCS_LOG_LEVEL_ERROR;
        }
        ucs_log(level, "%s: connection to %s failed: %s%s%s", name(), describe(lost).c_str(), why,
                diagnosis.empty() ? "" : "; ", diagnosis.c_str());
    } catch (const std::bad_alloc&) {
        ucs_log(level, "%s: a connection failed: %s", name(), why);
    }
}

ucs_status_t interface::refuse(const char* why) const noexcept {
    ucs_error("%s: %s", name(), why);
    return UCS_ERR_INVALID_PARAM;
}

ucs_status_t interface::refuse_excess(const char* what, size_t value, size_t limit) const noexcept {
    ucs_error("%s: %s %zu is above the limit, %zu", name(), what, value, limit);
    return UCS_ERR_INVALID_PARAM;
}

} // namespace mlx4
