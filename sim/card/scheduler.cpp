// SPDX-License-Identifier: BSD-3-Clause
// Decides when the adapters do their work.
#include "sim/card/scheduler.h"

#include "sim/card/bus.h"
#include "sim/card/datagram.h"
#include "sim/card/receive.h"
#include "sim/card/requester.h"
#include "sim/card/send_ring.h"
#include "sim/fabric/os.h"

namespace mlx4sim {
namespace {

// Posting a receive rings no doorbell, so a failed QP's record is read this often.
constexpr uint64_t flush_period = 5 * millisecond;

// A WQE is reported at its fourth sighting, three to four passes after it appeared.
constexpr uint8_t sightings_to_report = 4;
// With tens of thousands of QPs a pass takes longer, or nobody else would get the fabric's lock.
constexpr uint32_t most_watched_at_once = 64;

void service(qp& queue) {
    queue.wake = never;
    if (queue.card->failed) {
        return;
    }
    if (queue.sending()) {
        run_send_queue(queue);
    }
    if (queue.state != IBV_QPS_ERR) {
        return;
    }
    if (queue.last_wqe_due) {
        queue.last_wqe_due = false;
        ++shared().progress;
        host_bus->raise_event(queue, IBV_EVENT_QP_LAST_WQE_REACHED);
    }
    if (queue.receive_ring.entries != 0) {
        flush_receives(queue);
        wake_at(queue, now() + flush_period);
    }
}

// Servicing one QP can add others to the list; they are reached in the same pass.
void service_waiting_qps() {
    fabric& all = shared();
    uint32_t kept = 0;
    for (uint32_t position = 0; position < all.waiting_count; ++position) {
        const uint32_t slot = all.waiting[position];
        qp* queue = all.qps.at(slot);
        if (queue != nullptr && queue->wake <= now()) {
            service(*queue);
        }
        all.is_waiting[slot] = queue != nullptr && queue->wake != never;
        if (all.is_waiting[slot]) {
            all.waiting[kept++] = slot;
            all.earliest_wake = std::min(all.earliest_wake, queue->wake);
        }
    }
    all.waiting_count = kept;
}

void watch(qp& queue) {
    if (!queue.sending() || !queue.page->trapped || queue.card->failed) {
        return;
    }
    uint8_t& sightings = queue.sq.unrung_sightings;
    if (queue.sq.push_ignored || !has_unfetched_wqe(queue) || host_bus->is_stopped(*queue.memory)) {
        sightings = 0;
        return;
    }
    // A doorbell that is waiting for the fabric's lock has been rung.
    if (sightings == sightings_to_report || std::atomic_ref(queue.page->stores_in_progress) != 0) {
        return;
    }
    if (wqe unrung{};
        ++sightings == sightings_to_report && read_wqe(queue, queue.sq.fetched, unrung)) {
        wqe_violation(queue, unrung, "never-rung",
                      text("a valid WQE has waited too long for its doorbell"));
    }
}

} // namespace

void wake_at(qp& queue, uint64_t time) {
    fabric& all = shared();
    const uint32_t slot = all.qps.slot_of(queue);
    queue.wake = std::min(queue.wake, time);
    all.earliest_wake = std::min(all.earliest_wake, time);
    if (!all.is_waiting[slot]) {
        all.is_waiting[slot] = true;
        all.waiting[all.waiting_count++] = slot;
    }
}

void enter_error_state(qp& queue) {
    if (queue.state != IBV_QPS_ERR) {
        queue.state = IBV_QPS_ERR;
        queue.last_wqe_due = queue.shared_rq != nullptr || queue.type == IBV_QPT_XRC_RECV;
        wake_at(queue, now());
    }
}

void run_due_work() {
    fabric& all = shared();
    while (all.earliest_wake <= now()) {
        all.earliest_wake = never;
        service_waiting_qps();
        deliver_delayed_datagrams();
    }
}

void watch_for_unrung_wqes(uint64_t patience) {
    const uint64_t watch_period = patience / (sightings_to_report - 1);
    static uint64_t pass_start = os::monotonic_ns();
    static uint32_t slot = 0;
    const uint64_t elapsed = std::min(os::monotonic_ns() - pass_start, watch_period);
    const uint64_t due = shared().qps.highest_slot() * elapsed / watch_period;
    for (uint32_t left = most_watched_at_once; slot < due && left > 0; --left) {
        if (qp* queue = shared().qps.at(++slot)) {
            watch(*queue);
        }
    }
    if (elapsed == watch_period && slot >= due) {
        pass_start = os::monotonic_ns();
        slot = 0;
    }
}

} // namespace mlx4sim
