// SPDX-License-Identifier: BSD-3-Clause
// Open MPI's MCA parameters, as the loader sees them once Open MPI has found its own files.
#pragma once

// Where Open MPI keeps the value of a string parameter that it has registered, or null.
char** open_mpi_parameter(const char* name);

// Makes Open MPI 4's mpirun pass LD_PRELOAD to the ranks that it starts over ssh.
void forward_loader(void);
