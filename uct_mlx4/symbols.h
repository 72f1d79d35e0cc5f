// SPDX-License-Identifier: BSD-3-Clause
// How the loader finds the libraries whose functions it takes the place of.
#pragma once

#define EXPORTED __attribute__((visibility("default")))

// The definition of `name` that the loader's own hides, or null.
void* next_definition(const char* name);

// The file of the library that holds `code`, as it was named when loaded; empty if there is none.
const char* library_of(const void* code);
