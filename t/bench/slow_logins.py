"""Launches on many made-up hosts whose logins are slow, beside Hydra.

t/support/slow-login stands in for ssh. Every host's work runs on this machine's cores.
"""

from __future__ import annotations

import resource
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator

from race import Runner, RunFailed, race

SLOW_LOGIN = str(Path(__file__).resolve().parents[1] / "support/slow-login")
LAUNCHES = (128, 1.0), (256, 0.5)  # hosts, and the seconds that a login takes
COLUMNS = "Hosts", "A login", "upmi", "Its CPU", "Peer", "Its time", "Its CPU", "Ratio", "Runs"


def children_cpu() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


@dataclass
class CpuRunner(Runner):
    """Also keeps the CPU time of each run, on all hosts together."""

    cpu: list[float] = field(default_factory=list)

    def run(self) -> None:
        before = children_cpu()
        super().run()
        self.cpu.append(children_cpu() - before)

    def figures(self) -> tuple[str, str]:
        return f"{self.median:.2f} s", f"{statistics.median(self.cpu):.2f} s"


def rows(
    upmi: str, hydras: dict[str, str], probe: str, runs: int | None
) -> Iterator[tuple[object, ...]]:
    """One for each of LAUNCHES, with a rank on each host. `hydras` are paths, by title."""
    if not hydras:
        raise RunFailed("hydra is not installed")
    for hosts, seconds in LAUNCHES:
        names = ",".join(f"host{number}" for number in range(hosts))
        job = ["-hosts", names, "-n", str(hosts), probe]
        # No made-up host's name goes to a name server.
        env = {"LOGIN_S": str(seconds), "RES_OPTIONS": "attempts:0"}
        ours = CpuRunner("upmi", [upmi, "start", "--ssh", SLOW_LOGIN, *job], env)
        options = ["-launcher", "ssh", "-launcher-exec", SLOW_LOGIN, "-localhost", "127.0.0.1"]
        # Hydra now and then fails a job whose ranks exit before it has sent them their input.
        peers = [
            CpuRunner(title, [path, *options, *job], env, tries=3) for title, path in hydras.items()
        ]
        race([ours, *peers], runs)
        peer = min(peers, key=lambda runner: runner.median)
        figures = *ours.figures(), peer.name, *peer.figures(), f"{peer.median / ours.median:.2f}"
        yield hosts, f"{seconds:g} s", *figures, len(ours.times)
