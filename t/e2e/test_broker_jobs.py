"""Brokers that run a job: placement, and life under another launcher."""

import json
import os
import signal

import pytest

from harness import poll
from messages import blamed, replies, said, sorted_lines
from places import Launcher, ranks_up

HEALTHY = "init", "up", "exchange", "finalize"


@pytest.fixture(params=["upmi", "hydra", "openmpi", "srun-pmi2", "srun-pmix"])
def three_brokers(request, here, need, upmi):
    outer, _, mpi = request.param.partition("-")
    words = {
        "upmi": [upmi, "start"],
        "hydra": ["mpiexec.hydra"],
        "openmpi": ["mpirun.openmpi", "--oversubscribe"],
        "srun": ["srun", f"--mpi={mpi}", "-N3"],
    }[outer]
    need(words[0])
    place = request.getfixturevalue("slurm") if outer == "srun" else here
    return Launcher(place, *words, "-n", 3, upmi, "broker")


def test_a_healthy_job(three_brokers, probe):
    result = three_brokers.run("-n", 7, probe, *HEALTHY, input="")
    assert (result.status, said(result)) == (0, [])
    ranks = ranks_up(result.stdout)
    assert len(ranks) == 7
    assert len({rank.supervisor for rank in ranks.values()}) == 3


@pytest.mark.parametrize(
    "steps, status", [("init 5:abort=7 5:hold barrier", 7), ("5:exit=0 init barrier", 1)]
)
def test_there_is_one_verdict_and_its_status_gets_out(three_brokers, probe, steps, status):
    result = three_brokers.run("-n", 6, probe, *steps.split())
    assert (result.status, blamed(result)) == (status, 5)
    assert len([line for line in said(result) if "killed rank" not in line]) == 1


def test_input_reaches_rank_0(three_brokers):
    result = three_brokers.run("-n", 3, "cat", input="for rank 0\n")
    assert (result.status, result.stdout) == (0, "for rank 0\n")


def test_a_signal_that_every_broker_gets_counts_once(start, upmi, probe):
    inner = "--kill-after=60m", "-n", 6, probe, "catch=15", "up", "hold"
    job = start.spawn("--kill-after=60m", "-n", 3, upmi, "broker", *inner)
    job.await_ranks(6)
    os.kill(job.pid, signal.SIGTERM)
    job.await_output("caught 15", 6)
    assert not poll(lambda: len(job.running(probe)) < 6, 1)
    assert job.stdout.count("caught 15") == 6


def test_a_lone_broker_runs_the_whole_job(run, upmi, probe):
    result = run(upmi, "broker", "-n", 3, probe, *HEALTHY)
    assert (result.status, len(ranks_up(result.stdout))) == (0, 3)


def test_an_outer_report_calls_a_healthy_job_a_success(start, upmi, tmp_path):
    assert start.run("--report=report", "-n", 2, upmi, "broker", "true").status == 0
    assert json.loads((tmp_path / "report").read_text())["verdict"]["cause"] == "success"


def test_a_rank_that_is_no_broker_is_named(start, upmi, probe):
    result = start.run(upmi, "broker", ":", probe, "init", "barrier", "hold")
    assert result.status == 1
    assert "rank 1 of the outer launcher is not a broker" in result.stderr


def test_a_broker_that_cannot_join_ends_the_others(slurm, upmi):
    script = f"[ $SLURM_PROCID = 0 ] || export UPMI_TIMEOUT=soon; exec {upmi} broker"
    result = slurm.run("srun", "--mpi=pmi2", "-n", 2, "sh", "-c", script)
    assert result.status != 0
    assert "UPMI_TIMEOUT" in result.stderr


def test_brokers_may_outnumber_ranks(start, upmi, probe):
    assert start.run("-n", 6, upmi, "broker", "--fanout=2", "-n", 2, probe, *HEALTHY).status == 0


@pytest.mark.parametrize(
    "options, homes, mapping",
    [
        ((), "001122", "(vector,(0,3,2))"),
        ((), "0001122", "(vector,(0,1,3),(1,2,2))"),
        (("--ppn", 3), "00011", "(vector,(0,1,3),(1,1,2))"),
        (("--map-by", "node"), "01201", "(vector,(0,3,1),(0,2,1))"),
    ],
)
def test_the_mapping_and_the_variables_follow_the_placement(
    slurm, upmi, probe, options, homes, mapping
):
    ask = "'0:ask=cmd=get kvsname=@ key=PMI_process_mapping'"
    script = "echo $UPMI_RANK $(hostname) $UPMI_LOCAL_RANK/$UPMI_LOCAL_SIZE"
    script += f"; {probe} init {ask} finalize"
    brokers = "srun", "--mpi=pmi2", "-N3", upmi, "broker"
    result = slurm.run(*brokers, *options, "-n", len(homes), "sh", "-c", script)
    assert [line for line in sorted_lines(result) if "<" not in line] == [
        f"{rank} node{home} {homes[:rank].count(home)}/{homes.count(home)}"
        for rank, home in enumerate(homes)
    ]
    assert replies(result, 0)[0]["value"] == mapping


def test_store_data_crosses_a_link_once_however_many_ranks_read_it(hosts, upmi):
    def received():
        counter = "/sys/class/net/eth0/statistics/rx_bytes"
        return int(hosts.control("hostctl", "exec", "node2", "cat", counter))

    before, ranks, size = received(), 32, 65536
    exchange = upmi, "pmi", "exchange", f"--size={size}"
    assert hosts.run(upmi, "start", "--hosts=node1,node2", "-n", ranks, *exchange).status == 0
    assert ranks // 2 * size <= received() - before < 2 * ranks * size
