// SPDX-License-Identifier: BSD-3-Clause
// Stands in for the doorbells that are not trapped.
#include "sim/kernel/polling.h"

#include "sim/card/completion.h"
#include "sim/card/dma.h"
#include "sim/card/scheduler.h"
#include "sim/card/send_ring.h"
#include "sim/fabric/os.h"
#include "sim/kernel/objects.h"

#include <endian.h>

namespace mlx4sim {
namespace {

// Saves the system call if the memory is the caller's, whose pid is `self`.
uint32_t peek_word(address_space& memory, pid_t self, uint64_t address) {
    if (memory.number != static_cast<uint64_t>(self) || memory.gone) {
        return dma_read_word(memory, address);
    }
    return be32toh(std::atomic_ref(*os::pointer_to<uint32_t>(address)).load());
}

} // namespace

void poll_untrapped_queues() {
    if (shared().counted[counter::contexts] == kernel().trapped_contexts) {
        return;
    }
    const pid_t self = getpid();
    for (const cq_handle& handle : kernel().cqs) {
        cq& queue = *handle.queue;
        if (handle.channel != 0 && !queue.page->trapped && !queue.card->failed) {
            arm_cq(queue, peek_word(*queue.memory, self, arm_record_of(queue)));
        }
    }
    for (qp& queue : shared().qps) {
        if (!queue.sending() || queue.page->trapped) {
            continue;
        }
        const uint32_t word = peek_word(*queue.memory, self, queue.send_ring.at(queue.sq.fetched));
        if (is_handed_over(queue, word) && !queue.card->failed) {
            fetch_wqes(queue);
        }
        if (queue.state == IBV_QPS_ERR && queue.receive_ring.entries != 0) {
            wake_at(queue, now());
        }
    }
}

} // namespace mlx4sim
