"""Some of mpi_steps.c's steps, through mpi4py."""

import signal
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.allreduce(world.rank)
if sys.argv[1:2] == ["abort"]:
    if world.rank == world.size - 1:
        world.Abort(int(sys.argv[2]))
    signal.pause()
if world.rank == 0:
    print(f"size={world.size} sum={total}")
