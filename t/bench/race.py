"""Times commands turn and turn about, so that a change in the machine's load hits them alike."""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import shlex
import signal
import statistics
import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from places import descendants

PR_SET_CHILD_SUBREAPER = 36
FEWEST_RUNS, MOST_RUNS = 3, 101
BUDGET = 15  # seconds for the runs of one race, unless the fewest take longer
WARM = 2  # seconds; a first run that takes longer owes nothing to cold caches, and counts


class RunFailed(Exception):
    pass


def kill_descendants() -> None:
    """A hung mpirun ignores SIGTERM."""
    for pid in descendants(os.getpid()):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@dataclass
class Runner:
    name: str
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    stamp: Path | None = None  # an aborting rank writes the time here, and the clock starts then
    tries: int = 1
    limit: float = 120  # seconds after which a run is a hang
    times: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.times)

    def run(self) -> None:
        for _ in range(self.tries - 1):
            with contextlib.suppress(RunFailed):
                return self.times.append(self._seconds())
        self.times.append(self._seconds())

    def _seconds(self) -> float:
        """Until the last process is gone, since some launchers exit before their ranks do."""
        quiet, env = subprocess.DEVNULL, {**os.environ, **self.env}
        watchdog = threading.Timer(self.limit, kill_descendants)
        watchdog.daemon = True
        watchdog.start()
        start = time.monotonic()
        process = subprocess.Popen(self.argv, env=env, stdin=quiet, stdout=quiet, stderr=quiet)
        status = process.wait()
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        end = time.monotonic()
        watchdog.cancel()
        aborted = self.stamp is not None and self.stamp.exists()
        if self.stamp and aborted:
            start = float(self.stamp.read_text())
            self.stamp.unlink()
        if end - start >= self.limit:
            raise RunFailed(f"killed after {self.limit} s: {shlex.join(self.argv)}")
        if (status != 0) != aborted or aborted != (self.stamp is not None):
            raise RunFailed(f"unexpected status {status} from {shlex.join(self.argv)}")
        return end - start


def prepare() -> None:
    """Adopt the orphans of every run, and lift the descriptor limit, as the peers need."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def race(runners: list[Runner], runs: int | None) -> None:
    """Fill in each runner's times: `runs` of them, or as many as fit the budget."""
    for runner in runners:
        runner.run()
    lap = sum(runner.times[0] for runner in runners)
    if lap < WARM:
        for runner in runners:
            runner.times.clear()
    runs = runs or max(FEWEST_RUNS, min(MOST_RUNS, int(BUDGET / lap)))
    while len(runners[0].times) < runs:
        for runner in runners:
            runner.run()
