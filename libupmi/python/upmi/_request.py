"""A collective that runs in the background."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
from typing import Any, Callable, Generator, Generic, Iterator, NoReturn, TypeVar

from ._library import c, call

Value = TypeVar("Value")


class Request(Generic[Value]):
    """What Client.ibarrier and Client.iallgather return. Poll it, await it, or call wait()."""

    __module__ = "upmi"

    def __init__(
        self, start: Callable[[object], None], read: Callable[[ctypes.c_void_p], Value]
    ) -> None:
        self._handle = ctypes.c_void_p()
        self._process = os.getpid()
        self._read = read
        self._was_interrupted = False
        any_pending()  # Forgets those that have completed.
        start(ctypes.byref(self._handle))
        _pending.add(self)

    def __del__(
        self,
        free: Callable[[object], None] = c.upmi_request_free,
        current_process: Callable[[], int] = os.getpid,
    ) -> None:
        # A forked child may have closed the descriptor, and used its number again.
        if current_process() == self._process:
            free(self._handle)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a upmi.Request belongs to its process; pass what wait() returns instead")

    def fileno(self) -> int:
        """For select or poll: readable once the collective has completed or failed."""
        return int(c.upmi_request_fd(self._handle))

    def done(self) -> bool:
        """Whether wait() would return or raise at once."""
        is_done = ctypes.c_int()
        c.upmi_request_test(self._handle, ctypes.byref(is_done), None)
        if is_done.value:
            _pending.discard(self)
        return bool(is_done.value)

    def wait(self) -> Value:
        """Return what the blocking call would have returned, or raise what it would have raised."""
        # Unlike a wait inside libupmi, this one lets Python's signal handlers run.
        poller = select.poll()
        poller.register(self, select.POLLIN)
        with self._noting_interruption():
            while not self.done():
                poller.poll()
        call("upmi_request_wait", self._handle)
        return self._read(self._handle)

    def __await__(self) -> Generator[Any, None, Value]:
        return self._wait_in_loop().__await__()

    async def _wait_in_loop(self) -> Value:
        import asyncio  # Most ranks never need it, and it is slow to import.

        if not self.done():
            loop, completed = asyncio.get_running_loop(), asyncio.Event()
            # A loop has one reader for each descriptor, and several tasks may await one request.
            descriptor = os.dup(self.fileno())
            try:
                loop.add_reader(descriptor, completed.set)
                with self._noting_interruption():
                    await completed.wait()
            finally:
                loop.remove_reader(descriptor)
                os.close(descriptor)
        return self.wait()

    @contextlib.contextmanager
    def _noting_interruption(self) -> Iterator[None]:
        try:
            yield
        except BaseException:  # From a signal's handler, or the cancellation of a task.
            self._was_interrupted = True
            raise


# The requests of all clients that were pending when last tested.
_pending: set[Request[Any]] = set()


def any_pending() -> bool:
    return not all([request.done() for request in _pending.copy()])


def any_given_up() -> bool:
    """Whether the program has broken off its wait for a request that is still pending."""
    return any(request._was_interrupted and not request.done() for request in _pending.copy())
