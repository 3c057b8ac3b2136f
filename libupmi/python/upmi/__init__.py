"""Lets the processes of a parallel job find each other, under any launcher. See upmi-python(3).

    with upmi.Client() as job:    # an exception here aborts the job, with its traceback
        uid = job.broadcast(make_id() if job.rank == 0 else None)
        cards = job.allgather(my_address)
"""

from ._client import Client, Locality
from ._errors import Error, NotFound, Status, TimedOut
from ._library import release as _release
from ._request import Request

__all__ = ["Client", "Error", "Locality", "NotFound", "Request", "Status", "TimedOut"]
__version__ = _release()
