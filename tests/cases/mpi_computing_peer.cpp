// SPDX-License-Identifier: BSD-3-Clause
// mpi_computing_peer FOLDER: what gets through while rank 0 computes. It makes no MPI call until
// rank 1 has finished, which it learns from a file in FOLDER.
#include "tests/jobs/mpi_job.h"

#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

namespace {

using namespace std::chrono_literals;

constexpr int messages = 200;
constexpr int large_size = 1 << 20;
enum tag { small, large };

std::filesystem::path folder;
std::vector<long> values(messages);
std::vector<MPI_Request> requests(messages);
bytes large_message(large_size);

// Both ranks count the same events.
std::filesystem::path next_event() {
    static int events = 0;
    return folder / std::to_string(events++);
}

void signal_event() {
    const std::ofstream created(next_event());
}

void compute_until_event(const char* what) {
    const std::filesystem::path event = next_event();
    for (auto waited = 0ms; !std::filesystem::exists(event); waited += 1ms) {
        if (waited > 20s) {
            std::fprintf(stderr, "%s waited for the computing rank\n", what);
            std::_Exit(EXIT_FAILURE);
        }
        std::this_thread::sleep_for(1ms);
    }
}

void post_small() {
    for (int i = 0; i < messages; ++i) {
        values[i] = i;
        MPI_Isend(&values[i], 1, MPI_LONG, next, small, MPI_COMM_WORLD, &requests[i]);
    }
}

void await_small() {
    MPI_Waitall(messages, requests.data(), MPI_STATUSES_IGNORE);
}

void receive_small() {
    for (int i = 0; i < messages; ++i) {
        long value = -1;
        MPI_Recv(&value, 1, MPI_LONG, next, small, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(value, i);
    }
}

void sender_computes() {
    if (rank == 0) {
        post_small();
        signal_event();
        compute_until_event("its own messages");
        await_small();
    } else {
        compute_until_event("nothing");
        receive_small();
        signal_event();
    }
}

// With `is_read`, rank 1 then receives a message that it has to fetch from rank 0's memory.
void target_computes(bool is_read) {
    if (rank == 0) {
        MPI_Request offer = MPI_REQUEST_NULL;
        fill(large_message, 1);
        MPI_Isend(large_message.data(), large_size, MPI_BYTE, is_read ? next : MPI_PROC_NULL, large,
                  MPI_COMM_WORLD, &offer);
        signal_event();
        compute_until_event(is_read ? "a read behind small messages" : "the sends");
        receive_small();
        MPI_Wait(&offer, MPI_STATUS_IGNORE);
        return;
    }
    compute_until_event("nothing");
    post_small();
    if (is_read) {
        MPI_Recv(large_message.data(), large_size, MPI_BYTE, next, large, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
        verify(large_message, 1);
    }
    await_small();
    signal_event();
}

// Completes the wire-up, and lets each rank take in its completions and its credits.
void exchange() {
    for (int round = 0; round < 3; ++round) {
        MPI_Sendrecv_replace(large_message.data(), large_size, MPI_BYTE, next, large, next, large,
                             MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

} // namespace

int main(int, char** argv) {
    folder = argv[1];
    return run_mpi_job([] {
        for (int round = 0; round < 3; ++round) {
            exchange();
            sender_computes();
            exchange();
            target_computes(false);
            exchange();
            target_computes(true);
        }
    });
}
