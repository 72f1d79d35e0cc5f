// SPDX-License-Identifier: BSD-3-Clause
// One-sided operations on each kind of window, under each kind of synchronisation.
// The argument names the kinds of window: any of "create", "allocate" and "dynamic".
#include "tests/jobs/mpi_job.h"

#include <cstring>
#include <memory>
#include <string_view>

namespace {

constexpr int data_size = 100000;
constexpr int increments = 5;

struct exposed {
    int64_t sum, counter64, winner;
    int32_t counter32, neighbour;
    uint8_t data[data_size];
};

class window {
public:
    explicit window(std::string_view kind) : dynamic_(kind == "dynamic"), bases_(ranks) {
        if (kind == "allocate") {
            MPI_Win_allocate(sizeof(exposed), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &local, &handle);
        } else if (dynamic_) {
            MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &handle);
            MPI_Win_attach(handle, local, sizeof(exposed));
            MPI_Aint base = 0;
            MPI_Get_address(local, &base);
            MPI_Allgather(&base, 1, MPI_AINT, bases_.data(), 1, MPI_AINT, MPI_COMM_WORLD);
        } else {
            MPI_Win_create(local, sizeof(exposed), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &handle);
        }
        std::memset(local, 0, sizeof(exposed));
        MPI_Barrier(MPI_COMM_WORLD);
    }

    ~window() {
        MPI_Barrier(MPI_COMM_WORLD);
        if (dynamic_) {
            MPI_Win_detach(handle, local);
        }
        MPI_Win_free(&handle);
    }

    // The displacement on `target` of what is `member` here.
    MPI_Aint at(int target, const void* member) const {
        return bases_[target] + (static_cast<const char*>(member) - reinterpret_cast<char*>(local));
    }

private:
    bool dynamic_;
    std::vector<MPI_Aint> bases_;
    std::unique_ptr<exposed> storage_ = std::make_unique<exposed>();

public:
    exposed* local = storage_.get();
    MPI_Win handle = MPI_WIN_NULL;
};

void put_and_get_between_fences(window& w) {
    MPI_Win_fence(0, w.handle);
    for (const int size : {1, 8, 200, 9000, data_size}) {
        bytes out = pattern(size, size + rank), back(size);
        const MPI_Aint there = w.at(next, w.local->data);
        MPI_Put(out.data(), size, MPI_BYTE, next, there, size, MPI_BYTE, w.handle);
        MPI_Win_fence(0, w.handle);
        verify(std::span(w.local->data, size), size + previous);
        MPI_Get(back.data(), size, MPI_BYTE, next, there, size, MPI_BYTE, w.handle);
        MPI_Win_fence(size == data_size ? MPI_MODE_NOSUCCEED : 0, w.handle);
        verify(back, size + rank);
    }
}

void put_between_post_and_wait(window& w) {
    MPI_Group world, origin, target;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &previous, &origin);
    MPI_Group_incl(world, 1, &next, &target);
    const bytes out = pattern(data_size, rank);
    MPI_Win_post(origin, 0, w.handle);
    MPI_Win_start(target, 0, w.handle);
    MPI_Put(out.data(), data_size, MPI_BYTE, next, w.at(next, w.local->data), data_size, MPI_BYTE,
            w.handle);
    MPI_Win_complete(w.handle);
    MPI_Win_wait(w.handle);
    verify(w.local->data, previous);
    for (MPI_Group* group : {&world, &origin, &target}) {
        MPI_Group_free(group);
    }
}

// A read, an addition and a write: only the lock keeps an update from being lost.
void increment_under_exclusive_lock(window& w) {
    const MPI_Aint sum = w.at(0, &w.local->sum);
    for (int i = 0; i < increments; ++i) {
        int64_t value = 0;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.handle);
        MPI_Get(&value, 1, MPI_INT64_T, 0, sum, 1, MPI_INT64_T, w.handle);
        MPI_Win_flush(0, w.handle);
        ++value;
        MPI_Put(&value, 1, MPI_INT64_T, 0, sum, 1, MPI_INT64_T, w.handle);
        MPI_Win_unlock(0, w.handle);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

// Returns the sum of the tickets that this rank drew.
template <class T>
long draw_tickets(window& w, T& counter, MPI_Datatype type) {
    long total = 0;
    for (int i = 0; i < increments; ++i) {
        T one = 1, ticket = -1;
        MPI_Fetch_and_op(&one, &ticket, type, 0, w.at(0, &counter), MPI_SUM, w.handle);
        MPI_Win_flush(0, w.handle);
        total += ticket;
    }
    return total;
}

void atomics_under_contention(window& w) {
    MPI_Win_lock_all(0, w.handle);
    const int64_t me = rank + 1, nobody = 0;
    int64_t earlier = -1;
    MPI_Accumulate(&me, 1, MPI_INT64_T, 0, w.at(0, &w.local->sum), 1, MPI_INT64_T, MPI_SUM,
                   w.handle);
    MPI_Compare_and_swap(&me, &nobody, &earlier, MPI_INT64_T, 0, w.at(0, &w.local->winner),
                         w.handle);
    MPI_Win_flush(0, w.handle);
    long totals[] = {draw_tickets(w, w.local->counter64, MPI_INT64_T),
                     draw_tickets(w, w.local->counter32, MPI_INT32_T), earlier == nobody};
    MPI_Win_unlock_all(w.handle);

    MPI_Allreduce(MPI_IN_PLACE, totals, std::size(totals), MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    const int tickets = ranks * increments;
    CHECK_EQ(totals[0], tickets * (tickets - 1) / 2);
    CHECK_EQ(totals[1], tickets * (tickets - 1) / 2);
    CHECK_EQ(totals[2], 1);
    if (rank == 0) {
        CHECK_EQ(w.local->sum, tickets + ranks * (ranks + 1) / 2);
        CHECK_EQ(w.local->counter32, tickets);
        CHECK_EQ(w.local->neighbour, 0);
    }
}

std::span<char*> window_kinds;

} // namespace

int main(int argc, char** argv) {
    window_kinds = std::span(argv, argc).subspan(1);
    CHECK_EQ(window_kinds.empty(), false);
    return run_mpi_job([] {
        for (const char* kind : window_kinds) {
            window w(kind);
            put_and_get_between_fences(w);
            put_between_post_and_wait(w);
            increment_under_exclusive_lock(w);
            atomics_under_contention(w);
        }
    });
}
