"""What a failed call raises."""

from __future__ import annotations

import enum


class Status(enum.IntEnum):
    """The kinds of failure, as libupmi(3) lists them."""

    EINVAL = 1
    ESTATE = 2
    ENOTFOUND = 3
    ERANGE = 4
    ENOMETHOD = 5
    ELAUNCHER = 6
    ETIMEDOUT = 7
    ESYSTEM = 8
    EBUG = 9


class Error(Exception):
    """A call has failed. The text says why, and `status` tells the kind."""

    __module__ = "upmi"

    def __init__(self, text: str, status: Status = Status.ESTATE) -> None:
        super().__init__(text)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it.


class NotFound(Error, KeyError):
    """The rank has published no such key."""

    __module__ = "upmi"


class TimedOut(Error, TimeoutError):
    """The client's timeout has run out."""

    __module__ = "upmi"


def error_for(status: Status, text: str) -> Error:
    kinds = {Status.ENOTFOUND: NotFound, Status.ETIMEDOUT: TimedOut}
    return kinds.get(status, Error)(text, status)
