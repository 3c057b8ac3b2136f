"""What the verdict adds about a rank that died of a signal."""

import json
import os
from pathlib import Path
import signal

import pytest

from harness import eventually, status_field
from messages import blamed, cause, said
import peers
from test_held_up_broker import ANY_THREAD, PTRACE_SEIZE, ptrace

CRASH = "echo pid $$; ((UPMI_RANK == 1)) && kill -SEGV $$; sleep 1000"
HOARD = "/usr/bin/python3", "-c", "hoard = [bytearray(b'x' * 2**20) for _ in range(2**10)]"


@pytest.fixture
def verdict(tmp_path):
    return lambda: json.loads((tmp_path / "report.json").read_text())["verdict"]


def test_a_crash_names_its_pid_and_its_core_file(launcher, script, tmp_path, verdict):
    peers.need_core_files()
    (tmp_path / "work").mkdir()
    argv = *launcher.words, "--report=report.json", "-n", 2, "-wdir", "work", script("crash", CRASH)
    result = launcher.place.run("prlimit", "--core=unlimited", *argv)
    (core,) = (tmp_path / "work").iterdir()
    assert result.status == 128 + signal.SIGSEGV and verdict()["core_file"] == str(core)
    assert f"pid {verdict()['pid']}\n" in result.stdout
    assert f"pid {verdict()['pid']}, " in said(result)[1] and str(core) in said(result)[1]


def test_or_says_how_to_get_one(launcher, script, tmp_path, verdict):
    peers.need_core_files()
    (tmp_path / "core").touch()
    argv = *launcher.words, "--report=report.json", "-n", 2, script("crash", CRASH)
    result = launcher.place.run("prlimit", "--core=0:unlimited", *argv)
    assert "ulimit -c" in said(result)[1] and verdict()["core_file"] is None


@pytest.fixture
def little_memory():
    """A prefix that runs a command in a cgroup of 64 MiB."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    if "memory" in groups:
        parent = Path("/sys/fs/cgroup/memory" + groups["memory"])
        parent = parent if parent.exists() else Path("/sys/fs/cgroup/memory")
        limits = {"memory.limit_in_bytes": "64M", "memory.swappiness": "0"}
    else:
        parent, limits = Path("/sys/fs/cgroup"), {"memory.max": "64M", "memory.swap.max": "0"}
    group = parent / f"upmi-test-{os.getpid()}"
    try:
        group.mkdir()
        for name, value in limits.items():
            (group / name).write_text(value)
    except OSError:
        if group.exists():
            group.rmdir()
        pytest.skip("needs a memory cgroup of its own")
    yield "sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "-"
    group.rmdir()


@pytest.mark.alone
def test_a_kill_for_memory_is_told_from_any_other(little_memory, run, upmi, verdict):
    peers.need("root")
    launch = *little_memory, upmi, "start", "--report=report.json", "/usr/bin/python3", "-c"
    result = run(*launch, HOARD[-1])
    assert result.status == 128 + signal.SIGKILL and "out of memory" in cause(result)
    assert verdict()["out_of_memory"] is True and verdict()["cause"] == "failure"

    result = run(*launch, "import os, time; time.sleep(0.1); os.kill(os.getpid(), 9)")
    assert result.status == 128 + signal.SIGKILL and "memory" not in result.stderr
    assert verdict()["out_of_memory"] is False


@pytest.mark.alone
def test_a_rank_that_is_slow_to_die_of_it_gets_the_blame(little_memory, spawn, upmi, tmp_path):
    """For as long as this test traces the victim, upmi cannot reap it."""
    peers.need("root")
    os.mkfifo(tmp_path / "go")
    victim = "sh", "-c", 'echo $$; read x <go; exec "$@"', "-", *HOARD
    peer = "sh", "-c", "until [ -e lost ]; do sleep 0.02; done; exit 3"
    job = spawn(*little_memory, upmi, "start", "-n", 1, *peer, ":", "-n", 1, *victim)
    job.await_output("\n")
    pid = int(job.stdout)
    ptrace(PTRACE_SEIZE, pid)
    (tmp_path / "go").write_text("\n")
    eventually(lambda: status_field(pid, "State") == "Z", "the kernel to kill the victim")
    (tmp_path / "lost").touch()
    job.process.wait(60)
    os.waitpid(pid, ANY_THREAD)
    result = job.wait()
    assert (result.status, blamed(result)) == (128 + signal.SIGKILL, 1)
    assert cause(result).endswith("it ran out of memory")


@pytest.mark.alone
def test_the_victim_may_be_a_worker(little_memory, run, upmi, verdict):
    peers.need("root")
    launch = *little_memory, upmi, "start", "--report=report.json"
    result = run(*launch, "sh", "-c", '"$@" || exit 3', "-", *HOARD)
    assert result.status == 3 and cause(result).endswith("just after a kill for memory")
    assert (verdict()["out_of_memory"], verdict()["pid"]) == (True, None)

    # Python's Pool waits for such a worker for good.
    hang = "sh", "-c", '"$@"; kill -TERM $PPID; sleep 600', "-", *HOARD
    assert "killed 1 process in the job's cgroup for memory" in run(*launch, *hang).stderr
