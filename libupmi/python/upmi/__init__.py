"""Lets the processes of a parallel job find each other, under any launcher. See upmi-python(3).

    with upmi.Client() as job:    # an exception here aborts the job, with its traceback
        uid = job.broadcast(make_id() if job.rank == 0 else None)
        cards = job.allgather(my_address)

    with upmi.init_torch() as job:    # the same, with torch.distributed ready; also init_jax()
        train(job.device)
"""

from ._client import Client, Locality
from ._errors import Error, NotFound, Status, TimedOut
from ._frameworks import FrameworkClient, TorchClient, init_jax, init_torch
from ._library import release as _release
from ._request import Request

__all__ = [
    "Client",
    "Error",
    "FrameworkClient",
    "Locality",
    "NotFound",
    "Request",
    "Status",
    "TimedOut",
    "TorchClient",
    "init_jax",
    "init_torch",
]
__version__ = _release()
