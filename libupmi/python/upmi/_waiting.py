"""Waiting in libupmi without going deaf to signals."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from typing import Callable, TypeVar

Result = TypeVar("Result")


def in_background(call: Callable[[], Result]) -> Future[Result]:
    """Make the call where it does not keep Python's signal handlers from running.

    They run on the main thread, and only while that is outside C. The thread that stands in for it
    ends with the call, so that a later fork finds none.
    """
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    if threading.current_thread() is not threading.main_thread():
        run()
        return outcome
    try:
        threading.Thread(target=run, name="upmi", daemon=True).start()
    except RuntimeError:  # Python 3.12 starts no thread for an exit handler.
        run()
    return outcome
