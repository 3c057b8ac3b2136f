"""What `upmi where` and the watch cost."""

from __future__ import annotations

import os
import signal
import statistics
import subprocess
import time
from pathlib import Path
from typing import Callable

from harness import eventually, proc
from places import Place
from race import RunFailed

PROGRAMS = Path(__file__).resolve().parents[1] / "e2e" / "programs"


def compile_mpi(compiler: str, source: Path, folder: Path) -> str:
    program = str(folder / f"{source.stem}-{compiler}")
    subprocess.run([compiler, "-g", "-O2", "-fopenmp", "-o", program, source], check=True)
    return program


def seconds(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return time.monotonic() - start


def time_where(upmi: str, folder: Path, ranks: int, runs: int) -> tuple[list[float], float]:
    """Several times for upmi where, each with a fresh helper, and one for a loop of eu-stack."""
    program = compile_mpi("mpicc.openmpi", PROGRAMS / "mpi_hangs.c", folder)
    helper = str(Path(upmi).parents[1] / "server/look/upmi-stacks")
    place = Place(folder, dict(os.environ))
    try:
        job = place.spawn(upmi, "start", "--quiet", "-n", ranks, program, "mismatch")
        while job.stdout.count("ready") < ranks:
            if job.process.poll() is not None:
                raise RunFailed(f"the job for upmi where has failed: {job.stderr}")
            time.sleep(0.5)

        def ask() -> None:
            places = place.control(upmi, "where", job.pid).splitlines()
            if len(places) != 2 or not all("mpi_hangs.c" in line for line in places):
                raise RunFailed(f"upmi where did not find the two places: {places}")

        def loop(pids: list[int]) -> None:
            for pid in pids:
                if "MPI_" not in place.control("sh", "-c", f"eu-stack -i -s -p {pid}; true"):
                    raise RunFailed("eu-stack found no MPI call")

        ours = []
        for _ in range(runs):
            ours.append(seconds(ask))
            for pid in job.running(helper):
                os.kill(pid, signal.SIGKILL)
            eventually(lambda: not job.running(helper), "the helper to end")
        pids = job.running(program)
        return ours, seconds(lambda: loop(pids))
    finally:
        place.close()


def cpu_seconds(pid: int) -> float:
    user, system = proc(pid, "stat").rpartition(b") ")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def watch_once(upmi: str, folder: Path, program: str, options: list[str]) -> tuple[float, float]:
    """The collectives that two ranks finish in a second, and upmi's share of one CPU meanwhile."""
    length = 22  # The default watch looks every ten seconds.
    place = Place(folder, dict(os.environ))
    try:
        job = place.spawn(upmi, "start", "-n", 2, *options, program, "collectives", length)
        job.await_output("ready", 2)
        time.sleep(length - 1)
        used = sum(map(cpu_seconds, set(job.members()) - set(job.running(program))))
        outcome = job.finish(60)
        if outcome.status != 0:
            raise RunFailed(f"the watched job has failed: {outcome.stderr}")
        return int(outcome.stdout.split()[-1]) / length, used / length
    finally:
        place.close()


def time_watch(upmi: str, folder: Path, options: list[list[str]], runs: int) -> list[list[float]]:
    """The medians of watch_once(), for each set of options."""
    program = compile_mpi("mpicc.mpich", PROGRAMS / "mpi_hangs.c", folder)
    laps = [[watch_once(upmi, folder, program, words) for words in options] for _ in range(runs)]
    return [[statistics.median(each) for each in zip(*own)] for own in zip(*laps)]
