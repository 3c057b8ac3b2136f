"""Jobs that meet a limit of the machine: the cause is named, and nothing survives."""

import json
import os
from pathlib import Path
import re
import signal
import socket

import pytest

import harness
import peers
from harness import eventually
from messages import cause

PRIVATE = "unshare", "--mount", "sh", "-c"


@pytest.mark.parametrize("way", ["", "--launcher=local -H a,b", "-n 2 {upmi} broker"])
def test_a_hopeless_size_is_refused_under_a_memory_cap(run, upmi, tmp_path, way):
    argv = upmi, "start", *way.format(upmi=upmi).split(), "--report=report", "-n", 16_000_000
    result = run("prlimit", f"--data={128 << 20}", *argv, "true")
    assert result.status == 1
    assert re.search(r"000 ranks on \S+ which allows at most \d+ processes", cause(result))
    assert json.loads((tmp_path / "report").read_text())["verdict"]["cause"] == "not_started"


@pytest.mark.parametrize("limit", range(2, 14))
def test_a_broker_that_cannot_start_a_thread_says_so(run, unprivileged, limit):
    argv = unprivileged.upmi, "start", "--launcher=local", "-H", "a,b", unprivileged.probe
    result = run(*unprivileged.prefix, "prlimit", f"--nproc={limit}", *argv)
    assert result.status == 1 and "ulimit -u" in result.stderr


@pytest.mark.parametrize("limit", [3, 4])
def test_and_shows_no_line_of_zeromqs_source(run, unprivileged, limit):
    """With only one broker, no other can take the last threads just before ZeroMQ wants them."""
    argv = unprivileged.upmi, "broker", "-n", 1, unprivileged.probe
    result = run(*unprivileged.prefix, "prlimit", f"--nproc={limit}", *argv)
    assert result.status == 1
    assert "ulimit -u" in result.stderr and ".cpp" not in result.stderr


def test_idle_connections_to_a_broker_do_no_harm(spawn, upmi, probe, tmp_path):
    steps = "init", "up", "await=go", "exchange", "finalize"
    argv = upmi, "start", "-n", 2, upmi, "broker", "-n", 2, probe, *steps
    job = spawn("prlimit", "--nofile=200", *argv)
    files = Path(f"/proc/{job.await_ranks(2)[0].supervisor}/fd")
    inodes = {re.sub(r"\D", "", os.readlink(each)) for each in files.iterdir()}
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    (name,) = {row[7] for row in rows if row[6] in inodes and row[-1].startswith("@upmi-")}
    idle = [socket.socket(socket.AF_UNIX) for _ in range(400)]
    for each in idle:
        each.connect("\0" + name[1:])
    assert idle[-1].recv(1) == b""
    (tmp_path / "go").touch()
    result = job.wait()
    assert (result.status, result.stderr) == (0, "")


@pytest.mark.parametrize("option, fifo", [("--report=out", "out"), ("--output-dir=.", "1.err")])
class TestAFifoForOutput:
    def test_without_a_reader_it_does_not_defeat_the_timeout(self, start, tmp_path, option, fifo):
        os.mkfifo(tmp_path / fifo)
        result = start.run("--timeout=1s", option, "-n", 2, "true")
        assert result.status == 124
        assert fifo in result.stderr

    def test_its_reader_may_come_late(self, start, tmp_path, option, fifo):
        os.mkfifo(tmp_path / fifo)
        job = start.spawn(option, "-n", 2, "sh", "-c", "echo size >&2")
        assert not harness.poll(lambda: job.process.poll() is not None, 0.3)
        assert "size" in (tmp_path / fifo).read_text()
        assert job.wait().status == 0


def test_without_proc_daemons_are_killed_all_the_same(run, need, upmi, probe):
    need("root", "namespaces")
    argv = upmi, "start", "-n", 2, probe, "detach", "init", "barrier", "1:abort=7", "hold"
    assert run(*PRIVATE, 'mount -t tmpfs none /proc && exec "$@"', "sh", *argv).status == 7


@pytest.mark.slow
@pytest.mark.parametrize("package", ["mpich", "impi_rt"])
def test_mpi_leaves_no_segment_when_killed_in_its_init(spawn, need, upmi, compile_c, package):
    """The kill comes as soon as a file shows, which is before the library has unlinked it."""
    need("root", "namespaces", "mpich")
    prefix = peers.conda_peer(package)
    headers = [flag for flag in harness.pkg_config("mpich") if flag.startswith("-I")]
    libraries = f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"
    program = compile_c("mpi_across_hosts.c", *headers, *libraries)
    script = 'mount -t tmpfs none /dev/shm; "$@" >&2; ls /dev/shm'
    argv = upmi, "start", "--kill-after=0", "-n", 4, program, "hold"
    job = spawn(*PRIVATE, script, "sh", *argv, env={"I_MPI_ROOT": prefix})
    shared = Path(f"/proc/{job.pid}/root/dev/shm")
    rank = eventually(lambda: job.running(program), "a rank")[0]
    eventually(lambda: os.listdir(shared) or "holding" in job.stderr, "the library's files")
    for each in job.running(program):
        os.kill(each, signal.SIGSTOP)
    os.kill(harness.parent(harness.parent(rank)), signal.SIGTERM)
    assert job.wait().stdout == ""


@pytest.mark.parametrize("way", [(), ("--launcher=local", "-H", "a")], ids=["one-host", "remote"])
def test_a_huge_environment_arrives_whole(run, upmi, way):
    many = {f"V{number}": "x" for number in range(50_000)}
    result = run(upmi, "start", *way, "env", env=many)
    assert sum(line.startswith("V") for line in result.stdout.splitlines()) >= len(many)
