"""A job that fails over and over, and what upmi's own processes hold meanwhile."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from harness import eventually, is_idle, status_field, threads
from places import Place, Rank, children, ranks_up

RANKS = 4


@dataclass(frozen=True)
class Footprint:
    resident: int  # bytes
    anonymous: int  # the resident bytes that no file backs, which is where a leak would be
    descriptors: int
    threads: int
    children: int  # zombies too


def footprint_of(pid: int) -> Footprint:
    eventually(lambda: is_idle(pid), f"process {pid} to have no work left")
    return Footprint(
        int(status_field(pid, "VmRSS")) * 1024,
        int(status_field(pid, "RssAnon")) * 1024,
        len(os.listdir(f"/proc/{pid}/fd")),
        len(threads(pid)),
        len(children(pid)),
    )


class FailingJob:
    """In each attempt, probes exchange keys and print a line, and then rank 0 fails.

    The job waits before that failure in the attempts that `stops` names by their restart counts.
    `place` owns the job, and must have a folder that no other FailingJob uses.
    """

    def __init__(self, place: Place, start: Sequence[object], probe: str, stops: Sequence[int]):
        self._folder = place.folder
        rank = f"exec {shlex.quote(probe)} init exchange lines=1"
        count, fail = "$UPMI_RESTART_COUNT", "0:exit=3 hold"
        script = f"""case {count} in
            {"|".join(map(str, stops))}) {rank} up await=go.{count} {fail} >>up.{count} ;;
            *) {rank} {fail} ;;
        esac"""
        options = f"--max-restarts={max(stops)}", "--restart-interval=0", "-n", RANKS
        self._job = place.spawn(*start, *options, "sh", "-c", script)
        self._release: Path | None = None

    @property
    def stderr(self) -> str:
        return self._job.stderr

    def run_until(self, stop: int, seconds: float) -> dict[str, int]:
        """Returns the pids of the launcher's supervisor and, if it is another, the last rank's."""
        if self._release:
            self._release.touch()
        self._release = self._folder / f"go.{stop}"
        reports = self._folder / f"up.{stop}"

        def all_ranks() -> dict[int, Rank]:
            assert self._job.process.poll() is None, f"the job has ended:\n{self.stderr[-4000:]}"
            ranks = ranks_up(reports.read_text()) if reports.exists() else {}
            return ranks if len(ranks) == RANKS else {}

        broker = eventually(all_ranks, f"restart {stop}", seconds)[RANKS - 1].supervisor
        (launcher,) = children(self._job.pid)
        return {"launcher": launcher} | ({"broker": broker} if broker != launcher else {})
