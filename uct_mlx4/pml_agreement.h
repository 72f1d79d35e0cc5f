// SPDX-License-Identifier: BSD-3-Clause
// Each rank lifts the site's exclusion of pml ucx by what its own node has, and Open MPI picks a
// pml before the ranks have met. Where that leaves them with different ones, MPI_Init must fail.
#pragma once

#include <stdbool.h>

// Tells the check that the site excludes pml ucx, and whether this process has lifted that.
void expect_one_pml(bool lifted);
