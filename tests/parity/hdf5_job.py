# SPDX-License-Identifier: BSD-3-Clause
"""Writes and reads one HDF5 file from all ranks. Rank 0 prints digests.

Each rank owns columns of the arrays, so collective I/O has to exchange the data among the ranks.
"""

import hashlib

import h5py
import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
SHAPES = {"small": (16, 4), "medium": (256, 8), "large": (512, 64)}  # of one rank's columns
STEPS = 4


def columns_of(rank, width):
    return numpy.s_[:, rank * width:(rank + 1) * width]


def values_of(rank, step, shape):
    return numpy.random.default_rng([rank, step]).random(shape)


with h5py.File("fields.h5", "w", driver="mpio", comm=world) as file:
    for step in range(STEPS):
        for name, (rows, width) in SHAPES.items():
            field = file.create_dataset(f"{step}/{name}", (rows, width * world.size), "f8")
            with field.collective:
                field[columns_of(world.rank, width)] = values_of(world.rank, step, (rows, width))

neighbour = (world.rank + 1) % world.size
with h5py.File("fields.h5", "r", driver="mpio", comm=world) as file:
    for step in range(STEPS):
        for name, (rows, width) in SHAPES.items():
            field = file[f"{step}/{name}"]
            with field.collective:
                values = field[columns_of(neighbour, width)]
            assert (values == values_of(neighbour, step, (rows, width))).all()
            digests = world.gather(hashlib.sha256(values.tobytes()).hexdigest()[:16])
            if digests:
                print("result", step, name, *digests)
