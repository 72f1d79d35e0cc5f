// SPDX-License-Identifier: BSD-3-Clause
// Passes messages of 0 B to 1 MiB round a ring of MPI ranks, and checks every byte.
//
//   mpicc mpi_ring.c -o mpi_ring && mpirun -n 4 ./mpi_ring
#include <mpi.h>
#include <stdio.h>

enum { largest_message = 1 << 20, rounds = 10 };

static unsigned char outgoing[largest_message], incoming[largest_message];

static unsigned char pattern(int sender, int round, int offset) {
    return (unsigned char)(sender * 31 + round * 7 + offset + (offset >> 8));
}

// Returns the number of bytes that arrived wrong.
static long exchange(int rank, int ranks, int size, int round) {
    const int next = (rank + 1) % ranks;
    const int previous = (rank + ranks - 1) % ranks;
    for (int i = 0; i < size; ++i) {
        outgoing[i] = pattern(rank, round, i);
    }
    MPI_Sendrecv(outgoing, size, MPI_BYTE, next, round, incoming, size, MPI_BYTE, previous, round,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    long wrong = 0;
    for (int i = 0; i < size; ++i) {
        wrong += incoming[i] != pattern(previous, round, i);
    }
    return wrong;
}

int main(int argc, char** argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    long wrong = 0;
    int messages = 0;
    for (int size = 0; size <= largest_message; size = size ? size * 4 : 1) {
        for (int round = 0; round < rounds; ++round, ++messages) {
            wrong += exchange(rank, ranks, size, round);
        }
    }
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("mpi_ring: %d ranks exchanged %d messages of 0 B to 1 MiB; %ld bytes wrong\n", ranks,
               messages * ranks, wrong);
    }
    MPI_Finalize();
    return wrong != 0;
}
