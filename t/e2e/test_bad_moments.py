"""Signals, slow readers and slow hosts at the moments when they do most harm."""

import fcntl
import json
import os
import signal

import pytest

from harness import eventually, poll, status_field
from messages import cause


@pytest.fixture
def unread():
    """The writing end of a pipe that nobody reads."""
    reader, writer = os.pipe()
    yield writer
    os.close(reader)
    os.close(writer)


@pytest.fixture
def login(tmp_path):
    """Options for a stand-in for ssh, which runs `before` and then the broker on this machine."""

    def options(before):
        path = tmp_path / "ssh"
        path.write_text(f'#!/bin/sh\n{before}\nexec sh -c "$2"\n')
        path.chmod(0o755)
        return f"--ssh={path}", "--hosts=a"

    return options


def test_output_that_a_signal_cuts_off_is_no_success(start, unread, tmp_path):
    job = start.spawn("sh", "-c", "seq 60000; touch done", stdout=unread)
    eventually(lambda: (tmp_path / "done").exists() and len(job.members()) == 2, "the rank's exit")
    os.kill(job.pid, signal.SIGTERM)
    assert job.wait().status == 143


def test_a_stalled_reader_holds_back_neither_verdict_nor_report(launcher, unread, tmp_path):
    job = launcher.spawn("--timeout=2s", "--report=r", "-n", 2, "yes", stdout=unread)
    eventually(lambda: "timed out" in job.stderr and (tmp_path / "r").read_text(), "the verdict")
    assert json.loads((tmp_path / "r").read_text())["verdict"]["status"] == 124
    job.kill()


def test_output_that_cannot_be_written_does_not_cut_a_clean_up_short(start, tmp_path):
    child = "sh -c ': >up; exec sleep 600' & wait"  # The signal must find it running.
    script = f"trap 'echo saving; sleep 0.3; touch saved; exit' HUP; {child}"
    with open("/dev/full", "wb") as full:
        job = start.spawn("--kill-after=60m", "sh", "-c", script, stdout=full.fileno())
    eventually((tmp_path / "up").exists, "the rank")
    os.kill(job.pid, signal.SIGHUP)
    assert job.wait().status == 129
    assert (tmp_path / "saved").exists()


def test_a_continue_right_after_a_stop_leaves_nothing_stopped(start, upmi, probe, tmp_path):
    job = start.spawn("-n", 3, upmi, "broker", "-n", 3, probe, "up", "await=go")
    job.await_ranks(3)
    for _ in range(200):
        os.kill(job.pid, signal.SIGTSTP)
        os.kill(job.pid, signal.SIGCONT)
    (tmp_path / "go").touch()
    assert job.wait().status == 0


def test_a_host_that_is_slow_to_open_the_program_is_not_lost(start, login, tmp_path):
    """A lease blocks every open of the file, as a slow file system would."""
    program = tmp_path / "program"
    program.write_text("#!/bin/sh\n")
    program.chmod(0o755)
    before = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with program.open() as held:
        fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        job = start.spawn(*login(""), "--pmi=none", "--host-timeout=2s", program)
        eventually(lambda: fcntl.fcntl(held, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the open")
        assert not poll(lambda: job.stderr, 4)
    signal.signal(signal.SIGIO, before)
    assert job.wait().status == 0


def test_a_banner_about_passwords_is_no_prompt(start, login):
    assert start.run(*login("printf 'Your password expires'; sleep 0.3"), "true").status == 0


def test_a_prompt_ends_the_launch(start, login):
    ssh = login("printf 'Password: ' >&2; sleep 600")
    result = start.run(*ssh, "--connect-timeout=60m", "true")
    assert result.status == 1
    assert "Password:" in result.stderr


def test_the_timeout_covers_the_logins(start, login):
    result = start.run(*login("sleep 600"), "--connect-timeout=60m", "--timeout=300ms", "true")
    assert result.status == 124
    assert "0 of 1 brokers" in cause(result)


def test_a_broker_that_crashes_gets_its_last_words_out(start, login, probe):
    job = start.spawn(*login(""), probe, "up", "hold")
    os.kill(job.await_ranks(1)[0].supervisor, signal.SIGKILL)
    result = job.wait()
    assert result.status == 1
    assert "SIGKILL" in result.stderr


def test_a_killed_supervisor_leaves_a_report_and_not_the_last_one(start, probe, tmp_path):
    assert start.run("--report=r", "true").status == 0
    job = start.spawn("--report=r", probe, "up", "hold")
    supervisor = job.await_ranks(1)[0].supervisor
    assert status_field(supervisor, "PPid") == str(job.pid)
    os.kill(supervisor, signal.SIGKILL)
    assert job.wait().status == 137
    assert json.loads((tmp_path / "r").read_text())["verdict"]["status"] == 137


def test_brokers_that_cannot_come_up_leave_a_report(run, upmi, tmp_path):
    assert run(upmi, "broker", "--interface=nope0", "--report=r", "true").status == 1
    assert "nope0" in json.loads((tmp_path / "r").read_text())["verdict"]["message"]


@pytest.mark.parametrize("path", ["/dev/stdout", "/dev/fd/1"])
def test_a_report_on_standard_output_follows_the_ranks_output(start, path):
    first, rest = start.run(f"--report={path}", "echo", "mine").stdout.split("\n", 1)
    assert (first, json.loads(rest)["verdict"]["status"]) == ("mine", 0)
