"""A file system that hangs holds up neither the other ranks, nor the verdict, nor a signal."""

import contextlib
import fcntl
import os
import select
import shutil
import signal
import tty

import pytest

from harness import eventually
from messages import cause

# The lease that stands in for such a file system ends by itself after 45 s.
BEFORE_THE_LEASE_ENDS = 40
FAIL_ON_GO = "sh", "-c", "echo up; until [ -e go ]; do sleep 0.02; done; exit 3"


class Lease:
    """Whoever opens or runs the file waits in the kernel."""

    def __init__(self, path):
        self.file = path.open()
        fcntl.fcntl(self.file, fcntl.F_SETSIG, signal.SIGWINCH)  # SIGIO would be fatal.
        fcntl.fcntl(self.file, fcntl.F_SETLEASE, fcntl.F_WRLCK)

    def await_victim(self):
        eventually(lambda: fcntl.fcntl(self.file, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the open")

    def end(self):
        self.file.close()


@pytest.fixture
def lease():
    with contextlib.ExitStack() as stack:

        def take(path):
            held = Lease(path)
            stack.callback(held.end)
            return held

        yield take


@pytest.fixture
def app(tmp_path):
    """A script with a shell of its own. A lease on `shell` stops it inside exec."""
    shutil.copy("/bin/sh", tmp_path / "shell")
    (tmp_path / "app").write_text(f"#!{tmp_path}/shell\necho late\n")
    (tmp_path / "app").chmod(0o755)
    return "./app"


@pytest.fixture(params=["one-host", "two-hosts"])
def where(request):
    return ("--launcher=local", "-H", "a,b") if request.param == "two-hosts" else ()


@pytest.mark.sanitized
@pytest.mark.parametrize("leased", ["app", "shell"])
class TestAStuckProgramFile:
    @pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
    def test_a_signal_is_obeyed(self, start, app, lease, tmp_path, leased, number):
        lease(tmp_path / leased)
        job = start.spawn("--notice-after=100ms", "-n", 2, app)
        job.await_output("still starting rank 0")
        os.kill(job.pid, number)
        result = job.wait(BEFORE_THE_LEASE_ENDS)
        assert (result.status, result.stdout) == (128 + number, "")

    def test_the_timeout_is_obeyed(self, launcher, app, lease, tmp_path, leased):
        lease(tmp_path / leased)
        result = launcher.run("--timeout=2s", "-n", 2, app, timeout=BEFORE_THE_LEASE_ENDS)
        assert (result.status, result.stdout) == (124, "")

    def test_the_job_goes_on_with_the_file_system(self, launcher, app, lease, tmp_path, leased):
        held = lease(tmp_path / leased)
        job = launcher.spawn("--notice-after=100ms", "-n", 2, app)
        job.await_output("still starting rank")
        held.end()
        result = job.wait()
        assert (result.status, result.stdout) == (0, "late\n" * 2)
        assert result.stderr.count("still starting rank") == 1

    def test_another_hosts_verdict_arrives(self, start, app, lease, tmp_path, leased):
        held = lease(tmp_path / leased)
        hosts = "--launcher=local", "-H", "a,b"
        job = start.spawn(*hosts, "-n", 1, *FAIL_ON_GO, ":", "-n", 1, app)
        job.await_output("up")
        held.await_victim()
        (tmp_path / "go").touch()
        assert job.wait(BEFORE_THE_LEASE_ENDS).status == 3


@pytest.mark.sanitized
def test_a_rank_is_served_while_the_next_one_is_stuck(start, where, app, lease, tmp_path):
    held = lease(tmp_path / "shell")
    job = start.spawn(*where, "-n", 1, *FAIL_ON_GO, ":", "-n", 1, app)
    job.await_output("up")
    held.await_victim()
    (tmp_path / "go").touch()
    result = job.wait(BEFORE_THE_LEASE_ENDS)
    assert (result.status, result.stdout) == (3, "up\n")
    assert "rank 0" in cause(result)


def test_a_leased_output_file_is_waited_for(start, lease, tmp_path):
    (tmp_path / "out.1").touch()
    held = lease(tmp_path / "out.1")
    job = start.spawn("-outfile-pattern", "out.%r", "-n", 2, "echo", "kept")
    job.await_output("out.1")
    held.end()
    assert job.wait().status == 0
    assert (tmp_path / "out.1").read_text() == "kept\n"


@pytest.mark.sanitized
class TestAnOutputFileThatTakesNoMore:
    """Rank 1's file is a terminal that nobody reads, where a write blocks."""

    SIZE = 300_000  # More than a terminal holds, and less than upmi does.
    FILES = "-outfile-pattern", "out.%r", "-n", 2

    @pytest.fixture
    def stuck(self, tmp_path):
        reader, writer = os.openpty()
        tty.setraw(writer)
        (tmp_path / "out.1").symlink_to(os.ttyname(writer))
        yield reader
        os.close(writer)
        os.close(reader)

    def rank(self, status):
        return "sh", "-c", f"[ $UPMI_RANK = 0 ] || {{ yes | head -c {self.SIZE}; exit {status}; }}"

    def test_the_verdict_comes_and_no_output_is_lost(self, start, stuck, where):
        job = start.spawn(*where, *self.FILES, *self.rank(3))
        job.await_output("exited with status 3")
        written = b""
        while len(written) < self.SIZE and select.select([stuck], [], [], 30)[0]:
            written += os.read(stuck, 1 << 16)
        assert written == b"y\n" * (self.SIZE // 2)
        assert job.wait().status == 3

    def test_after_a_signal_it_is_given_up_on(self, start, stuck, where):
        job = start.spawn(*where, "--kill-after=1s", *self.FILES, *self.rank(0))
        job.await_output('waiting to write the rest of the output to "out.1"')
        os.kill(job.pid, signal.SIGTERM)
        result = job.wait()
        assert result.status == 143
        assert 'gave up on writing "out.1"' in result.stderr

    def test_it_holds_its_rank_back_but_no_kill(self, start, stuck, where):
        job = start.spawn(*where, "--timeout=2s", *self.FILES, "sh", "-c", "yes | head -c 9999999")
        job.await_output("timed out")
        job.kill()
