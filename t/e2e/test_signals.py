"""Signals sent to the launcher."""

import os
import signal
import socket

import pytest

from harness import eventually, poll, status_field
from messages import cause

ENDING = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
WARNINGS = [signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU, signal.SIGURG]
READY = "init", "barrier", "up", "hold"


@pytest.mark.parametrize("number", ENDING)
def test_an_ending_signal_is_forwarded_then_enforced(launcher, probe, number):
    job = launcher.spawn("--kill-after=2s", "-n", 4, probe, f"catch={number}", *READY)
    job.await_ranks(4)
    os.kill(job.pid, number)
    result = job.wait()
    assert result.status == 128 + number
    assert result.stdout.count(f"caught {number:02}") == 4


def test_ranks_get_time_to_clean_up_and_decide_the_status(launcher):
    # The child speaks. One that is forked after the signal never gets it, and is waited for.
    child = "sh -c 'echo ready; exec sleep 600' & wait"
    script = f"trap 'sleep 0.$((UPMI_RANK * 2)); echo saved; exit 3' TERM; {child}"
    job = launcher.spawn("--kill-after=60m", "-n", 4, "sh", "-c", script)
    job.await_output("ready", 4)
    os.kill(job.pid, signal.SIGTERM)
    result = job.wait()
    assert (result.status, result.stdout.count("saved")) == (3, 4)


def test_a_second_ctrl_c_kills_at_once(launcher, probe):
    job = launcher.spawn("--kill-after=60m", "-n", 4, probe, "catch=2", *READY)
    job.await_ranks(4)
    os.kill(job.pid, signal.SIGINT)
    job.await_output("caught 02", 4)
    job.await_output("for the ranks to exit; press Ctrl-C again")
    assert not poll(lambda: len(job.running(probe)) < 4, 1), "the first signal counted twice"
    os.kill(job.pid, signal.SIGINT)
    assert job.wait().status == 130


def test_a_signal_to_the_launchers_group_counts_once(start, probe):
    job = start.spawn("--kill-after=60m", "-n", 4, probe, "catch=15", *READY)
    job.await_ranks(4)
    os.killpg(job.pid, signal.SIGTERM)
    job.await_output("caught 15", 4)
    assert not poll(lambda: len(job.running(probe)) < 4, 1)
    assert job.stdout.count("caught 15") == 4


@pytest.mark.parametrize("number", WARNINGS)
def test_a_warning_reaches_each_rank_once(launcher, probe, tmp_path, number):
    steps = f"catch={number}", "init", "up", "await=go", "barrier", "finalize"
    job = launcher.spawn("-n", 4, probe, *steps)
    job.await_ranks(4)
    for sent in (1, 2):
        os.kill(job.pid, number)
        job.await_output(f"caught {number}", 4 * sent)
        assert not poll(lambda: job.stdout.count("caught") > 4 * sent, 0.6)
    (tmp_path / "go").touch()
    assert job.wait().status == 0


def test_a_signal_reaches_the_program_under_a_wrapper(launcher, probe):
    script = f"trap : TERM; {probe} catch=15 up hold; true"
    job = launcher.spawn("--kill-after=60m", "-n", 2, "sh", "-c", script)
    job.await_ranks(2)
    os.kill(job.pid, signal.SIGTERM)
    job.await_output("caught 15", 2)


def test_a_stopped_rank_is_ended_too(start, probe):
    job = start.spawn("--kill-after=1s", "-n", 2, probe, *READY)
    os.kill(job.await_ranks(2)[1].pid, signal.SIGSTOP)
    os.kill(job.pid, signal.SIGTERM)
    assert job.wait().status == 143


def test_under_nohup_a_hang_up_is_ignored(spawn, upmi, probe, tmp_path):
    job = spawn("nohup", upmi, "start", "-n", 2, probe, "up", "await=go")
    job.await_ranks(2)
    os.kill(job.pid, signal.SIGHUP)
    assert not poll(lambda: job.process.poll() is not None, 0.5)
    (tmp_path / "go").touch()
    assert job.wait().status == 0


def test_a_killed_launcher_leaves_nothing(launcher, probe):
    job = launcher.spawn("-n", 4, "sh", "-c", f"{probe} detach {' '.join(READY)}; sleep 600")
    job.await_ranks(4)
    os.killpg(job.process.pid, signal.SIGKILL)
    assert job.wait().status == -signal.SIGKILL


def test_a_killed_supervisor_leaves_nothing(start, probe):
    job = start.spawn("-n", 4, probe, "detach", *READY)
    os.kill(job.await_ranks(4)[0].supervisor, signal.SIGKILL)
    result = job.wait()
    assert result.status == 128 + signal.SIGKILL
    assert f"the supervisor on {socket.gethostname()} died of signal 9" in cause(result)


def test_a_signal_in_mid_launch_leaves_nothing(start, probe):
    job = start.spawn("-n", 1000, probe, "0:up", "hold")
    eventually(lambda: job.running(probe), "the first rank")
    os.kill(job.pid, signal.SIGINT)
    assert job.wait().status == 130


def test_a_stopped_rank_is_not_a_fault(launcher, probe):
    job = launcher.spawn("-n", 2, probe, "init", "up", "1:signal=19", "barrier", "finalize")
    rank = job.await_ranks(2)[1]
    eventually(
        lambda: any(status_field(pid, "State") == "T" for pid in job.running(probe)), "the stop"
    )
    launcher.place.control("kill", "-CONT", rank.pid)
    assert job.wait().status == 0
