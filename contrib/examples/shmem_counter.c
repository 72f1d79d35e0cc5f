// SPDX-License-Identifier: BSD-3-Clause
// OpenSHMEM PEs draw tickets from one atomic counter, and sign for each with a put.
// Every ticket must be drawn exactly once.
//
//   oshcc shmem_counter.c -o shmem_counter && oshrun -n 4 ./shmem_counter
#include <shmem.h>
#include <stdio.h>

enum { tickets_each = 100, owner = 0 };

int main(void) {
    shmem_init();
    const int me = shmem_my_pe();
    const int pes = shmem_n_pes();
    const int tickets = pes * tickets_each;
    long* counter = shmem_calloc(1, sizeof(long));
    long* signatures = shmem_calloc(tickets, sizeof(long));
    shmem_barrier_all();

    for (int i = 0; i < tickets_each; ++i) {
        const long ticket = shmem_long_atomic_fetch_inc(counter, owner);
        shmem_long_p(&signatures[ticket], me + 1, owner);
    }
    shmem_barrier_all();

    int mine = 0;
    for (int ticket = 0; ticket < tickets; ++ticket) {
        mine += shmem_long_g(&signatures[ticket], owner) == me + 1;
    }
    if (mine != tickets_each) {
        fprintf(stderr, "PE %d holds %d tickets, not %d\n", me, mine, tickets_each);
        shmem_global_exit(1);
    }
    shmem_barrier_all();
    if (me == owner) {
        printf("shmem_counter: %d PEs drew %ld tickets, each exactly once\n", pes, *counter);
    }
    shmem_finalize();
    return 0;
}
