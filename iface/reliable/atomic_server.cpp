// SPDX-License-Identifier: BSD-3-Clause
// Hands out order counters, and holds the atomics that wait for them.
#include "iface/reliable/atomic_server.h"

#include "iface/target_atomics.h"
#include "protocol/eager_ring.h"

namespace mlx4 {
namespace {

void send_reply(channel& links, uint64_t to, be32 endpoint, unsigned atomics,
                uint64_t previous) noexcept {
    if (link* peer = links.find(to)) {
        links.send_control(
            *peer, static_cast<uint8_t>(control::kind::atomic_reply),
            control::atomic_reply{be64(endpoint.host()), be32(atomics), be32(0), be64(previous)},
            false);
    }
}

} // namespace

order_counter::order_counter(lock_proof, atomic_server& server, uint32_t id)
    : server_(server), id_(id != 0 ? id : ++server.last_id_) {
    if (server.free_places_.empty()) {
        server.add_page();
    }
    server.by_id_.emplace(id_, this);
    place_ = server.free_places_.back();
    server.free_places_.pop_back();
    *reinterpret_cast<uint64_t*>(place_.address) = 0;
}

order_counter::~order_counter() {
    server_.by_id_.erase(id_);
    server_.free_places_.push_back(place_);
}

bool order_counter::has_reached(const control::atomic_request& request) const noexcept {
    const uint32_t count = engine::load_once(*reinterpret_cast<const uint32_t*>(place_.address));
    engine::order_dma_reads();
    return static_cast<int16_t>(eager_ring::little_endian(count) - request.count.host()) >= 0;
}

void atomic_server::add_page() {
    constexpr size_t words = 512;
    free_places_.reserve((pages_.size() + 1) * words); // so that giving one back cannot fail
    page fresh{iface_.adapter().place().map<uint64_t>("order counters", words * sizeof(uint64_t)),
               {}};
    fresh.memory =
        iface_.adapter().register_memory(fresh.words.get(), words * sizeof(uint64_t),
                                         IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    const page& added = pages_.emplace_back(std::move(fresh));
    for (size_t i = 0; i < words; ++i) {
        free_places_.push_back(
            {reinterpret_cast<uintptr_t>(added.words.get() + i), added.memory.key});
    }
}

void atomic_server::reply(channel& links, uint64_t previous) noexcept {
    if (owed_ > 0) {
        send_reply(links, owed_sender_, owed_endpoint_, std::exchange(owed_, 0), previous);
    }
}

void atomic_server::refuse(channel& links, uint64_t sender,
                           const control::atomic_request& request) noexcept {
    send_owed_reply(links);
    send_reply(links, sender, request.endpoint, 0, 0);
}

void atomic_server::run(lock_proof held, channel& links, uint64_t sender,
                        const control::atomic_request& request) noexcept {
    if (sender != owed_sender_ || request.endpoint != owed_endpoint_) {
        send_owed_reply(links);
        owed_sender_ = sender;
        owed_endpoint_ = request.endpoint;
    }
    const std::optional<uint64_t> previous = execute_atomic(held, iface_, request);
    if (!previous) {
        refuse(links, sender, request);
        return;
    }
    ++owed_;
    (request.operation & control::atomic_request::fetches) != 0 ? reply(links, *previous)
                                                                : links.report_end_of_poll();
}

void atomic_server::on_request(lock_proof held, channel& links, link& from,
                               const control::atomic_request& request) noexcept {
    const auto found =
        request.counter != be32(0) ? by_id_.find(request.counter.host()) : by_id_.end();
    order_counter* const counter = found != by_id_.end() ? found->second : nullptr;
    if (counter != nullptr ? counter->held_.empty() && counter->has_reached(request)
                           : request.counter == be32(0)) [[likely]] {
        run(held, links, from.peer_id, request);
        return;
    }
    try {
        if (counter != nullptr && counter->held_.size() < control::most_unanswered_atomics) {
            counter->held_.push_back({from.peer_id, request});
            holding_.push_back(*counter);
            return;
        }
    } catch (const std::bad_alloc&) {
        ucs_error("%s: out of memory for a peer's atomic", iface_.name());
    }
    refuse(links, from.peer_id, request);
}

// A sender whose link is lost has failed its endpoint, so its requests are dropped.
bool atomic_server::release(lock_proof held, channel& links) noexcept {
    bool has_run = false;
    holding_.for_each([&](order_counter& counter) {
        auto& requests = counter.held_;
        for (; !requests.empty() && counter.has_reached(requests.front().request);
             requests.pop_front()) {
            if (const auto& [sender, request] = requests.front(); links.find(sender) != nullptr) {
                run(held, links, sender, request);
            }
            has_run = true;
        }
        if (requests.empty()) {
            counter.unlink();
        }
    });
    send_owed_reply(links);
    return has_run;
}

} // namespace mlx4
