// SPDX-License-Identifier: BSD-3-Clause
// Drives the emulated adapter between measurements.
#pragma once

#include "sim/mlx4sim.h"

#include <cstdio>
#include <map>
#include <string>

namespace bench {

// Returns 0 if there was no work. Its clock moves too, or a send that found no receive buffer
// would never be retried.
inline int step_adapter() {
    constexpr uint64_t millisecond = 1'000'000;
    mlx4sim_advance(millisecond);
    return mlx4sim_step();
}

// Gives ./dev bench one figure of a row.
inline void print_result(const std::string& row, const std::string& name, double value) {
    std::printf("result %s %s %.10g\n", row.c_str(), name.c_str(), value);
}

// What the adapters of all nodes do from now on, so credits and acknowledgements are included.
class adapter_work {
public:
    adapter_work() {
        for (const char* counter : {"mmio_writes", "mmio_bytes", "all_dma_reads", "dma_reads",
                                    "dma_writes", "send_cqes", "cqes", "registrations"}) {
            before_[counter] = mlx4sim_counter(counter, MLX4SIM_ALL);
        }
    }

    void print(const std::string& row, long operations) const {
        for (const auto& [counter, start] : before_) {
            const int64_t growth = mlx4sim_counter(counter.c_str(), MLX4SIM_ALL) - start;
            print_result(row, counter,
                         static_cast<double>(growth) / static_cast<double>(operations));
        }
    }

private:
    std::map<std::string, int64_t> before_;
};

} // namespace bench
