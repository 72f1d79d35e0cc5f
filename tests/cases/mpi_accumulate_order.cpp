// SPDX-License-Identifier: BSD-3-Clause
// MPI orders accumulate calls to one location, so each read must see the addition before it.
#include "tests/jobs/mpi_job.h"

namespace {

template <typename Word>
void add_and_read(MPI_Datatype type) {
    constexpr Word additions = 400;
    Word* word = nullptr;
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_allocate(sizeof(uint64_t), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &word, &window);
    *word = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, window);
    for (Word sum = 1; rank == 1 && sum <= additions; ++sum) {
        const Word one = 1;
        Word before = 0;
        Word after = 0;
        MPI_Fetch_and_op(&one, &before, type, 0, 0, MPI_SUM, window);
        MPI_Get_accumulate(nullptr, 0, type, &after, 1, type, 0, 0, 1, type, MPI_NO_OP, window);
        MPI_Win_flush(0, window);
        CHECK_EQ(before, sum - 1);
        CHECK_EQ(after, sum);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

} // namespace

int main() {
    return run_mpi_job([] {
        add_and_read<int32_t>(MPI_INT32_T);
        add_and_read<int64_t>(MPI_INT64_T);
    });
}
