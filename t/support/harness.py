"""Builds the probe and runs one job under any launcher, cleaning up after it."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Sequence, TypeVar

HERE = Path(__file__).resolve().parent
T = TypeVar("T")
REPEATED_LINE = re.compile(r"^upmi:   \| (.*)\n", re.M)
REPETITION = re.compile(rf"^upmi: its standard error ended with:\n({REPEATED_LINE.pattern})+", re.M)

# Under nohup or `&` these are ignored, and jobs would inherit that. A handler is not inherited.
for _number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)


def build(name: str, folder: Path, pmix: bool = False) -> str:
    """Compile NAME.c into `folder`; the plain build is static so that exec stays cheap."""
    flags = ["-static"]
    if pmix:
        flags = ["-DPROBE_PMIX", *pkg_config("pmix")]
    program = str(folder / (name + ("-pmix" if pmix else "")))
    subprocess.run(["cc", "-O2", "-o", program, str(HERE / f"{name}.c"), *flags], check=True)
    return program


def pkg_config(package: str) -> list[str]:
    return subprocess.check_output(["pkg-config", "--cflags", "--libs", package], text=True).split()


def built_upmi() -> Path:
    """The command under test: in UPMI_BUILD_DIR, or in build/."""
    return Path(os.environ.get("UPMI_BUILD_DIR", HERE.parents[1] / "build")).resolve() / "cli/upmi"


def copy_product(folder: Path) -> None:
    """Copy the built upmi there, with the probe beside it, for another user to run."""
    skip = shutil.ignore_patterns("*.p", "*.a")
    for part in "cli", "libupmi", "plugins", "server":
        shutil.copytree(built_upmi().parents[1] / part, folder / part, symlinks=True, ignore=skip)
    build("probe", folder / "cli")


def command(launcher: str, ranks: int, program: list[str]) -> list[str]:
    return shlex.split(launcher.replace("{n}", str(ranks))) + program


def poll(condition: Callable[[], T], seconds: float) -> T:
    """The first true value of `condition`, or its last one after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return value


def eventually(condition: Callable[[], T], what: str, seconds: float = 30) -> T:
    """The first true value of `condition`; an AssertionError naming `what` if none comes."""
    value = poll(condition, seconds)
    if not value:
        raise AssertionError(f"still waiting after {seconds} s for: {what}")
    return value


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def proc(pid: int, name: str) -> bytes:
    """/proc/PID/NAME, or nothing if the process is gone."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def status_field(pid: int, name: str) -> str:
    """The first word of a line of /proc/PID/status, such as State, PPid or VmHWM."""
    for line in proc(pid, "status").decode(errors="replace").splitlines():
        if line.startswith(name + ":"):
            return line.split()[1]
    return ""


def parent(pid: int) -> int:
    return int(status_field(pid, "PPid") or 0)


def peak_memory(pid: int) -> int:
    """In bytes."""
    return int(status_field(pid, "VmHWM") or 0) * 1024


def threads(pid: int) -> list[int]:
    """Without the kernel's workers for io_uring, which libuv uses from version 1.45 on."""
    tasks = [int(task) for task in os.listdir(f"/proc/{pid}/task")]
    return [task for task in tasks if not proc(task, "comm").startswith(b"iou-")]


def wakeups(pid: int) -> int:
    """How often any thread of a process has been given a processor."""
    kinds = "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"
    return sum(int(status_field(thread, kind) or 0) for thread in threads(pid) for kind in kinds)


def is_idle(pid: int) -> bool:
    """Whether all threads of a process are asleep at once, and so have no work left."""
    before = wakeups(pid)
    asleep = all(status_field(thread, "State") == "S" for thread in threads(pid))
    return asleep and wakeups(pid) == before


def alive(pid: int) -> bool:
    return status_field(pid, "State") not in ("", "Z", "X")


def arguments(pid: int) -> list[str]:
    return [os.fsdecode(word) for word in proc(pid, "cmdline").split(b"\0")[:-1]]


def environment(pid: int) -> dict[str, str]:
    entries = os.fsdecode(proc(pid, "environ")).split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


@dataclass
class Outcome:
    status: int | None  # None: still running at the limit
    stdout: str
    stderr: str
    survivors: int
    raw_stdout: bytes = b""
    # The lines of a failed rank that verdicts have repeated. They are left out of `stderr`, so that
    # a test can count what the ranks have printed.
    repeated: Sequence[str] = ()


class Job:
    """One launch. Its processes carry a unique variable, which is how survivors are found.

    Keywords go to subprocess.Popen. Output that is not sent elsewhere is kept in `folder`.
    """

    def __init__(self, argv: Sequence[str], folder: Path, stdout: int | None = None, **popen: Any):
        self.argv = argv
        token = uuid.uuid4().hex
        self._mark = f"PROBE_JOB={token}".encode()
        self._out, self._err = folder / f"{token}.out", folder / f"{token}.err"
        popen.setdefault("stdin", subprocess.DEVNULL)
        popen["env"] = {**popen.get("env", os.environ), "PROBE_JOB": token}
        with self._out.open("wb") as out, self._err.open("wb") as err:
            popen.setdefault("stderr", err)
            self.process = subprocess.Popen(
                argv, stdout=out if stdout is None else stdout, start_new_session=True, **popen
            )

    @property
    def pid(self) -> int:
        """The process that runs the command."""
        return self.process.pid

    @property
    def stdout(self) -> str:
        """What the job has printed so far."""
        return self._out.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._err.read_text(errors="replace")

    def members(self) -> list[int]:
        return [pid for pid in all_pids() if self._mark in proc(pid, "environ").split(b"\0")]

    def running(self, program: str) -> list[int]:
        """The members that run the executable `program`."""
        wanted = os.path.realpath(program)
        found = []
        for pid in self.members():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/exe") == wanted:
                    found.append(pid)
        return found

    def settles(self, seconds: float) -> bool:
        """Whether every process of the job is gone within `seconds`."""
        return poll(lambda: not self.members(), seconds)

    def kill(self) -> None:
        while left := self.members():
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def finish(self, limit: float, grace: float = 1.0) -> Outcome:
        """Wait `limit` seconds for the command and `grace` for the rest, then kill what is left."""
        try:
            status: int | None = self.process.wait(limit)
            self.settles(grace)
        except subprocess.TimeoutExpired:
            status = None
        survivors = len(self.members())
        self.kill()
        stderr, repeated = REPETITION.sub("", self.stderr), REPEATED_LINE.findall(self.stderr)
        outcome = Outcome(status, self.stdout, stderr, survivors, self._out.read_bytes(), repeated)
        self._out.unlink()
        self._err.unlink()
        return outcome
