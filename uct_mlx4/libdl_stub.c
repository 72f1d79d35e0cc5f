// SPDX-License-Identifier: BSD-3-Clause
// Stands for libdl.so.2 while the loader is linked, and is never installed or run.
//
// glibc 2.34 moved these functions from libdl into libc, under a new symbol version that no older
// glibc has. Linked against this stub, the loader asks for libdl.so.2 and for no version, which
// every glibc can satisfy.
void dladdr(void) {}
void dladdr1(void) {}
void dlclose(void) {}
void dlerror(void) {}
void dlopen(void) {}
void dlsym(void) {}
