"""Rank 2 raises an exception, and so waits in MPI_Finalize, while the others reduce."""

from mpi4py import MPI


def step(world):
    if world.rank == 2:
        raise ValueError("bad input")
    return world.allreduce(1)  # at: step


step(MPI.COMM_WORLD)
