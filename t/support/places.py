"""Where a test runs its jobs: on this machine, or in a private cluster."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

from harness import Job, Outcome, alive, all_pids, arguments, environment, eventually, parent

LIMIT = 60  # seconds after which a job is a hang
GRACE = 10  # seconds for a job's last processes to go


@dataclass
class Rank:
    """What a probe says in its `up` step. In a cluster, the ids are those seen inside it."""

    pid: int
    supervisor: int
    host: str


def ranks_up(text: str) -> dict[int, Rank]:
    found = re.findall(r"up rank=(\d+) pid=(\d+) parent=(\d+) host=(\S+)", text)
    return {int(rank): Rank(int(pid), int(above), host) for rank, pid, above, host in found}


class CheckedJob(Job):
    """A job whose end is checked."""

    def wait(self, timeout: float = LIMIT, may_leave: bool = False) -> Outcome:
        """Wait for the end. Fails the test on a hang or, unless `may_leave`, on a survivor."""
        outcome = self.finish(timeout, 0 if may_leave else GRACE)
        report = f"{shlex.join(self.argv)[-500:]}\n{outcome.stderr[-4000:]}"
        print(f"status {outcome.status}: {report}")  # pytest shows this if the test fails
        assert outcome.status is not None, f"still running after {timeout} s: {report}"
        assert may_leave or not outcome.survivors, f"{outcome.survivors} left running: {report}"
        return outcome

    def await_output(self, text: str, count: int = 1) -> None:
        """Wait until `text` has appeared `count` times on standard output and error together."""

        def seen() -> bool:
            ended = self.process.poll() is not None
            found = (self.stdout + self.stderr).count(text) >= count
            assert found or not ended, f"ended without printing {text!r}:\n{self.stderr[-4000:]}"
            return found

        eventually(seen, f"{text!r} {count} times", LIMIT)

    def await_ranks(self, count: int) -> dict[int, Rank]:
        """Wait until `count` probes have passed their `up` step."""
        self.await_output("up rank=", count)
        return ranks_up(self.stdout)


class Place:
    """This machine. Commands run in `folder`; close() kills whatever they left."""

    def __init__(self, folder: Path, env: dict[str, str]):
        self.folder = folder
        self.env = env
        self._jobs: list[CheckedJob] = []

    def spawn(
        self,
        *argv: object,
        env: dict[str, str | None] | None = None,
        input: bytes | str | None = None,
        **popen: Any,
    ) -> CheckedJob:
        """Start a command. `env` adds variables, or removes those set to None."""
        merged = {k: str(v) for k, v in (self.env | (env or {})).items() if v is not None}
        popen.setdefault("cwd", self.folder)
        words = [str(word) for word in argv]
        if input is None:
            # Hydra may fail a job whose ranks exit before it has sent them the end of their input.
            if Path(words[0]).name == "mpiexec.hydra":
                popen.setdefault("stdin", subprocess.PIPE)
            job = self._launch(words, env=merged, **popen)
        else:
            source = self.folder / f"input.{len(self._jobs)}"
            source.write_bytes(input.encode() if isinstance(input, str) else input)
            with source.open("rb") as stdin:
                job = self._launch(words, env=merged, stdin=stdin, **popen)
        self._jobs.append(job)
        return job

    def run(
        self, *argv: object, timeout: float = LIMIT, may_leave: bool = False, **options: Any
    ) -> Outcome:
        """spawn(), then wait()."""
        return self.spawn(*argv, **options).wait(timeout, may_leave)

    def control(self, *argv: object) -> str:
        """Run a short command, such as kill or hostctl, beside a running job; return its output."""
        entered = self._enter([str(word) for word in argv], self.folder)
        return subprocess.check_output(entered, env=self.env, text=True, timeout=LIMIT)

    def close(self) -> None:
        while self._jobs:
            self._jobs.pop().kill()

    def _enter(self, argv: Sequence[str], cwd: Path) -> list[str]:
        return list(argv)

    def _launch(self, argv: list[str], **popen: Any) -> CheckedJob:
        return CheckedJob(argv, self.folder, **popen)


class Launcher:
    """The first words of a command, and the place to run it."""

    def __init__(self, place: Place, *words: object):
        self.place = place
        self.words = words

    def spawn(self, *argv: object, **options: Any) -> CheckedJob:
        return self.place.spawn(*self.words, *argv, **options)

    def run(self, *argv: object, **options: Any) -> Outcome:
        return self.place.run(*self.words, *argv, **options)


def pid_namespace(pid: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/ns/pid")
    except OSError:
        return ""


class Cluster(Place):
    """The namespaces of with-slurm or with-hosts, kept up until shut_down().

    Commands run where the script would have run them. Every process that was not there at the
    start counts as a member of the running job, since ssh passes on no variable to mark it with.
    """

    def __init__(self, script: Sequence[str], folder: Path, env: dict[str, str]):
        pipe = subprocess.PIPE
        self._keeper = subprocess.Popen(
            [*script, "cat"], stdin=pipe, stdout=pipe, env=env, bufsize=0
        )
        assert self._keeper.stdin and self._keeper.stdout
        self._keeper.stdin.write(b"ready\n")
        if self._keeper.stdout.readline() != b"ready\n":
            raise subprocess.CalledProcessError(self._keeper.wait(), script)
        self._entry = next(p for p in descendants(self._keeper.pid) if arguments(p) == ["cat"])
        self._namespace = pid_namespace(self._entry)
        self._daemons: set[int] = set()
        self._daemons = set(self.processes())
        self._altered = False
        super().__init__(folder, environment(self._entry))

    def hand_over(self, folder: Path) -> None:
        """For the next test, which has a folder of its own."""
        self.folder, self.env = folder, environment(self._entry)

    def control(self, *argv: object) -> str:
        self._altered = True
        return super().control(*argv)

    def is_as_new(self) -> bool:
        """Whether another test may have it: nothing was changed, and nothing is still running."""
        if self._altered or self.processes():
            return False
        return "SLURM_CONF" not in self.env or super().control("sinfo", "-ho%t") == "idle\n"

    def processes(self) -> list[int]:
        """Every process but the cluster's own daemons, by its id outside the cluster."""
        inside = (pid for pid in all_pids() if pid_namespace(pid) == self._namespace)
        return [pid for pid in inside if pid not in self._daemons and alive(pid)]

    def shut_down(self) -> None:
        self.close()
        self._keeper.communicate(timeout=LIMIT)

    def _enter(self, argv: Sequence[str], cwd: Path) -> list[str]:
        spaces = ["--net", "--mount", "--ipc", "--uts", "--pid"]
        return ["nsenter", f"--target={self._entry}", *spaces, f"--wdns={cwd}", "--", *argv]

    def _launch(self, argv: list[str], **popen: Any) -> CheckedJob:
        return ClusterJob(self, self._enter(argv, popen["cwd"]), **popen)


class ClusterJob(CheckedJob):
    def __init__(self, cluster: Cluster, argv: list[str], **popen: Any):
        self._cluster = cluster
        super().__init__(argv, cluster.folder, **popen)

    @property
    def pid(self) -> int:
        """The command itself, a child of nsenter."""
        return eventually(lambda: children(self.process.pid), "nsenter to fork")[0]

    def members(self) -> list[int]:
        return self._cluster.processes()


def children(pid: int) -> list[int]:
    return [each for each in all_pids() if parent(each) == pid]


def descendants(pid: int) -> list[int]:
    return [each for child in children(pid) for each in (child, *descendants(child))]
