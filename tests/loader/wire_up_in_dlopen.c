// SPDX-License-Identifier: BSD-3-Clause
// A library whose constructor, and so the dynamic linker's lock, waits for another thread's
// wire-up.
#include <pthread.h>

int wire_up(void);

static void* asynchronous_thread(void* unused) {
    wire_up();
    return unused;
}

__attribute__((constructor)) static void wait_for_wire_up(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, asynchronous_thread, NULL) == 0) {
        pthread_join(thread, NULL);
    }
}
