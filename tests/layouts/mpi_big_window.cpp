// SPDX-License-Identifier: BSD-3-Clause
// Each rank offers a window of as many MiB as the argument says, and writes to the end of the next.
#include "tests/jobs/mpi_job.h"

#include <string>

namespace {

size_t words;

void write_to_the_last_word() {
    auto* const memory = static_cast<long*>(std::calloc(words, sizeof(long)));
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(memory, static_cast<MPI_Aint>(words * sizeof(long)), sizeof(long), MPI_INFO_NULL,
                   MPI_COMM_WORLD, &window);
    const long mine = rank + 1;
    MPI_Win_fence(0, window);
    MPI_Put(&mine, 1, MPI_LONG, next, static_cast<MPI_Aint>(words - 1), 1, MPI_LONG, window);
    MPI_Win_fence(0, window);
    CHECK_EQ(memory[words - 1], previous + 1);
    MPI_Win_free(&window);
    std::free(memory);
}

} // namespace

int main(int argc, char** argv) {
    CHECK_EQ(argc, 2);
    words = (std::stoul(argv[1]) << 20) / sizeof(long);
    return run_mpi_job(write_to_the_last_word);
}
