// SPDX-License-Identifier: BSD-3-Clause
// What the loader does in Open MPI's mpirun. That may run on a login node with no adapter, and
// start ranks on nodes that have one, so none of this depends on a port.
#pragma once

// If this process is an mpirun, makes it pass the loader to the ranks that it starts over ssh.
// `opal` is an address in its libopen-pal, which has read the parameter files.
void forward_loader(const void* opal);
