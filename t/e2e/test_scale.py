"""Thousands of ranks, and what the launcher itself costs."""

import os
import resource

import pytest

from harness import eventually, peak_memory, poll, proc, status_field, wakeups
from messages import blamed

KIB, MIB = 1 << 10, 1 << 20
pytestmark = pytest.mark.alone


@pytest.fixture
def descriptors():
    """Skips where the hard limit leaves no room for 4,096 ranks, which upmi rightly refuses."""
    if 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 4 * 4096 + 100:
        pytest.skip("needs a higher hard limit on open files")


def stays_still(measure, seconds):
    before = measure()
    return not poll(lambda: measure() != before, seconds)


def test_4096_ranks_start_from_the_usual_soft_limit(run, upmi, probe, descriptors):
    argv = upmi, "start", "-n", 4096, probe, "init", "exchange=2", "finalize"
    assert run("prlimit", "--nofile=1024:", *argv, timeout=200).status == 0


def test_one_of_4096_ranks_can_end_them_all(start, probe, descriptors):
    result = start.run("-n", 4096, probe, "init", "barrier", "4000:exit=5", "barrier", timeout=200)
    assert (result.status, blamed(result)) == (5, 4000)
    assert len(result.stderr) < 2000


def test_256_brokers_with_4096_ranks_exchange(start, upmi):
    brokers = "-n", 256, upmi, "broker"
    result = start.run(*brokers, "-n", 4096, upmi, "pmi", "exchange", timeout=280)
    assert result.status == 0
    assert "4096" in result.stdout.replace(",", "")


@pytest.mark.parametrize("ranks", [4, 4096])
def test_memory_is_8_mib_and_8_kib_a_rank(start, probe, descriptors, ranks):
    job = start.spawn("-n", ranks, probe, "init", "lines=3", "barrier", "0:up", "hold")
    supervisor = job.await_ranks(1)[0].supervisor
    assert peak_memory(job.pid) + peak_memory(supervisor) < 8 * MIB + ranks * 8 * KIB


def test_a_quiet_job_never_wakes_the_launcher(start, probe):
    job = start.spawn("-n", 16, probe, "init", "barrier", "up", "hold")
    pair = job.pid, job.await_ranks(16)[0].supervisor
    eventually(lambda: stays_still(lambda: sum(map(wakeups, pair)), 2), "two still seconds", 15)


@pytest.mark.parametrize("stream", ["yes", "cat /dev/zero"])
def test_a_stalled_reader_blocks_the_ranks_and_fills_no_memory(launcher, stream):
    unread, stdout = os.pipe()
    job = launcher.spawn("-n", 4, *stream.split(), stdout=stdout)

    def bytes_written():
        ranks = [pid for pid in job.members() if status_field(pid, "Name") == stream.split()[0]]
        assert max(map(peak_memory, job.members()), default=0) < 64 * MIB
        return [proc(pid, "io").split()[3:4] for pid in ranks]

    eventually(lambda: len(bytes_written()) == 4 and stays_still(bytes_written, 1), "a standstill")
    job.kill()
    os.close(unread)
    os.close(stdout)


def test_unread_input_fills_no_memory(launcher, probe):
    with open("/dev/zero", "rb") as endless:
        job = launcher.spawn("-n", 2, probe, "up", "hold", stdin=endless)
    job.await_ranks(2)
    assert not poll(lambda: max(map(peak_memory, job.members())) > 64 * MIB, 1.5)
