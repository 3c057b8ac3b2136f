"""frameworks.py torch|jax [raise|leave]: one sum over all ranks, after which the last may fail."""

import os
import signal
import sys

import upmi


def with_torch():
    job = upmi.init_torch()
    import torch

    def add(number):
        total = torch.tensor([number], device=job.device)
        torch.distributed.all_reduce(total)
        return int(total)

    assert (os.environ["RANK"], os.environ["LOCAL_RANK"]) == (str(job.rank), str(job.local_rank))
    return job, add


def with_jax():
    job = upmi.init_jax()
    import jax
    from jax.experimental.multihost_utils import process_allgather

    assert (jax.process_index(), jax.process_count()) == (job.rank, job.size)
    return job, lambda number: int(process_allgather(number).sum())


job, add = {"torch": with_torch, "jax": with_jax}[sys.argv[1]]()
total, port = add(job.rank + 1), os.environ.get("MASTER_PORT")
os.write(1, f"sum {total} local {job.local_rank}/{job.local_size} port {port}\n".encode())
job.barrier()
if sys.argv[2:]:
    if job.rank < job.size - 1:
        signal.pause()
    if sys.argv[2] == "raise":
        raise ValueError("bad sample")
    os._exit(0)
