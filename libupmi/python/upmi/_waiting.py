"""Waiting in libupmi without going deaf to signals."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from typing import Callable, TypeVar

Result = TypeVar("Result")


def in_background(call: Callable[[], Result], timeout: float | None = None) -> Future[Result]:
    """Make the call, and wait for it where Python's signal handlers can still run.

    They run on the main thread, and only while that is outside C. The thread that stands in for it
    ends with the call, so that a later fork finds none.
    """
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    if timeout is None and threading.current_thread() is not threading.main_thread():
        run()
        return outcome
    thread = threading.Thread(target=run, name="upmi", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # Python 3.12 starts no thread for an exit handler.
        run()
    else:
        thread.join(timeout)
    return outcome
