"""Brokers that die, links that go silent, and hosts that are only busy."""

import json

import pytest

from harness import eventually
from messages import cause, said

WAITING = "detach", "init", "barrier", "up", "0:hold", "barrier"
ALL_HOSTS = "--hosts=node0,node1,node2,node3"


def broker_process(place, rank, part):
    """A broker is the ranks' supervisor and, above it, the front that was started."""
    if part == "supervisor":
        return rank.supervisor
    return int(place.control("ps", "-o", "ppid=", "-p", rank.supervisor))


@pytest.mark.parametrize("part", ["front", "supervisor"])
@pytest.mark.parametrize("victim", [0, 1, 3], ids=["first", "inner", "leaf"])
def test_a_killed_broker_ends_the_job_at_once(hosts, upmi, probe, victim, part):
    options = "--host-timeout=60m", "--fanout=1", "--report=report", ALL_HOSTS
    job = hosts.spawn(upmi, "start", *options, "-n", 4, probe, *WAITING)
    rank = job.await_ranks(4)[victim]
    hosts.control("kill", "-KILL", broker_process(hosts, rank, part))
    result = job.wait()
    assert result.status == 1
    assert f"node{victim}" in cause(result)
    ranks = json.loads((hosts.folder / "report").read_text())["ranks"]
    assert [each["host"] for each in ranks] == [f"node{number}" for number in range(4)]


@pytest.mark.parametrize("victim", [0, 1, 3], ids=["root", "inner", "leaf"])
def test_a_killed_broker_ends_a_job_under_srun(slurm, upmi, probe, victim):
    brokers = "srun", "--mpi=pmi2", "-N4", upmi, "broker", "--host-timeout=60m", "--fanout=1"
    job = slurm.spawn(*brokers, "-n", 4, probe, *WAITING)
    slurm.control("kill", "-KILL", job.await_ranks(4)[victim].supervisor)
    result = job.wait()
    assert result.status != 0
    assert f"node{victim}" in cause(result)


@pytest.mark.parametrize("victim", [0, 2, 6], ids=["root", "inner", "leaf"])
def test_a_killed_broker_ends_a_job_on_one_host(start, upmi, probe, victim):
    brokers = "-n", 7, upmi, "broker", "--host-timeout=60m", "--fanout=2"
    job = start.spawn(*brokers, "-n", 7, probe, *WAITING)
    start.place.control("kill", "-KILL", job.await_ranks(7)[victim].supervisor)
    result = job.wait()
    # The outer launcher returns the root's status, which is its verdict if it lived to give one.
    assert result.status == (137 if victim == 0 else 1)
    wanted = f"upmi: lost broker {victim} on " if victim else "upmi: the supervisor on "
    assert any(line.startswith(wanted) for line in said(result))


def test_a_frozen_broker_is_lost(hosts, upmi, probe):
    job = hosts.spawn(upmi, "start", "--host-timeout=5s", ALL_HOSTS, "-n", 4, probe, *WAITING)
    frozen = job.await_ranks(4)[2].supervisor
    hosts.control("kill", "-STOP", frozen)
    job.process.wait(60)
    hosts.control("sh", "-c", f"kill -CONT {frozen} || true")
    result = job.wait()
    assert result.status == 1
    assert "node2" in cause(result)


@pytest.mark.parametrize("fanout", [1, 4])
def test_a_cut_link_ends_the_job_on_both_sides(hosts, upmi, probe, fanout):
    options = "--host-timeout=5s", f"--fanout={fanout}", ALL_HOSTS
    job = hosts.spawn(upmi, "start", *options, "-n", 8, probe, *WAITING)
    job.await_ranks(8)
    hosts.control("hostctl", "cut", "node2")
    assert job.process.wait(60) == 1
    eventually(lambda: not job.running(probe), "the far side to kill its ranks")
    assert "node2" in job.stderr.splitlines()[0]


@pytest.mark.parametrize("victim", ["node0", "node2"], ids=["launcher", "host"])
def test_a_pause_of_the_network_is_announced_and_survived(hosts, upmi, probe, tmp_path, victim):
    steps = "init", "up", "await=go", "exchange", "finalize"
    job = hosts.spawn(upmi, "start", ALL_HOSTS, "-n", 4, probe, *steps)
    job.await_ranks(4)
    hosts.control("hostctl", "cut", victim)
    (tmp_path / "go").touch()
    job.await_output("the job goes on unless that lasts 5 min")
    hosts.control("hostctl", "restore", victim)
    result = job.wait()
    assert result.status == 0 and "node2" in said(result)[0]


@pytest.mark.parametrize("others, blamed", [("node0,node1,node2", "node0"), ("node1", None)])
def test_a_launcher_that_is_cut_off_blames_no_other_host(hosts, upmi, probe, others, blamed):
    options = "--host-timeout=5s", "--report=report", f"--hosts={others}"
    job = hosts.spawn(upmi, "start", *options, "-n", 3, probe, "up", "hold")
    job.await_ranks(3)
    hosts.control("hostctl", "cut", "node0")
    assert job.process.wait(60) == 1
    assert "the launcher on node0" in job.stderr and "lost broker" not in job.stderr
    assert json.loads((hosts.folder / "report").read_text())["verdict"]["host"] == blamed


def test_a_silent_host_does_not_hold_up_a_verdict_for_minutes(hosts, upmi, probe, tmp_path):
    steps = "up", "0:await=go", "0:exit=3", "hold"
    job = hosts.spawn(upmi, "start", ALL_HOSTS, "-n", 4, probe, *steps)
    job.await_ranks(4)
    hosts.control("hostctl", "cut", "node2")
    (tmp_path / "go").touch()
    assert job.process.wait(60) != 0
    assert "node2" in job.stderr


@pytest.mark.alone
def test_a_busy_host_is_not_lost(hosts, upmi):
    """Ranks that spin and ranks that pour out text, for three times the timeout."""
    script = "[ $((UPMI_RANK % 4)) = 0 ] || exec >/dev/null; timeout 6 yes; [ $? = 124 ]"
    with open("/dev/null", "wb") as sink:
        argv = upmi, "start", "--host-timeout=2s", ALL_HOSTS, "-n", 32, "sh", "-c", script
        assert hosts.run(*argv, stdout=sink.fileno()).status == 0
