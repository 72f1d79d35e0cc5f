# SPDX-License-Identifier: BSD-3-Clause
"""Uses mpi4py as its users do: objects, arrays, a window and a pool. Rank 0 prints digests."""

import hashlib
import pickle

import numpy
from mpi4py import MPI
from mpi4py.futures import MPICommExecutor
from mpi4py.util import pkl5

world = MPI.COMM_WORLD
after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size
random = numpy.random.default_rng(world.rank)


def report(name, value):
    digests = world.gather(hashlib.sha256(pickle.dumps(value)).hexdigest()[:16])
    if world.rank == 0:
        print("result", name, *digests)


def exchange(length):
    values = random.random(length)
    report(f"objects {length}", world.sendrecv({"values": values.tolist()}, after, source=before))
    report(f"out of band {length}", pkl5.Intracomm(world).sendrecv(values, after, source=before))
    total = numpy.empty_like(values)
    world.Iallreduce(values, total).Wait()
    report(f"sum {length}", total)
    blocks = random.integers(1 << 60, size=(world.size, length))
    world.Alltoall(MPI.IN_PLACE, blocks)
    report(f"transpose {length}", blocks)


def add_in_window():
    total = numpy.ones(1)
    window = MPI.Win.Create(total, comm=world)
    window.Fence()
    addend, earlier = numpy.full(1, 0.5), numpy.empty(1)
    window.Fetch_and_op(addend, earlier, 0)
    window.Fence()
    window.Free()
    report("window", total)


def map_in_pool():
    with MPICommExecutor(world) as pool:
        powers = list(pool.map(pow, range(100), range(100))) if pool else None
    report("pool", powers)


if __name__ == "__main__":
    for exponent in range(0, 18, 2):
        exchange(1 << exponent)
    add_in_window()
    map_in_pool()
