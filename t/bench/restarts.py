"""How long a restart takes: from the death of a rank until every new rank runs."""

from __future__ import annotations

import os
import signal
import socket
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Sequence

from places import LIMIT, Place, ranks_up
from race import RunFailed

# This spacing is for attempts that fail within a second of their start, as these do.
RESTARTS = "--max-restarts=1000", "--restart-interval=0"
SETTLE = 0.1  # seconds, for a launcher to finish what it does after starting its ranks


class HeldJob:
    """Probes that note the time at which they start, and then wait to be killed."""

    def __init__(self, place: Place, launcher: Sequence[object], probe: str, ranks: int):
        self._ranks, self._attempts = ranks, 0
        self._stamps = place.folder / "starts"
        self._stamps.write_text("")
        began = time.monotonic()
        self._job = place.spawn(*launcher, probe, f"stamp={self._stamps}", "up", "hold")
        self.launch_time = self._await_attempt() - began

    @property
    def stderr(self) -> str:
        return self._job.stderr

    def time_restart(self, delay: float = 0) -> float:
        """Kills rank 0. The caller must share its process table."""
        victim = ranks_up(self._job.stdout)[0].pid
        time.sleep(SETTLE + delay)
        died = time.monotonic()
        os.kill(victim, signal.SIGKILL)
        return self._await_attempt() - died

    def end(self) -> None:
        self._job.process.terminate()
        self._job.finish(LIMIT)

    def _await_attempt(self) -> float:
        """Returns the time at which the last rank started."""
        self._attempts += 1
        self._job.await_output("up rank=", self._attempts * self._ranks)
        return max(map(float, self._stamps.read_text().split()))


def time_on_one_host(
    place: Place, launcher: Sequence[object], probe: str, ranks: int, runs: int, period: float = 0
) -> float:
    """The median. Deaths are spread evenly over the `period` at which the launcher polls."""
    job = HeldJob(place, launcher, probe, ranks)
    times = [job.time_restart(period * (run + 0.5) / runs) for run in range(runs)]
    job.end()
    return statistics.median(times)


def torchrun(ranks: int, *options: str) -> list[str]:
    """With the static rendezvous, which is the default and waits for nothing."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    argv = ["torchrun", f"--nproc_per_node={ranks}", "--max_restarts=1000", f"--master_port={port}"]
    # Debian's PyTorch 1.13 cannot parse its own defaults for these two under Python 3.11. Naming a
    # rank that does not exist has the same effect: no output is redirected.
    return [*argv, f"--redirects={ranks}:1", f"--tee={ranks}:1", *options, "--no_python"]


@dataclass
class Samples:
    times: list[float] = field(default_factory=list)
    logins: list[int] = field(default_factory=list)


def count_logins() -> int:
    """On all hosts of with-hosts so far, by the logs of their sshd."""
    logs = Path(os.environ["WITH_HOSTS_DIR"]).glob("node*.log")
    return sum(log.read_text().count("Accepted publickey") for log in logs)


def time_on_hosts(
    place: Place, upmi: str, probe: str, hosts: int, ranks: int, runs: int
) -> tuple[Samples, Samples, Samples]:
    """Launches, restarts, and restarts that bring in a spare. Call it on node0 of with-hosts."""
    launches, restarts, replacements = Samples(), Samples(), Samples()

    def launch(spares: int) -> HeldJob:
        names = ",".join(f"node{n + 1}:{ranks // hosts}" for n in range(hosts + spares))
        return HeldJob(place, [upmi, "start", *RESTARTS, "-H", names, "-n", ranks], probe, ranks)

    def note(samples: Samples, logins_before: int, seconds: float) -> None:
        samples.times.append(seconds)
        samples.logins.append(count_logins() - logins_before)

    launch(spares=1).end()  # to warm up
    for _ in range(runs):
        logins = count_logins()
        job = launch(spares=0)
        note(launches, logins, job.launch_time)
        note(restarts, count_logins(), job.time_restart())
        job.end()

        job = launch(spares=1)
        job.time_restart()  # A host is replaced once it has had the blame twice.
        note(replacements, count_logins(), job.time_restart())
        if f"node{hosts + 1} replaces node1," not in job.stderr:
            raise RunFailed(f"the spare did not replace node1:\n{job.stderr}")
        job.end()
    return launches, restarts, replacements
