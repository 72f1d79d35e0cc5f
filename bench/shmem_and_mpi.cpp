// SPDX-License-Identifier: BSD-3-Clause
// Instructions through the whole stack. One rank talks to itself through the adapter (UCX_TLS
// lacks "self"), so that the adapter can be stepped between the calls.
#include "bench/adapter.h"
#include "bench/async_pause.h"
#include "bench/meter.h"
#include "bench/opal.h"

#include <mpi.h>
#include <shmem.h>

#include <cstdio>
#include <string_view>

namespace {

constexpr int iterations = 1024;

void send_and_receive(bench::meter& m) {
    long out = 1, in = 0;
    m.measure([&] { MPI_Send(&out, sizeof(out), MPI_BYTE, 0, 0, MPI_COMM_WORLD); });
    bench::step_adapter();
    m.measure(
        [&] { MPI_Recv(&in, sizeof(in), MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); });
    m.operations += in;
    bench::settle_open_mpi();
}

void count(const char* row, auto&& iteration) {
    bench::stop_polling_sockets();
    const bench::async_pause pause;
    bench::count_instructions(row, iterations, iteration);
}

void count_mpi() {
    MPI_Init(nullptr, nullptr);
    for (int i = 0; i < 16; ++i) { // connects, while the adapter still runs by itself
        long out = 0, in = 0;
        MPI_Sendrecv(&out, 1, MPI_LONG, 0, 0, &in, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    }
    count("mpi_send_recv", send_and_receive);
    mlx4sim_resume();
    MPI_Finalize();
}

void count_shmem() {
    shmem_init();
    auto* target = static_cast<long*>(shmem_malloc(sizeof(long)));
    shmem_long_p(target, 0, 0);
    shmem_quiet();
    count("shmem_long_p", [target](bench::meter& m) {
        const long value = *target + 1;
        m.measure([&] { shmem_long_p(target, value, 0); });
        bench::step_adapter();
        m.operations += *target == value;
        bench::settle_open_mpi();
    });
    mlx4sim_resume();
    shmem_finalize();
}

// For the pinned memory of a rank that has only met its neighbour.
void stay_idle() {
    MPI_Init(nullptr, nullptr);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}

} // namespace

int main(int argc, char** argv) try {
    const std::string_view row = argc == 2 ? argv[1] : "";
    bench::count_instructions("nothing", iterations, bench::measure_nothing);
    if (row == "mpi_send_recv") {
        count_mpi();
    } else if (row == "shmem_long_p") {
        count_shmem();
    } else if (row == "idle") {
        stay_idle();
    } else {
        return 2;
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "shmem_and_mpi: %s\n", error.what());
    return 1;
}
