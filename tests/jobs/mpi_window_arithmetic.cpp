// SPDX-License-Identifier: BSD-3-Clause
// Operations on windows that Open MPI's osc/ucx gets wrong, and its other components get right.
// The arguments name the operations: see `operations`.
#include "tests/jobs/mpi_job.h"

#include <map>
#include <string_view>

namespace {

// Runs `operate` between two fences on a window that starts as `initial`; returns what it then has.
template <class T>
T after(const T& initial, bool allocated, const auto& operate) {
    T storage = initial;
    T* exposed = &storage;
    MPI_Win window = MPI_WIN_NULL;
    if (allocated) {
        MPI_Win_allocate(sizeof(T), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
        *exposed = initial;
    } else {
        MPI_Win_create(exposed, sizeof(T), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    }
    MPI_Win_fence(0, window);
    operate(window);
    MPI_Win_fence(0, window);
    const T result = *exposed;
    MPI_Win_free(&window);
    return result;
}

template <class T>
void fetch_and_add(MPI_Datatype type, bool allocated) {
    T one = 1, before = 0;
    const T sum = after(one, allocated, [&](MPI_Win window) {
        MPI_Fetch_and_op(&one, &before, type, next, 0, MPI_SUM, window);
    });
    CHECK_EQ(sum == 2 && before == 1, true);
}

void add_doubles(bool allocated) {
    fetch_and_add<double>(MPI_DOUBLE, allocated);
}

// With a passive target, where osc/pt2pt hangs over pml ucx.
void add_doubles_under_a_lock(bool allocated) {
    constexpr int rounds = 5;
    const double sum = after(0.0, allocated, [](MPI_Win window) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        for (int round = 0; round < rounds; ++round) {
            double one = 1, before = 0;
            MPI_Fetch_and_op(&one, &before, MPI_DOUBLE, 0, 0, MPI_SUM, window);
            MPI_Win_flush(0, window);
        }
        MPI_Win_unlock(0, window);
        MPI_Barrier(MPI_COMM_WORLD);
    });
    CHECK_EQ(sum == (rank == 0 ? rounds * ranks : 0), true);
}

void add_narrow_integers(bool allocated) {
    fetch_and_add<int8_t>(MPI_INT8_T, allocated);
    fetch_and_add<int16_t>(MPI_INT16_T, allocated);
}

void add_to_two_of_a_derived_type(bool allocated) {
    struct numbers {
        int at[4];
    } const added{{10, 20, 30, 40}};
    numbers before{};
    MPI_Datatype pair = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_commit(&pair);
    const numbers sums = after(numbers{{1, 2, 3, 4}}, allocated, [&](MPI_Win window) {
        MPI_Get_accumulate(&added, 4, MPI_INT, &before, 4, MPI_INT, next, 0, 2, pair, MPI_SUM,
                           window);
    });
    MPI_Type_free(&pair);
    for (int i = 0; i < 4; ++i) {
        CHECK_EQ(sums.at[i], 11 * (i + 1));
    }
}

const std::map<std::string_view, void (*)(bool)> operations = {
    {"doubles", add_doubles},
    {"locked", add_doubles_under_a_lock},
    {"narrow", add_narrow_integers},
    {"derived", add_to_two_of_a_derived_type}};

std::span<char*> chosen;

} // namespace

int main(int argc, char** argv) {
    chosen = std::span(argv, argc).subspan(1);
    CHECK_EQ(chosen.empty(), false);
    return run_mpi_job([] {
        for (const char* name : chosen) {
            operations.at(name)(true);
            operations.at(name)(false);
        }
    });
}
