// SPDX-License-Identifier: BSD-3-Clause
// Decides who offers atomics, and answers for a worker when UCP calls.
#include "iface/reliable/worker_group.h"

#include "iface/target_atomics.h"

#include <strings.h>

#include <map>
#include <shared_mutex>

namespace mlx4 {
namespace {

struct group_table {
    std::shared_mutex lock;
    std::map<void*, worker_group> by_worker;
};

group_table& groups() {
    static auto& table = *new group_table; // workers may be destroyed during exit
    return table;
}

// Null if the worker has no interface of ours.
worker_group* group_of(void* worker) noexcept {
    const std::shared_lock guard(groups().lock);
    const auto found = groups().by_worker.find(worker);
    return found != groups().by_worker.end() ? &found->second : nullptr;
}

// Null if atomics through this interface are right whatever the peers are, else why not.
const char* why_no_atomics(const abi::ucp_worker& worker, const interface& iface,
                           bool is_one_sided) noexcept {
    if (!iface.tested().masked_atomics) { // with a part of them UCP would not use the CPU's either
        return "the adapter lacks masked atomics";
    }
    if (!iface.local_port().reaches_itself()) {
        return "a limited member of a partition cannot run atomics in its own adapter";
    }
    if (is_one_sided && !worker.survives_one_sided_lanes()) {
        return "here they need the loader preloaded, and a libucp that was linked without "
               "-Bsymbolic-functions";
    }
    return nullptr;
}

bool user_asks_for_device_atomics() {
    const std::optional<std::string> mode = abi::read_variable("ATOMIC_MODE");
    return mode && strcasecmp(mode->c_str(), "device") == 0;
}

} // namespace

worker_group::member::member(interface& iface, bool is_one_sided)
    : iface_(iface), is_one_sided_(is_one_sided) {
    const std::optional<abi::ucp_worker>& worker = iface.ucp();
    if (!worker) {
        return;
    }
    const char* const why_not = why_no_atomics(*worker, iface, is_one_sided);
    offers_atomics_ = why_not == nullptr || user_asks_for_device_atomics();
    if (!offers_atomics_) {
        ucs_diag("%s: no device atomics unless UCX_ATOMIC_MODE=device: %s", iface.name(), why_not);
    }
    const std::lock_guard guard(groups().lock);
    worker_group& group = groups().by_worker.try_emplace(worker->handle(), *worker).first->second;
    group.members_.push_back(this);
    group_ = &group;
    group.has_several_ports_ |=
        iface.local_port().name() != group.members_.front()->iface_.local_port().name();
    worker->route_software_atomics(serve);
}

worker_group::member::~member() {
    if (group_ != nullptr) {
        const std::lock_guard guard(groups().lock);
        std::erase(group_->members_, this);
        group_->has_chosen_ = false;
        if (group_->members_.empty()) {
            groups().by_worker.erase(group_->worker_.handle());
        }
    }
}

// Should there be no memory to ask UCP, the answer is "none", and the next call asks again.
const worker_group::choice& worker_group::atomics_choice() noexcept {
    static constexpr choice none{};
    if (has_chosen_) [[likely]] {
        return choice_;
    }
    const async_guard guard(members_.front()->iface_.lock());
    if (!has_chosen_) {
        abi::at_c_boundary("mlx4: ask UCP for its atomics device", [&] {
            choice found;
            for (const abi::ucp_worker::resource& resource : worker_.atomic_resources()) {
                for (member* each : members_) {
                    if (resource.name == each->iface_.name()) {
                        found.server = each;
                        found.one_sided = each->is_one_sided_ ? resource.index : found.one_sided;
                    }
                }
            }
            choice_ = found;
            has_chosen_ = true;
            return UCS_OK;
        });
    }
    return has_chosen_ ? choice_ : none;
}

// Runs one of UCP's software atomics. If the worker has not chosen our atomics, UCP runs it.
abi::atomic_verdict worker_group::serve(void* worker,
                                        const abi::software_atomic& request) noexcept {
    worker_group* const group = group_of(worker);
    const member* const server = group != nullptr ? group->atomics_choice().server : nullptr;
    if (server == nullptr) {
        return {.previous = std::nullopt, .races_the_adapter = true};
    }
    return execute_atomic(async_guard(server->iface_.lock()), server->iface_, request);
}

const void* worker_group::wireup_resources(void* ep, uint8_t type, const void* resources,
                                           uint64_t* scratch) noexcept {
    void* const worker = abi::worker_of_wireup_request(ep, type);
    worker_group* const group = worker != nullptr ? group_of(worker) : nullptr;
    const std::optional<unsigned> index =
        group != nullptr ? group->atomics_choice().one_sided : std::nullopt;
    return index ? abi::with_resource(resources, *index, scratch) : resources;
}

const worker_group::member* worker_group::first_in_use() const noexcept {
    const auto first =
        std::ranges::find_if(members_, [](const member* each) { return each->is_used_.load(); });
    return first != members_.end() ? *first : nullptr;
}

// Fencing an interface orders the operations to a peer only if they all use one endpoint. That is
// not so when several interfaces are in use, when a peer has several ports, or when XRC carries the
// puts and shared memory the software atomics, which on stock would both be messages.
bool worker_group::has_several_ways(const member& first) noexcept {
    return std::ranges::any_of(
               members_, [&](const member* each) { return each != &first && each->is_used_; }) ||
           first.has_peer_with_several_ports_ ||
           (first.is_one_sided_ && atomics_choice().server == nullptr);
}

// Before 1.16, UCP's fence only fences each interface. The first of ours in use adds what is
// missing.
ucs_status_t worker_group::fence(const member& caller) noexcept {
    return first_in_use() == &caller && has_several_ways(caller) ? worker_.flush() : UCS_OK;
}

// From 1.16, UCP's fence is a flush, and so costs a round trip. Where one endpoint carries all that
// is for a peer on another node, this has UCP flush its other interfaces and ours only fence.
//
// UCX_FENCE_MODE=ep_based would be no cure. After one fence it fences every later operation, which
// keeps gets from overlapping, and it keeps UCP from reconfiguring an endpoint.
ucs_status_t worker_group::fence_worker(void* worker, ucs_status_t (*ucp_fence)(void*)) noexcept {
    if (!abi::ucp_fence_can_flush) {
        return ucp_fence(worker);
    }
    worker_group* const group = group_of(worker);
    const member* const first = group != nullptr ? group->first_in_use() : nullptr;
    if (first == nullptr || !group->worker_.fences_by_flushing() || !group->is_only_adapter_ ||
        group->has_several_ports_ || group->has_several_ways(*first)) {
        return ucp_fence(worker);
    }
    // Starting a flush makes no progress, so no other flush can take this answer for its own.
    group->fencing_thread_ = std::this_thread::get_id();
    void* const request = group->worker_.start_flush();
    group->fencing_thread_ = std::thread::id();
    if (request == nullptr) {
        return UCS_OK;
    }
    const ucs_status_t status = ucp_fence(worker);
    group->worker_.finish(request);
    return status;
}

} // namespace mlx4
