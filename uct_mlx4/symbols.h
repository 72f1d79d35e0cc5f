// SPDX-License-Identifier: BSD-3-Clause
// How the loader finds the functions that it interposes, and the libraries that hold them.
#pragma once

#include <stdbool.h>

#define EXPORTED __attribute__((visibility("default")))

// In an interposed function, an address in the library that called it.
#define CALLER __builtin_return_address(0)

// The definition to which the dynamic linker would have bound `name` in the library that holds
// `caller`, had no loader been preloaded. Null if there is none.
void* definition_for(const void* caller, const char* name);

// The definition of `name` in a library that is already loaded, or else in those that it needs.
// A null `library` stands for the global scope, with the loader if that is preloaded.
void* definition_in(const char* library, const char* name);

// The file of the library that holds `code`, as it was named when loaded; empty if there is none.
const char* library_of(const void* code);

// Keeps the library that holds `code` until the process ends.
void keep_loaded(const void* code);
