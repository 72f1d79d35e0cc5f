// SPDX-License-Identifier: BSD-3-Clause
// Three pools, and the order of completions.
#include "iface/channel/packet_store.h"

namespace mlx4 {

packet_store::packet_store(interface& iface, const datagram_queue& queue, channel_client& client,
                           unsigned max_payload, const channel_options& options)
    : small_(iface.adapter(), {.name = "small packets",
                               .element_size = sizeof(packet) + small_room,
                               .first_count = 15,
                               .is_registered = false}),
      queue_(queue), client_(client) {
    if (options.max_large_packets == 0) {
        return;
    }
    counter* const refusals = &iface.counters().refused_registrations;
    large_.emplace(iface.adapter(), pool_geometry{.name = "send buffers",
                                                  .element_size = sizeof(packet) + max_payload,
                                                  .first_count = 4,
                                                  .max_growth = options.large_growth,
                                                  .max_count = options.max_large_packets,
                                                  .refusals = refusals,
                                                  .methods = iface.alloc_methods()});
    zero_copy_.emplace(iface.adapter(), pool_geometry{.name = "zero-copy headers",
                                                      .element_size = sizeof(packet) + small_room,
                                                      .first_count = 15,
                                                      .refusals = refusals});
}

packet* packet_store::get_small_urgently() noexcept {
    try {
        for (packet* fresh = small_.ensure_free() ? nullptr : small_.take_new(1, need::liveness);
             fresh != nullptr;) {
            small_.put(*std::exchange(fresh, fresh->next));
        }
    } catch (const std::exception& refused) {
        ucs_diag("no memory for a packet: %s", refused.what());
    }
    return small_.get();
}

bool packet_store::has_packets() noexcept {
    const bool has_all =
        small_.ensure_free() && (!large_ || (large_->ensure_free() && zero_copy_->ensure_free()));
    client_awaits_packet_ |= !has_all;
    return has_all;
}

void packet_store::release(packet& item) noexcept {
    const uint8_t pool = std::exchange(item.flags, 0) & (packet::large | packet::zero_copy);
    item.pieces = 0;
    item.completion = nullptr;
    if (pool == 0) {
        small_.put(item);
        return;
    }
    registered(static_cast<packet::flag>(pool)).put(item);
    if (std::exchange(client_awaits_packet_, false)) {
        client_.on_packet_freed();
    }
}

bool packet_store::is_with_adapter(const packet& item) const noexcept {
    return item.is(packet::gathered) && waits_for_adapter_ && !queue_.is_done(item.last_post);
}

// Completions keep their order, so that a flush never passes what it covers.
void packet_store::finish(packet& item, ucs_status_t status) noexcept {
    item.status = status;
    if (is_with_adapter(item) || (item.completion != nullptr && !draining_.empty())) {
        draining_.push_back(item);
    } else {
        complete(item);
    }
}

void packet_store::complete(packet& item) noexcept {
    if (item.completion != nullptr) {
        MLX4_ASSERT(item.is(packet::completes));
        client_.on_finished(item.owner, *item.completion, item.status);
    }
    release(item);
}

void packet_store::release_drained() noexcept {
    while (!draining_.empty() && !is_with_adapter(*draining_.front())) {
        complete(draining_.pop_front());
    }
}

} // namespace mlx4
