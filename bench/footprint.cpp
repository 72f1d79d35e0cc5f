// SPDX-License-Identifier: BSD-3-Clause
// Builds a whole job's interfaces in one process, and reads the adapters' counters.
#include "bench/footprint.h"

#include "bench/adapter.h"
#include "bench/rig.h"

#include <malloc.h>

#include <algorithm>
#include <deque>

namespace bench {
namespace {

double heap_in_use() {
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<double>(heap.uordblks + heap.hblkhd);
}

void progress_all(const std::deque<rank>& ranks) {
    step_adapter();
    for (const rank& r : ranks) {
        r.progress();
    }
}

void send_to_every_peer(const rank& sender, const std::deque<rank>& ranks) {
    for (uct_ep_h ep : sender.endpoints()) {
        ucs_status_t status;
        while ((status = uct_ep_am_short(ep, rank::am_id, 0, nullptr, 0)) == UCS_ERR_NO_RESOURCE) {
            progress_all(ranks);
        }
        check(status, "send");
    }
}

} // namespace

footprint all_to_all_footprint(const std::string& transport, int nodes, int ranks_per_node) {
    const double heap_before = heap_in_use();
    std::deque<node> homes;
    std::deque<rank> ranks;
    for (int n = 0; n < nodes; ++n) {
        homes.push_back(open_emulated_node(transport, n));
        for (int r = 0; r < ranks_per_node; ++r) {
            ranks.emplace_back(homes.back(), nodes * ranks_per_node);
        }
    }
    for (size_t i = 0; i < ranks.size(); ++i) {
        for (size_t j = 0; j < i; ++j) {
            ranks[i].connect(ranks[j], true);
        }
        progress_all(ranks);
    }
    for (const rank& sender : ranks) {
        send_to_every_peer(sender, ranks);
        progress_all(ranks);
    }
    const long peers = static_cast<long>(ranks.size()) - 1;
    const auto is_done = [peers](const rank& r) { return r.received == peers && r.is_flushed(); };
    while (std::count_if(ranks.begin(), ranks.end(), is_done) <= peers) {
        progress_all(ranks);
    }

    const auto per_rank = [&](double total) { return total / static_cast<double>(ranks.size()); };
    return {per_rank(static_cast<double>(mlx4sim_counter("qps", MLX4SIM_ALL))),
            per_rank(static_cast<double>(mlx4sim_counter("pinned_bytes", MLX4SIM_ALL))),
            per_rank(heap_in_use() - heap_before)};
}

} // namespace bench
