// SPDX-License-Identifier: BSD-3-Clause
// The registers that software writes: doorbells and BlueFlame.
#include "sim/card/uar.h"

#include "sim/card/bus.h"
#include "sim/card/commands.h"
#include "sim/card/completion.h"
#include "sim/card/dma.h"
#include "sim/card/mthca/uar.h"
#include "sim/card/scheduler.h"
#include "sim/card/send_ring.h"
#include "sim/fabric/report.h"

#include <cstring>

namespace mlx4sim {
namespace {

constexpr uint32_t send_doorbell = 0x14;
constexpr uint32_t cq_doorbell = 0x20;
constexpr uint32_t register_size = 2 * blueflame_half_size;
constexpr size_t narrowest_blueflame_store = 8;

// Runs `action` as the adapter, and then all the work that is due. A failed device hears nothing.
void as_adapter(uar& region, int64_t writes, size_t bytes, auto&& action) {
    const fabric_lock lock(fabric_lock::mode::in_signal_handler);
    if (region.live && !region.card->failed) {
        count(*region.card, counter::mmio_writes, writes);
        count(*region.card, counter::mmio_bytes, static_cast<int64_t>(bytes));
        action();
        if (!shared().held) {
            run_due_work();
        }
    }
}

void ring_cq(uar& region, uint32_t command_and_cqn, uint32_t consumer_index) {
    const uint32_t cqn = command_and_cqn & mask24;
    cq* queue = rung_cq(region, cqn);
    if (queue == nullptr) {
        return;
    }
    if (dma_read_word(*queue->memory, arm_record_of(*queue)) == 0) {
        uar_violation(region, "arm-record", text("CQ 0x%x was armed without its arm record", cqn));
    }
    arm_cq(*queue, (command_and_cqn & ~mask24) | (consumer_index & mask24));
}

void store_to_doorbell(uar& region, uint32_t offset, std::span<const uint8_t> data) {
    if (region.card->is_mthca()) {
        mthca::store_to_doorbell(region, offset, data);
    } else if (offset == send_doorbell && data.size() == sizeof(uint32_t)) {
        count(*region.card, counter::doorbells);
        if (qp* queue = rung_qp(region, be32(data.data()) >> 8U)) {
            fetch_wqes(*queue);
        }
    } else if (offset == cq_doorbell && data.size() == sizeof(uint64_t)) {
        ring_cq(region, be32(data.data()), be32(data.data() + 4));
    } else {
        report_stray_store(region, offset, data.size());
    }
}

void accept_copy(uar& region, const blueflame_register& reg) {
    wqe copy{};
    memcpy(copy.bytes, reg.bytes, sizeof reg.bytes);
    count(*region.card, counter::blueflame_posts);
    qp* queue = rung_qp(region, copy.pushed_qpn());
    if (queue == nullptr) {
        return;
    }
    const uint32_t fetched = queue->sq.fetched;
    copy.index = fetched + static_cast<int16_t>(copy.pushed_index() - fetched);
    if (copy.size() > blueflame_half_size) {
        wqe_violation(*queue, copy, "blueflame-torn",
                      text("the WQE is larger than half a register"));
    } else if (wqe original{};
               !read_wqe(*queue, copy.index, original) ||
               memcmp(copy.bytes, original.bytes, std::max(copy.size(), segment_size)) != 0) {
        wqe_violation(*queue, copy, "blueflame-differs",
                      text("the copy is not the valid WQE that the ring holds at its index"));
    } else if (copy.size() <= segment_size) {
        wqe_violation(*queue, copy, "blueflame-short",
                      text("no driver pushes a control segment alone; ring the doorbell"));
    } else if (region.card->host->set.defect == defect_kind::deaf_blueflame) {
        queue->sq.push_ignored = true;
        return;
    } else {
        return fetch_wqes(*queue, copy.index);
    }
    fetch_wqes(*queue); // carry on as after a doorbell, so that one mistake gives one report
}

// A register has one writer at a time, so the lock is needed only once a copy is whole.
void store_to_blueflame(uar& region, uint32_t offset, std::span<const uint8_t> data) {
    const uint32_t number = offset / register_size % blueflame_registers;
    const auto half = static_cast<uint8_t>(offset / blueflame_half_size % 2);
    const uint32_t position = offset % blueflame_half_size;
    blueflame_register& reg = region.registers[number];
    const auto complain = [&](const char* rule, const text& details) {
        as_adapter(region, 0, 0, [&] {
            uar_violation(region, rule, text("BlueFlame register %u: %s", number, details.c_str()));
        });
    };

    if (position == 0) {
        if (reg.filled != 0 && !reg.torn) {
            complain("blueflame-torn", text("a copy began after %u bytes of another", reg.filled));
        } else if (reg.used && reg.half == half) {
            complain("blueflame-half", text("half %u was used twice in a row", half));
        }
        reg = {.bytes = {}, .filled = 0, .half = half, .used = true, .torn = false};
    }
    if (reg.torn) {
        return;
    }
    if (position != reg.filled || half != reg.half || data.size() < narrowest_blueflame_store ||
        position + data.size() > blueflame_half_size) {
        reg.torn = true;
        return complain("blueflame-torn",
                        text("a store of %zu bytes at byte %u follows %u bytes; a copy ascends "
                             "in stores of 8 bytes or more",
                             data.size(), position, reg.filled));
    }
    memcpy(reg.bytes + position, data.data(), data.size());
    reg.filled = static_cast<uint16_t>(position + data.size());
    const uint64_t whole = round_up((reg.bytes[7] & 0x3fU) * uint64_t{segment_size}, chunk_size);
    if (reg.filled >= std::clamp<uint64_t>(whole, chunk_size, blueflame_half_size)) {
        as_adapter(region, 1, reg.filled, [&] { accept_copy(region, reg); });
        reg.filled = 0;
    }
}

} // namespace

void uar_violation(uar& region, const char* rule, const text& details) {
    violation(*region.card, rule,
              name_of(*region.card).add(" %s", host_bus->user_of(region).c_str()), details);
}

qp* rung_qp(uar& region, uint32_t qpn) {
    qp* queue = find_qp(*region.card, qpn);
    if (queue == nullptr || queue->page != &region) {
        uar_violation(region, "foreign-doorbell",
                      text("QP 0x%x was rung, but this context has no such QP", qpn));
        return nullptr;
    }
    if (!queue->sending()) {
        violation(*queue, "early-doorbell", text("rung before it reached RTS"));
        return nullptr;
    }
    return queue;
}

cq* rung_cq(uar& region, uint32_t cqn) {
    cq* queue = shared().cqs.find(region.card->id, cqn);
    if (queue == nullptr || queue->page != &region) {
        uar_violation(region, "foreign-doorbell",
                      text("CQ 0x%x was rung, but this context has no such CQ", cqn));
        return nullptr;
    }
    return queue;
}

void report_stray_store(uar& region, uint32_t offset, size_t size) {
    uar_violation(region, "bad-register",
                  text("a store of %zu bytes at 0x%x hits no doorbell", size, offset));
}

void store_to_uar(uar& region, uar_page page, uint32_t offset, std::span<const uint8_t> data) {
    const std::atomic_ref in_progress(region.stores_in_progress);
    ++in_progress;
    if (page == uar_page::blueflame) {
        store_to_blueflame(region, offset, data);
    } else {
        as_adapter(region, 1, data.size(), [&] { store_to_doorbell(region, offset, data); });
    }
    --in_progress;
}

} // namespace mlx4sim
