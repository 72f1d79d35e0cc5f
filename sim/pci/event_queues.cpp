// SPDX-License-Identifier: BSD-3-Clause
// Writes EQEs and raises interrupts. The driver sizes each queue so that it cannot overrun.
#include "sim/pci/event_queues.h"

namespace mlx4sim {
namespace {

constexpr uint32_t owner_offset = event_queues::entry_size - 1;
constexpr uint8_t eqe_owner_flag = 0x80;
constexpr uint32_t request_interrupt = 1U << 31;

} // namespace

bool event_queues::create(uint32_t number, const ring& buffer, unsigned vector) {
    if (!queues_.emplace(number, queue{buffer, vector}).second) {
        return false;
    }
    uint8_t stale = eqe_owner_flag;
    for (uint32_t index = 0; index < buffer.entries; ++index) {
        memory_.transfer(direction::write, {buffer.at(index) + owner_offset, 1}, &stale);
    }
    return true;
}

bool event_queues::subscribe(uint32_t number, uint64_t types, bool wanted) {
    const auto found = queues_.find(number);
    if (found != queues_.end()) {
        found->second.types = wanted ? found->second.types | types : found->second.types & ~types;
    }
    return found != queues_.end();
}

void event_queues::post(const event& news) {
    for (const auto& [number, candidate] : queues_) {
        if ((candidate.types >> static_cast<unsigned>(news.type) & 1U) != 0) {
            return post_to(number, news);
        }
    }
}

void event_queues::post_to(uint32_t number, const event& news) {
    const auto found = queues_.find(number);
    if (found == queues_.end()) {
        return;
    }
    queue& target = found->second;
    uint8_t bytes[entry_size] = {0, static_cast<uint8_t>(news.type), 0, news.subtype};
    std::ranges::copy(news.data, bytes + 4);
    bytes[owner_offset] = target.buffer.odd_lap(target.produced) ? eqe_owner_flag : 0;
    const uint64_t slot = target.buffer.at(target.produced++);
    memory_.transfer(direction::write, {slot, owner_offset}, bytes);
    memory_.transfer(direction::write, {slot + owner_offset, 1}, bytes + owner_offset);
    fire_if_armed(target);
}

void event_queues::ring_doorbell(uint32_t number, uint32_t value) {
    const auto found = queues_.find(number);
    if (found == queues_.end() || (value & request_interrupt) == 0) {
        return;
    }
    found->second.armed = true;
    if (((found->second.produced - value) & mask24) != 0) {
        fire_if_armed(found->second);
    }
}

void event_queues::fire_if_armed(queue& target) {
    if (std::exchange(target.armed, false)) {
        config_.interrupt(target.vector);
    }
}

} // namespace mlx4sim
