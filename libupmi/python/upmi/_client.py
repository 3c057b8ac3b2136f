"""The client, and how each way of leaving a Python program ends it."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import math
import operator
import os
import signal
import sys
import threading
import traceback
from types import TracebackType
from typing import Callable, NamedTuple, NoReturn, Union

from . import _library
from ._errors import Error, TimedOut
from ._library import c, call, call_for_values, text_of
from ._request import Request, any_given_up, any_pending
from ._waiting import Result, in_background

Bytes = Union[bytes, bytearray, memoryview]


class Locality(NamedTuple):
    """Where the ranks are. Nodes are numbered in the order of their lowest ranks."""

    node: int
    node_count: int
    local_rank: int
    local_size: int
    local_ranks: tuple[int, ...]
    node_of_rank: tuple[int, ...]


def _as_bytes(value: object) -> bytes:
    try:
        view = memoryview(value)  # type: ignore[arg-type]
        if view.format.lstrip("@=<>!") == "O":
            raise TypeError  # Its bytes are addresses.
        return view.tobytes()
    except TypeError:
        hint = "call its encode()" if isinstance(value, str) else "serialise it first"
        raise TypeError(f"upmi passes bytes, not {type(value).__name__}: {hint}") from None


def _as_text(text: object, what: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"{what} must not hold a NUL: {text!r}")
    return text.encode(errors="surrogateescape")


def _as_int(number: int, what: str) -> int:
    """ctypes would drop the high bits, and so name another rank."""
    if ctypes.c_int(operator.index(number)).value != number:
        raise OverflowError(f"{what} {number} is out of range")
    return operator.index(number)


def _as_milliseconds(seconds: float | None) -> int:
    if seconds is None:
        return _library.DEFAULT_TIMEOUT
    if not seconds > 0:
        raise ValueError(f"the timeout must be a positive number of seconds or None, not {seconds}")
    return math.ceil(min(seconds * 1000, _library.NO_TIMEOUT))


class Client:
    """This rank's part in the job. Joins it at once, or raises an Error that says why it cannot.

    `timeout` limits each call, in seconds. `methods` overrides UPMI_METHODS.
    """

    __module__ = "upmi"

    def __init__(self, *, timeout: float | None = None, methods: str | None = None) -> None:
        self._handle = ctypes.c_void_p()
        self._process = os.getpid()
        self._interrupted: str | None = None
        self._timed_out: str | None = None
        self._aborting = threading.RLock()
        options = _library.Options(
            size=ctypes.sizeof(_library.Options),
            methods=None if methods is None else _as_text(methods, "methods"),
            timeout_ms=_as_milliseconds(timeout),
        )
        self._wait("init", lambda: call("upmi_init", options, ctypes.byref(self._handle)))
        _unfinalized[self] = None

    def __del__(self, destroy: Callable[[object], None] = c.upmi_destroy) -> None:
        # No call is under way, since each holds a reference to its client.
        if "_handle" in vars(self) and not self._is_inherited():
            destroy(self._handle)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a upmi.Client belongs to its process; pass its rank and size instead")

    def __enter__(self) -> Client:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if self._is_inherited():
            return
        is_success = isinstance(error, SystemExit) and error.code in (0, None)
        if is_success:
            self._leave()
        elif error is None or isinstance(error, GeneratorExit):
            self.finalize()
        elif self in _unfinalized:
            try:
                if not isinstance(error, SystemExit):
                    traceback.print_exception(kind, error, trace)
            finally:
                self._abort_for(error)

    @property
    def rank(self) -> int:
        return int(c.upmi_rank(self._handle))

    @property
    def size(self) -> int:
        return int(c.upmi_size(self._handle))

    @property
    def job_name(self) -> str:
        return text_of(c.upmi_job_name(self._handle))

    @property
    def method(self) -> str:
        """How the launcher is reached, such as "simple" or "pmix"."""
        return text_of(c.upmi_method(self._handle))

    def put(self, key: str, value: Bytes) -> None:
        """Set a key of this rank. The next barrier or collective publishes it."""
        data = _as_bytes(value)
        self._require_usable("put")
        call("upmi_put", self._handle, _as_text(key, "a key"), data, len(data))

    def get(self, rank: int, key: str) -> bytes:
        """What `rank` has published under `key`. Raises NotFound, and never waits for it."""
        arguments = _as_int(rank, "rank"), _as_text(key, "a key")
        return self._wait_for_values("get", "upmi_get", 1, *arguments)[0]

    def barrier(self) -> None:
        """Wait for every rank, and publish their puts."""
        self._wait("barrier", lambda: call("upmi_barrier", self._handle))

    def allgather(self, value: Bytes) -> list[bytes]:
        """Every rank's value, in the order of the ranks. The lengths may differ."""
        data = _as_bytes(value)
        return self._wait_for_values("allgather", "upmi_allgatherv", self.size, data, len(data))

    def broadcast(self, value: Bytes | None = None, root: int = 0) -> bytes:
        """The value of rank `root`. Those of the other ranks are ignored."""
        root = _as_int(root, "root")
        data = _as_bytes(value) if root == self.rank else b""
        return self._wait_for_values("broadcast", "upmi_broadcastv", 1, root, data, len(data))[0]

    def ibarrier(self) -> Request[None]:
        """Start a barrier, which publishes the puts made so far, and return at once."""
        self._require_usable("ibarrier")
        return Request(lambda handle: call("upmi_ibarrier", self._handle, handle), lambda _: None)

    def iallgather(self, value: Bytes) -> Request[list[bytes]]:
        """Start an allgather, and return at once."""
        data, size = _as_bytes(value), self.size
        self._require_usable("iallgather")
        return Request(
            lambda handle: call("upmi_iallgather", self._handle, data, len(data), handle),
            lambda handle: _library.values_of_request(handle, size),
        )

    def locality(self) -> Locality:
        """Which ranks share a node. The first call is a collective."""
        found = ctypes.POINTER(_library.Locality)()
        self._wait("locality", lambda: call("upmi_get_locality", self._handle, ctypes.byref(found)))
        own = found.contents
        local_ranks, node_of_rank = own.local_ranks[: own.local_size], own.node_of_rank[: self.size]
        place = own.node, own.node_count, own.local_rank, own.local_size
        return Locality(*place, tuple(local_ranks), tuple(node_of_rank))

    def finalize(self) -> None:
        """Tell the launcher that this rank needs it no more. Repeating it does nothing."""
        self._give_way_to_abort()
        self._wait("finalize", lambda: call("upmi_finalize", self._handle))
        _unfinalized.pop(self, None)

    def abort(self, code: int = 1, message: str = "") -> NoReturn:
        """End the whole job. After finalize, or in a forked child, end this process alone."""
        text = str(message).replace("\0", r"\x00").encode(errors="backslashreplace")
        code = _as_int(code, "code")
        if self._is_inherited():
            self._aborting = threading.RLock()  # A thread of the parent may have held it.
        with self._aborting:
            # A stalled reader must not hold the abort back, nor a closed stream prevent it.
            for stream in (sys.stderr, sys.stdout):
                with contextlib.suppress(Exception, KeyboardInterrupt):
                    in_background(stream.flush, timeout=0.25)
            c.upmi_abort(self._handle, code, text)
        raise AssertionError("upmi_abort does not return")

    def _leave(self) -> None:
        """A handler that has ended a wait cannot finalize. The launcher judges that exit."""
        if self._interrupted or any_given_up():
            self._give_way_to_abort()
            _unfinalized.pop(self, None)
        else:
            self.finalize()

    def _give_way_to_abort(self) -> None:
        """Another thread's may not have reached libupmi yet. A forked child has no such thread."""
        if not self._is_inherited():
            with self._aborting:
                pass

    def _abort_for(self, error: BaseException) -> NoReturn:
        if isinstance(error, SystemExit):
            if isinstance(error.code, int):
                self.abort(ctypes.c_int(error.code).value, f"sys.exit({error.code})")
            self.abort(1, str(error.code))
        code = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
        # A syntax error's begins with its source, and any may end in notes.
        lines = traceback.format_exception_only(type(error), error)
        self.abort(code, next(line for line in lines if not line.startswith(" ")).strip())

    def _is_inherited(self, current_process: Callable[[], int] = os.getpid) -> bool:
        return current_process() != self._process

    def _require_usable(self, name: str) -> None:
        if self._is_inherited():
            raise Error(f"{name}: the client belongs to the process that forked this one")
        if self._interrupted:
            raise Error(f"{name}: an earlier {self._interrupted} was interrupted, which leaves "
                        "this rank out of step with the others; only abort remains")
        if self._timed_out:
            raise Error(f"{name}: only abort remains, since {self._timed_out}")

    def _wait(self, name: str, work: Callable[[], Result]) -> Result:
        self._require_usable(name)
        # A get waits for no rank, unless it is behind a request or another thread's call.
        if name == "get" and not _under_way and not any_pending():
            return work()
        _under_way.append(name)
        try:
            outcome = in_background(work)
        except BaseException:  # From a signal's handler. The call itself goes on.
            self._interrupted = name
            raise
        finally:
            _under_way.pop()
        error = outcome.exception()
        if isinstance(error, TimedOut):
            self._timed_out = str(error)
        if isinstance(error, Error):
            raise error.with_traceback(None)  # This module's own frames would bury the program's.
        return outcome.result()

    def _wait_for_values(self, name: str, function: str, count: int, *rest: object) -> list[bytes]:
        return self._wait(name, lambda: call_for_values(function, count, self._handle, *rest))


# The calls that wait, of all clients, since those may share a connection.
_under_way: list[str] = []

# In the order of their inits. Launchers count a rank that exits without finalizing as failed.
_unfinalized: dict[Client, None] = {}


@atexit.register
def _end_clients() -> None:
    # Python has printed this exception. At a prompt it has not ended the program.
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    for client in reversed([each for each in _unfinalized if not each._is_inherited()]):
        if uncaught is not None and _has_ended_the_program(uncaught):
            client._abort_for(uncaught)
        try:
            client._leave()
        except Error as error:
            client.abort(1, str(error))


def _has_ended_the_program(error: BaseException) -> bool:
    """pytest and IPython keep exceptions that they have handled in the same place."""
    outermost = error.__traceback__.tb_frame.f_globals if error.__traceback__ else {}
    return outermost.get("__name__") in ("__main__", "runpy")
