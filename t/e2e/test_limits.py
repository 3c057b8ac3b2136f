"""Ranks that ask too much, and machines that have too little."""

import re

import pytest

from harness import peak_memory, poll
from messages import blamed, cause, said

# A rank's shell writes straight to its socket.
TO_SOCKET = ">&$PMI_FD"
INIT = "cmd=init pmi_version=1 pmi_subversion=1"


def test_an_endless_line_is_refused_under_a_memory_cap(run, upmi):
    script = f'[ $PMI_RANK = 1 ] && tr "\\0" x </dev/zero 2>&- {TO_SOCKET}; sleep 600'
    result = run("prlimit", f"--data={128 << 20}", upmi, "start", "-n", 2, "bash", "-c", script)
    assert (result.status, blamed(result)) == (1, 1)
    assert len(result.stderr) < 1000


def test_an_endless_spawn_request_is_refused(start):
    script = f"{{ echo mcmd=spawn; yes arg1=x; }} 2>&- {TO_SOCKET}; sleep 600"
    result = start.run("-n", 1, "bash", "-c", script)
    assert (result.status, blamed(result)) == (1, 0)


@pytest.mark.parametrize("key, value, limit", [(1025, 1, "1024"), (1, 4097, "4096")])
def test_an_oversized_put_is_refused_with_the_limit(start, probe, key, value, limit):
    put = f"1:send=cmd=put kvsname=x key={'k' * key} value={'v' * value}\n"
    result = start.run("-n", 2, probe, "init", put, "hold")
    assert (result.status, blamed(result)) == (1, 1)
    assert limit in cause(result) and len(result.stderr) < 1000


def test_the_store_has_a_limit(start):
    puts = f"seq -f 'cmd=put kvsname=x key=%.0f value={'v' * 4000}' 400000"
    script = f"cat <&$PMI_FD >/dev/null & {{ echo {INIT}; {puts}; }} {TO_SOCKET}; sleep 600"
    result = start.run("-n", 1, "bash", "-c", script, timeout=200)
    assert result.status == 1
    assert "1024 MiB" in cause(result)


def test_a_rank_that_floods_and_never_reads_starves_nobody(start, probe, tmp_path):
    flood = f"{probe} up; {{ echo {INIT}; yes cmd=get_maxes; }} {TO_SOCKET}"
    work = f"{probe} init await=go {'ask=cmd=get_appnum ' * 200} say=served hold"
    job = start.spawn("-n", 2, "bash", "-c", f"if [ $PMI_RANK = 0 ]; then {flood}; else {work}; fi")
    job.await_ranks(1)

    def has_grown():
        return max(map(peak_memory, job.members())) > 16 << 20

    assert not poll(has_grown, 1)
    (tmp_path / "go").touch()
    job.await_output("served")
    assert not has_grown()


def test_too_many_ranks_for_the_descriptor_limit_start_nothing(run, upmi, tmp_path):
    argv = upmi, "start", "-n", 500, "touch", "started"
    result = run("prlimit", "--nofile=256:256", *argv)
    assert result.status != 0
    assert not (tmp_path / "started").exists()
    needed = max(map(int, re.findall(r"\d+", cause(result))))
    assert run("prlimit", f"--nofile={needed}:{needed}", *argv).status == 0


def test_an_absurd_number_of_ranks_is_refused_under_a_memory_cap(run, upmi):
    result = run("prlimit", f"--data={128 << 20}", upmi, "start", "-n", 2_000_000_000, "true")
    assert result.status == 2
    assert "16777216" in result.stderr


def test_running_out_of_processes_in_mid_launch(run, unprivileged):
    argv = unprivileged.upmi, "start", "-n", 100, unprivileged.probe, "init", "barrier"
    result = run(*unprivileged.prefix, "prlimit", "--nproc=40", *argv)
    assert result.status == 1
    assert "process" in cause(result)
    assert len(said(result)) <= 2


@pytest.mark.parametrize("allowed", range(1, 6))
def test_running_out_of_processes_at_the_very_start(run, unprivileged, allowed):
    argv = unprivileged.upmi, "start", "-n", 8, unprivileged.probe, "init", "barrier"
    result = run(*unprivileged.prefix, "prlimit", f"--nproc={allowed}", *argv)
    assert result.status == 1
    assert said(result)


def test_running_out_of_descriptors_in_mid_launch(start, probe):
    """Rank 0 lowers its supervisor's limit while the others are still being started."""
    script = f"[ $PMI_RANK != 0 ] || prlimit --pid $PPID --nofile=64:64; exec {probe} init barrier"
    result = start.run("-n", 2000, "sh", "-c", script)
    assert result.status == 1
    assert re.search("open files|descriptor", cause(result))
