"""How a launcher's own cost grows: its CPU time with PMIx ranks, and its memory with spawns."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator, Sequence

from harness import eventually, proc, status_field
from places import CheckedJob, Place
from race import RunFailed

SPAWNS_SOURCE = Path(__file__).resolve().parent / "spawns.c"
# The probe's step, and two counts of ranks. An exchange has 100 times the reads at the second.
WORK = {"ring": ("exchange=2", (100, 1000)), "exchange": ("exchange", (30, 300))}
SPAWNS = 20, 70  # upmi remembers the last 16 spawns, so it grows at first.
LIMIT = 300  # seconds
CPU_HEADING = "Work", "Ranks", "Launcher", "Its CPU time", "Growth", "The ranks' CPU time", "Growth"
MEMORY_HEADING = "Open MPI", "Launcher", "Spawns", "KiB", "KiB for each spawn"

# Its Place has an empty folder, and a failed assertion in it becomes a RunFailed.
NewPlace = Callable[[], AbstractContextManager[Place]]


@dataclass(frozen=True)
class Launcher:
    name: str
    argv: Sequence[str]


def mpirun(name: str, program: object, *variables: str) -> Launcher:
    flags = "--oversubscribe", "--allow-run-as-root"
    return Launcher(name, ["env", *variables, str(program), *flags])


def launcher_and_ranks(job: CheckedJob, program: str) -> tuple[list[int], list[int]]:
    """The launcher's processes with all their helpers, and those that run `program`."""
    ranks = job.running(program)
    return [pid for pid in job.members() if pid not in ranks], ranks


def cpu_seconds(pid: int) -> float:
    """Of all its threads, and of the children that it has reaped."""
    clock = ~pid << 3 | 2  # What clock_getcpuclockid(3) gives.
    reaped = proc(pid, "stat").rpartition(b")")[2].split()[13:15]
    return time.clock_gettime(clock) + sum(map(int, reaped)) / os.sysconf("SC_CLK_TCK")


def await_output(job: CheckedJob, text: str, count: int = 1) -> None:
    def seen() -> bool:
        assert job.process.poll() is None, f"the job has ended:\n{job.stderr[-4000:]}"
        return job.stdout.count(text) >= count

    eventually(seen, f"{text!r} {count} times", LIMIT)


def cpu_for(place: Place, launcher: Launcher, probe: str, step: str, ranks: int) -> list[float]:
    """The launcher's seconds and the ranks', until all have finalized.

    The ranks then stay, since the time of those that are reaped would count as the launcher's.
    """
    job = place.spawn(*launcher.argv, "-n", ranks, probe, "init", step, "finalize", "up", "hold")
    await_output(job, "up rank=", ranks)
    return [sum(map(cpu_seconds, pids)) for pids in launcher_and_ranks(job, probe)]


def memory_after(place: Place, launcher: Launcher, program: str, stops: Sequence[int]) -> list[int]:
    """The anonymous and shared KiB of the launcher after each count of spawns by spawns.c."""
    job = place.spawn(*launcher.argv, "-n", 1, program, *stops)
    used = []
    for stop in stops:
        await_output(job, f"spawned {stop}\n")
        pids, kinds = launcher_and_ranks(job, program)[0], ("RssAnon", "RssShmem")
        used.append(sum(int(status_field(pid, kind) or 0) for pid in pids for kind in kinds))
        (place.folder / f"go.{stop}").touch()
    outcome = job.finish(LIMIT)
    assert outcome.status == 0, outcome.stderr
    return used


def cpu_rows(new_place: NewPlace, upmi: str, probe: str, runs: int) -> Iterator[list[str]]:
    """`probe` is the one that speaks PMIx."""
    launchers = [
        Launcher("upmi", [upmi, "start"]),
        # On a few cores, the larger job starts so slowly that upmi says what it is waiting for.
        Launcher("upmi, `--quiet`", [upmi, "start", "--quiet"]),
        mpirun("mpirun", "mpirun.openmpi"),
        # As under upmi, its ranks then ask it for what they would have read from shared memory.
        mpirun("mpirun, `PMIX_MCA_gds=hash`", "mpirun.openmpi", "PMIX_MCA_gds=hash"),
    ]

    def once(launcher: Launcher, step: str, ranks: int) -> list[float]:
        with new_place() as place:
            return cpu_for(place, launcher, probe, step, ranks)

    def medians(launcher: Launcher, step: str, ranks: int) -> list[float]:
        samples = [once(launcher, step, ranks) for _ in range(runs)]
        return [statistics.median(column) for column in zip(*samples)]

    for work, (step, counts) in WORK.items():
        for launcher in launchers:
            row = [work, f"{counts[0]:,} → {counts[1]:,}", launcher.name]
            for few, many in zip(*(medians(launcher, step, ranks) for ranks in counts)):
                row += [f"{few:.2f} → {many:.2f} s", f"{many / few:.1f}"]
            yield row


def memory_row(new_place: NewPlace, launcher: Launcher, program: str) -> list[str]:
    with new_place() as place:
        before, after = memory_after(place, launcher, program, SPAWNS)
    each = (after - before) / (SPAWNS[1] - SPAWNS[0])
    return [launcher.name, f"{SPAWNS[0]} → {SPAWNS[1]}", f"{before:,} → {after:,}", f"{each:.1f}"]


def memory_rows(new_place: NewPlace, upmi: str, conda: Path, folder: Path) -> Iterator[list[str]]:
    programs = conda / "openmpi/bin"
    libraries: dict[str, tuple[list[str], object]] = {
        "Debian's": (["mpicc.openmpi"], "mpirun.openmpi"),
        "conda-forge's": (
            [str(programs / "mpicc"), f"-Wl,-rpath,{programs.parent}/lib"],
            programs / "mpirun",
        ),
    }
    for name, (compiler, its_mpirun) in libraries.items():
        if not shutil.which(compiler[0]):
            print(f"bench: left out spawns by {name} Open MPI: not installed", file=sys.stderr)
            continue
        # conda-forge's wrapper would call a compiler of its own.
        program, env = str(folder / "spawns"), {**os.environ, "OMPI_CC": "cc"}
        subprocess.run([*compiler, "-o", program, SPAWNS_SOURCE], env=env, check=True)
        # The watch for hangs would start its helper between the two counts.
        yield [name, *memory_row(new_place, Launcher("upmi", [upmi, "start", "--quiet"]), program)]
        # As upmi does on one machine, which may have no other interface.
        peer = mpirun("mpirun", its_mpirun, "OMPI_MCA_btl_tcp_if_include=lo")
        try:
            yield [name, *memory_row(new_place, peer, program)]
        except RunFailed as failure:  # Open MPI 4.1's often hangs in one of many spawns.
            print(f"bench: left out spawns under {name} mpirun: {failure}", file=sys.stderr)
