// SPDX-License-Identifier: BSD-3-Clause
// mpi_pair FOLDER ROW...: what rank 0 of two pays for MPI's messages. The adapter is stepped, and
// the ranks take turns, so that no call ever waits and every run is the same.
#include "bench/adapter.h"
#include "bench/meter.h"
#include "bench/opal.h"

#include <fcntl.h>
#include <mpi.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <span>
#include <stdexcept>
#include <thread>
#include <vector>

namespace {

constexpr int trips = 512;
constexpr int windows = 32;
constexpr int window = 64;
constexpr unsigned patience_seconds = 60;

int rank, peer;

// Lets one rank run at a time. Rank 0 begins.
class turns {
public:
    explicit turns(const std::string& folder) {
        for (const int each : {0, 1}) {
            const std::string path = folder + "/turn" + std::to_string(each);
            mkfifo(path.c_str(), S_IRUSR | S_IWUSR);
            pipes_[each] = open(path.c_str(), O_RDWR | O_CLOEXEC);
        }
    }

    // The other rank's await() returns `is_done`.
    void give(bool is_done = false) const {
        if (write(pipes_[peer], &is_done, 1) != 1) {
            throw std::runtime_error("cannot reach the other rank");
        }
    }

    bool await() const {
        bool is_done = false;
        if (read(pipes_[rank], &is_done, 1) != 1) {
            throw std::runtime_error("cannot hear the other rank");
        }
        return is_done;
    }

    void pass() const {
        give();
        await();
    }

private:
    std::array<int, 2> pipes_{};
};

// Only what delays the message counts: MPI_Send, and MPI_Recv of a message that has just arrived.
void round_trip(const turns& turn, bench::meter& m, std::span<char> message) {
    const int size = static_cast<int>(message.size());
    const auto send = [&] { MPI_Send(message.data(), size, MPI_BYTE, peer, 0, MPI_COMM_WORLD); };
    const auto receive = [&] {
        MPI_Recv(message.data(), size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    };
    if (rank == 1) {
        turn.await();
        receive();
        ++message.back();
        send();
        bench::settle_open_mpi();
        turn.give();
        return;
    }
    const char answer = static_cast<char>(message.back() + 1);
    m.measure(send);
    bench::settle_open_mpi();
    turn.pass();
    m.measure(receive);
    if (message.back() != answer) {
        throw std::runtime_error("the answer is wrong");
    }
    ++m.operations;
}

// Takes turns until both ranks' requests are complete: a window may not fit a transport's queues.
void complete(const turns& turn, bench::meter& m, std::span<MPI_Request> requests) {
    for (bool peer_is_done = false; !requests.empty() || !peer_is_done;) {
        peer_is_done = rank == 1 && turn.await();
        m.measure([&] {
            for (int is_done = 1; is_done != 0 && !requests.empty();) {
                MPI_Test(requests.data(), &is_done, MPI_STATUS_IGNORE);
                requests = requests.subspan(is_done != 0 ? 1 : 0);
            }
        });
        if (requests.empty()) {
            bench::settle_open_mpi();
        }
        while (bench::step_adapter() != 0) {
        }
        turn.give(requests.empty());
        peer_is_done = rank == 0 ? turn.await() : peer_is_done;
    }
}

// Both ranks send a window and receive one. An operation is a message's send and its receipt.
void exchange_window(const turns& turn, bench::meter& m) {
    std::array<long, window> out{}, in{};
    std::array<MPI_Request, size_t{2} * window> requests{};
    if (rank == 1) {
        turn.await();
    }
    m.measure([&] {
        for (int i = 0; i < window; ++i) {
            MPI_Irecv(&in[i], 1, MPI_LONG, peer, 0, MPI_COMM_WORLD, &requests[i]);
        }
    });
    turn.pass(); // so that no message is unexpected
    m.measure([&] {
        for (int i = 0; i < window; ++i) {
            MPI_Isend(&out[i], 1, MPI_LONG, peer, 0, MPI_COMM_WORLD, &requests[window + i]);
        }
    });
    while (bench::step_adapter() != 0) {
    }
    rank == 0 ? turn.pass() : turn.give();
    complete(turn, m, requests);
    m.operations += window;
}

// While the adapter still runs by itself, and with naps for UCX's asynchronous thread.
void connect() {
    for (int round = 0; round < 8; ++round) {
        for (int i = 0; i < 32; ++i) {
            MPI_Barrier(MPI_COMM_WORLD);
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
}

void count(const std::string& row, const turns& turn) {
    const std::string prefix = "round_trip_";
    const bool is_trip = row.starts_with(prefix);
    std::vector<char> message(is_trip ? std::stoi(row.substr(prefix.size())) : 0);
    const auto iteration = [&](bench::meter& m) {
        alarm(patience_seconds); // a call that waited for the held adapter would never return
        is_trip ? round_trip(turn, m, message) : exchange_window(turn, m);
    };
    const int iterations = is_trip ? trips : windows;
    if (rank == 0) {
        bench::count_instructions(row, iterations, iteration);
    } else {
        bench::meter unread;
        for (int i = 0; i < 2 * iterations; ++i) { // rank 0 warms up first
            iteration(unread);
        }
    }
}

} // namespace

int main(int argc, char** argv) try {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    peer = 1 - rank;
    const turns turn(argv[1]);
    alarm(patience_seconds);
    connect();
    bench::stop_polling_sockets();
    // The adapter is held from its first step, so both must have left the last barrier by then.
    turn.pass();
    if (rank == 0) {
        bench::count_instructions("nothing", trips, bench::measure_nothing);
    }
    for (const char* row : std::span(argv + 2, argc - 2)) {
        count(row, turn);
    }
    turn.pass();
    mlx4sim_resume();
    return MPI_Finalize();
} catch (const std::exception& error) {
    std::fprintf(stderr, "mpi_pair: %s\n", error.what());
    return 1;
}
