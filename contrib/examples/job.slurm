#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
#SBATCH --job-name=mpi_ring
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=16
#SBATCH --time=5
# The adapter pins memory, so do not inherit the login node's limit on that.
#SBATCH --propagate=NONE
set -e

module load openmpi uct-mlx4

# UCX chooses our transports by itself. To insist on one, uncomment one of these:
# export UCX_TLS=rc_mlx4,ud_mlx4:aux,sm,self
# export UCX_TLS=xrc_mlx4,sm,self

srun --mpi=pmix --propagate=NONE ./mpi_ring
