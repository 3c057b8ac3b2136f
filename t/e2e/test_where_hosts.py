"""upmi jobs and upmi where, from any host of a job, and the places in its verdict."""

import json
import re

import pytest

from hangs import place_of
import harness
from places import Launcher
from test_where import settled

SLEEPS = "sh", "-c", "echo up rank=$UPMI_RANK pid=$$ parent=$PPID host=$(hostname); exec sleep 1000"
CHAIN = "--fanout=1", "-H", "node1,node2,node3"


@pytest.fixture(autouse=True)
def with_libdw(need):
    need("libdw")


def on_host(hosts, host, upmi):
    """ask(*words): all that upmi prints on that host, beside a running job."""
    either = "sh", "-c", '"$@" 2>&1; true', "sh"
    return lambda *words: hosts.control("hostctl", "exec", host, *either, upmi, *words)


def only_job(ask):
    (job,) = json.loads(settled(lambda: ask("jobs", "--json"), '"command": ['))["jobs"]
    return job


@pytest.mark.sanitized
def test_every_host_of_a_deep_tree_answers(hosts, upmi):
    job = hosts.spawn(upmi, "start", *CHAIN, *SLEEPS)
    ranks = job.await_ranks(3)
    name = only_job(on_host(hosts, "node0", upmi))["job"]
    for rank in ranks.values():
        ask = on_host(hosts, rank.host, upmi)
        listed = only_job(ask)
        assert (listed["job"], listed["size"], listed["command"]) == (name, 3, list(SLEEPS))
        for wanted in [], [name], [rank.pid], [listed["pid"]]:
            settled(lambda: ask("where", *wanted), "ranks 0-2: sleeping")
    settled(lambda: ask("where", "--ranks=0"), f"rank 0 on node1, pid {ranks[0].pid}: ")


def test_a_launcher_that_is_cut_off_is_an_error_and_the_job_runs_on(hosts, upmi, probe, tmp_path):
    job = hosts.spawn(upmi, "start", "--quiet", *CHAIN, probe, "up", "await=go")
    job.await_ranks(3)
    ask = on_host(hosts, "node3", upmi)
    hosts.control("hostctl", "cut", "node0")
    assert "does not answer; its launcher, on another host, may be" in ask("where")
    hosts.control("hostctl", "restore", "node0")
    settled(lambda: ask("where"), "ranks 0-2: ")
    (tmp_path / "go").touch()
    assert job.wait().status == 0


def test_a_spare_answers_before_and_after_it_comes_in(hosts, upmi):
    job = hosts.spawn(upmi, "start", "--max-restarts=1", "-n", 2, *CHAIN, *SLEEPS)
    ranks = job.await_ranks(2)
    ask = on_host(hosts, "node3", upmi)
    name = only_job(ask)["job"]
    settled(lambda: ask("where"), "ranks 0-1: sleeping")
    hosts.control("kill", "-KILL", ranks[0].supervisor)
    job.await_ranks(4)
    settled(lambda: ask("where", "--ranks=0", name), "rank 0 on node3, pid")


def test_a_worker_lists_the_job_between_attempts(hosts, upmi):
    rules = "--max-restarts=9", "--restart-interval=1h", "--health-check=true"
    job = hosts.spawn(upmi, "start", *rules, "-H", "node1", "false")
    job.await_output("since attempts keep failing at once")
    ask = on_host(hosts, "node1", upmi)
    assert only_job(ask)["job"] == only_job(on_host(hosts, "node0", upmi))["job"]
    settled(lambda: ask("where"), "ending or restarting")


def test_brokers_under_another_launcher_hide_that_launchers_job(hosts, upmi):
    job = hosts.spawn(upmi, "start", "-H", "node1,node2", upmi, "broker", "-n", 4, *SLEEPS)
    job.await_ranks(4)
    for host in "node1", "node2":
        ask = on_host(hosts, host, upmi)
        settled(lambda: ask("where"), "ranks 0-3: sleeping")


@pytest.mark.parametrize("command", [["start"], ["broker"]])
def test_under_slurm_a_ranks_pid_names_its_job(slurm, upmi, command):
    outer = ["srun", "--mpi=pmi2"] if command == ["broker"] else []
    job = slurm.spawn("salloc", "--quiet", "-N2", *outer, upmi, *command, "-n", 2, *SLEEPS)
    rank = job.await_ranks(2)[1]
    line = f"{upmi} where {rank.pid}; true"
    settled(lambda: slurm.control("sh", "-c", line), "ranks 0-1: sleeping")


class TestBrokersOnOneHost:
    @pytest.fixture
    def own(self, here, unprivileged):
        """upmi as a user who has no other job."""
        return Launcher(here, *unprivileged.prefix, unprivileged.upmi)

    def test_the_job_is_listed_once(self, own):
        job = own.spawn("start", "--launcher=local", *CHAIN, *SLEEPS)
        rank = job.await_ranks(3)[2]
        assert only_job(lambda *words: own.run(*words).stdout)["pid"] == job.pid
        for wanted in [], [rank.pid]:
            settled(lambda: own.run("where", *wanted).stdout, "ranks 0-2: sleeping")

    def test_only_the_owner_and_root_may_ask_a_broker(self, start, run, upmi, unprivileged):
        job = start.spawn("--launcher=local", "-H", "a,b", *SLEEPS)
        front = harness.parent(job.await_ranks(2)[1].supervisor)
        name = json.loads(settled(lambda: run(upmi, "where", "--json", job.pid).stdout, "{"))["job"]
        client = (
            "import socket; s = socket.socket(socket.AF_UNIX);"
            f"s.connect('\\0upmi/relay/0/{front}/{name}'); print(len(s.recv(1)))"
        )
        assert run(*unprivileged.prefix, "/usr/bin/python3", "-c", client).stdout == "0\n"
        assert run("/usr/bin/python3", "-c", client).stdout == "1\n"


def test_the_verdict_of_a_time_limit_has_the_places_of_all_hosts(hosts, upmi):
    # On a busy machine, the logins or the samples may outlast a short limit.
    for limit in 2, 8, 32:
        result = hosts.run(upmi, "start", f"--timeout={limit}s", *CHAIN, "sleep", 1000)
        assert result.status == 124
        if re.search(r"ranks 0-2: sleeping.*sleep\+0x", result.stderr):
            break
    assert "sleep+0x" in place_of("ranks 0-2", result.stderr)
