// SPDX-License-Identifier: BSD-3-Clause
// mpi_patterns METHOD FOLDER: MPI's patterns of the scorecard, and its start-up. See cells.h.
#include "bench/cells.h"

#include <mpi.h>

namespace {

using namespace bench;

constexpr int window_length = 64;
constexpr size_t room = 8 << 20;
const MPI_Comm world = MPI_COMM_WORLD; // NOLINT(misc-misplaced-const)

unsigned char *out, *in, *exposed;
MPI_Win window = MPI_WIN_NULL;
std::array<MPI_Request, 128> requests;

void ping_pong(int bytes, int /*origin*/) {
    stamp(out, bytes, rank);
    if (rank == 0) {
        MPI_Send(out, bytes, MPI_BYTE, 1, 0, world);
    }
    MPI_Recv(in, bytes, MPI_BYTE, 1 - rank, 0, world, MPI_STATUS_IGNORE);
    if (rank == 1) {
        MPI_Send(out, bytes, MPI_BYTE, 0, 0, world);
    }
    check_stamp(in, bytes, 1 - rank);
}

// With every other rank.
void exchange(int bytes, int /*origin*/) {
    const auto place = [bytes](int peer) { return in + static_cast<size_t>(peer) * bytes; };
    int posted = 0;
    stamp(out, bytes, rank);
    for (int distance = 1; distance < ranks; ++distance) {
        const int peer = (rank + ranks - distance) % ranks;
        MPI_Irecv(place(peer), bytes, MPI_BYTE, peer, 0, world, &requests[posted++]);
    }
    for (int distance = 1; distance < ranks; ++distance) {
        MPI_Isend(out, bytes, MPI_BYTE, (rank + distance) % ranks, 0, world, &requests[posted++]);
    }
    MPI_Waitall(posted, requests.data(), MPI_STATUSES_IGNORE);
    for (int distance = 1; distance < ranks; ++distance) {
        const int peer = (rank + distance) % ranks;
        check_stamp(place(peer), bytes, peer);
    }
}

// As in osu_bw: the messages share one buffer, and the receiver answers each window.
void send_window(int bytes, int origin) {
    stamp(out, bytes, rank);
    for (int i = 0; i < window_length; ++i) {
        rank == origin ? MPI_Isend(out, bytes, MPI_BYTE, 1 - rank, 0, world, &requests[i])
                       : MPI_Irecv(in, bytes, MPI_BYTE, 1 - rank, 0, world, &requests[i]);
    }
    MPI_Waitall(window_length, requests.data(), MPI_STATUSES_IGNORE);
    if (rank == origin) {
        MPI_Recv(in, 0, MPI_BYTE, 1 - rank, 1, world, MPI_STATUS_IGNORE);
    } else {
        check_stamp(in, bytes, origin);
        MPI_Send(out, 0, MPI_BYTE, 1 - rank, 1, world);
    }
}

// The meeting keeps the ranks that do not wait from running ahead.
void gather(int bytes, int origin) {
    stamp(out, bytes, rank);
    MPI_Gather(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, origin, world);
    for (int sender = 0; sender < ranks && rank == origin; ++sender) {
        check_stamp(in + static_cast<size_t>(sender) * bytes, bytes, sender);
    }
    job.meet();
}

void broadcast(int bytes, int origin) {
    stamp(in, bytes, rank);
    MPI_Bcast(in, bytes, MPI_BYTE, origin, world);
    check_stamp(in, bytes, origin);
    job.meet();
}

void all_to_all(int bytes, int /*origin*/) {
    for (int peer = 0; peer < ranks; ++peer) {
        stamp(out + static_cast<size_t>(peer) * bytes, bytes, rank);
    }
    MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, world);
    for (int peer = 0; peer < ranks; ++peer) {
        check_stamp(in + static_cast<size_t>(peer) * bytes, bytes, peer);
    }
}

void allreduce(int bytes, int /*origin*/) {
    const int count = std::max(bytes / static_cast<int>(sizeof(long)), 1);
    long& last = reinterpret_cast<long*>(out)[count - 1];
    last = serial;
    MPI_Allreduce(out, in, count, MPI_LONG, MPI_SUM, world);
    if (reinterpret_cast<long*>(in)[count - 1] != last * ranks) {
        fail("wrong sum");
    }
}

// The window has a place for each of these, in this order.
constexpr MPI_Aint counters_at = 0, puts_at = 4096, gets_at = puts_at + room / 2;
constexpr unsigned char exposed_byte = 0x5a;

void put(int bytes, int origin) {
    if (rank == origin) {
        MPI_Put(out, bytes, MPI_BYTE, 1 - rank, puts_at, bytes, MPI_BYTE, window);
        MPI_Win_flush(1 - rank, window);
    }
}

void get(int bytes, int origin) {
    if (rank == origin) {
        in[bytes - 1] = 0;
        MPI_Get(in, bytes, MPI_BYTE, 1 - rank, gets_at, bytes, MPI_BYTE, window);
        MPI_Win_flush(1 - rank, window);
        if (in[bytes - 1] != exposed_byte) {
            fail("wrong data from a get");
        }
    }
}

void fetch_and_op(int bytes, int origin) {
    static std::array<long, 2> added;
    const int is_wide = bytes == sizeof(long) ? 1 : 0;
    const long one = 1;
    long old = 0;
    if (rank == origin) {
        MPI_Fetch_and_op(&one, &old, is_wide != 0 ? MPI_LONG : MPI_INT, 1 - rank,
                         counters_at + is_wide * MPI_Aint{sizeof(long)}, MPI_SUM, window);
        MPI_Win_flush(1 - rank, window);
        if (old != added[is_wide]++) {
            fail("wrong result from MPI_Fetch_and_op");
        }
    }
}

constexpr pattern patterns[] = {{"ping_pong", ping_pong, false},
                                {"exchange", exchange, false},
                                {"window", send_window, true},
                                {"halo", exchange, false},
                                {"gather", gather, true},
                                {"all_to_all", all_to_all, false},
                                {"allreduce", allreduce, false},
                                {"broadcast", broadcast, true},
                                {"mpi_put", put, true},
                                {"mpi_get", get, true},
                                {"mpi_fetch_and_op", fetch_and_op, true}};

// All that the adapters have done once every rank has had a message from every other.
void measure_start_up() {
    exchange(1, 0);
    job.settle();
    adapters.stop();
    print_adapters("start_up");
}

unsigned char* allocate(size_t bytes) {
    return static_cast<unsigned char*>(
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

} // namespace

int main(int /*argc*/, char** argv) {
    const std::vector<std::string> cells = cells_in(argv[2]);
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &ranks);
    job.open(argv[2]);
    out = allocate(room);
    in = allocate(room);
    measure_start_up();

    // A window has a worker of its own, which every other pattern would then poll too.
    if (!cells.empty() && cells[0].starts_with("mpi_")) {
        exposed = allocate(gets_at + room / 2);
        std::memset(exposed + gets_at, exposed_byte, room / 2);
        MPI_Win_create(exposed, gets_at + room / 2, 1, MPI_INFO_NULL, world, &window);
        MPI_Win_lock_all(0, window);
    }
    measure_cells(argv[1], cells, patterns);
    if (window != MPI_WIN_NULL) {
        MPI_Win_unlock_all(window);
        MPI_Win_free(&window);
    }
    return MPI_Finalize();
}
