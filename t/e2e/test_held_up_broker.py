"""A broker whose event loop has stopped, as on a hung file system, while its other threads run."""

import contextlib
import ctypes
import os
import platform
import signal

import pytest

from harness import alive, eventually, poll, proc
from messages import cause, said

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
ANY_THREAD = 0x40000000  # __WALL
EPOLL_WAITS = {"x86_64": {232, 281, 441}, "aarch64": {22, 441}}  # The system calls' numbers.

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() not in EPOLL_WAITS, reason="unknown system calls"),
    pytest.mark.skipif(not os.path.exists("/proc/self/syscall"), reason="no /proc/PID/syscall"),
]


def ptrace(request, thread):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.ptrace(request, thread, None, None) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def stop_if_asleep(thread):
    """Anywhere but in the loop's wait, the thread might hold a lock that the pacemaker needs."""
    ptrace(PTRACE_SEIZE, thread)
    ptrace(PTRACE_INTERRUPT, thread)
    os.waitpid(thread, ANY_THREAD)
    if int(proc(thread, "syscall").split()[0]) in EPOLL_WAITS[platform.machine()]:
        return True
    ptrace(PTRACE_DETACH, thread)
    return False


@contextlib.contextmanager
def held_up(supervisor):
    """Stop the main thread of that process, and no other."""
    try:
        eventually(lambda: stop_if_asleep(supervisor), "the broker's loop to wait")
    except PermissionError:
        pytest.skip("this system does not let a test trace its own descendants")
    try:
        yield
    finally:
        try:
            ptrace(PTRACE_DETACH, supervisor)
        except ProcessLookupError:
            os.waitpid(supervisor, ANY_THREAD)  # It was killed, and only its tracer can release it.


@pytest.fixture
def launch(start, script, probe):
    """One rank on each of the hosts a and b. As over ssh, the launcher cannot kill a broker."""
    login = script("login", 'exec 3<&0; setsid sh -c "$2" <&3 & wait')

    def spawn(*options, steps):
        job = start.spawn(f"--ssh={login}", "--hosts=a,b", "-n", 2, *options, probe, "up", *steps)
        return job, job.await_ranks(2)

    return spawn


@pytest.mark.parametrize("fanout", [1, 2], ids=["below-a-branch", "below-the-root"])
def test_it_does_not_withhold_a_verdict_and_cleans_up_when_it_wakes(launch, tmp_path, fanout):
    job, ranks = launch(f"--fanout={fanout}", steps=("0:await=go", "0:exit=3", "hold"))
    with held_up(ranks[1].supervisor):
        (tmp_path / "go").touch()
        assert job.process.wait(90) == 3
        assert alive(ranks[1].pid)
    eventually(lambda: not alive(ranks[1].supervisor), "the broker to exit", 60)
    assert not alive(ranks[1].pid)
    result = job.wait()
    assert "rank 0" in cause(result)
    assert any("broker 2 on b is held up" in line for line in said(result))


def test_sigterm_ends_the_launcher(launch):
    job, ranks = launch("--kill-after=1s", steps=["hold"])
    with held_up(ranks[1].supervisor):
        job.process.terminate()
        assert job.process.wait(90) == 128 + signal.SIGTERM
    assert "broker 2 on b is held up" in job.wait().stderr


def test_a_second_ctrl_c_ends_the_launcher_without_any_grace(launch):
    job, ranks = launch("--kill-after=60m", "--grace=60m", steps=["hold"])
    with held_up(ranks[1].supervisor):
        job.process.send_signal(signal.SIGINT)
        job.await_output("press Ctrl-C again")
        job.process.send_signal(signal.SIGINT)
        assert job.process.wait(90) == 128 + signal.SIGINT
    assert "broker 2 on b is held up" in job.wait().stderr


def test_sigterm_ends_the_wait_for_its_last_output_after_a_success(launch, script):
    """A background job on a keeps the job from finishing until b is held up."""
    wrapper = script(
        "wrapper",
        '[ "$UPMI_RANK" = 1 ] || until [ -e go ]; do sleep 0.02; done &\nexec "$@"',
    )
    job, ranks = launch("--kill-after=1s", wrapper, steps=[])
    job.await_output("waiting for process")
    with held_up(ranks[1].supervisor):
        (wrapper.parent / "go").touch()
        assert not poll(lambda: job.process.poll() is not None, 2)
        job.process.terminate()
        assert job.process.wait(90) != 0
    assert "broker 2 on b is held up" in job.wait().stderr


def test_a_running_job_waits_for_longer_than_a_verdict_would(launch, tmp_path):
    job, ranks = launch(steps=["await=go"])
    with held_up(ranks[1].supervisor):
        assert not poll(lambda: job.stderr, 13)
    (tmp_path / "go").touch()
    result = job.wait()
    assert (result.status, result.stderr) == (0, "")
