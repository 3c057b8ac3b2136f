"""`upmi start` inside a real Slurm allocation."""

import os
import signal

import pytest

from harness import eventually
from messages import blamed, said, sorted_lines
from places import Launcher, children

WHERE = "sh", "-c", "echo $UPMI_RANK $(hostname)"


def hosts_of(result):
    assert result.status == 0
    return [line.split()[1] for line in sorted_lines(result)]


@pytest.fixture
def allocation(slurm):
    nodes = "-N2", "--nodelist=node[1-2]", "--ntasks-per-node=2"
    return Launcher(slurm, "salloc", "--quiet", *nodes)


def test_ranks_spread_over_the_allocation_with_no_flag(allocation, upmi):
    result = allocation.run(upmi, "start", "-n", 4, *WHERE)
    assert hosts_of(result) == ["node1", "node1", "node2", "node2"]
    assert result.stderr == ""


def test_a_batch_script_does_the_same(slurm, upmi, tmp_path):
    line = f"--wrap={upmi} start -n 4 hostname"
    assert slurm.run("sbatch", "--wait", "-N4", "--output=log", line).status == 0
    assert sorted((tmp_path / "log").read_text().split()) == ["node0", "node1", "node2", "node3"]


def test_ranks_may_outnumber_the_allocated_tasks(allocation, upmi, probe):
    assert (
        allocation.run(upmi, "start", "-n", 40, probe, "init", "exchange", "finalize").status == 0
    )


def test_jobs_may_follow_each_other_or_overlap(allocation, upmi, probe):
    job = f"{upmi} start -n 2 {probe} init exchange finalize"
    script = f"{job} && {{ {job} stamp=a await=b & {job} stamp=b await=a && wait $!; }}"
    assert allocation.run("sh", "-c", script).status == 0


def test_launcher_local_stays_here(allocation, upmi):
    result = allocation.run(upmi, "start", "--launcher=local", "-n", 2, *WHERE)
    assert hosts_of(result) == ["head"] * 2


def test_inside_a_step_it_stays_on_its_node(allocation, upmi):
    step = "srun", "-N1", "-n1", "--nodelist=node2"
    assert hosts_of(allocation.run(*step, upmi, "start", "-n", 3, *WHERE)) == ["node2"] * 3


def test_inside_another_launch_it_stays_on_its_node(allocation, upmi):
    result = allocation.run(upmi, "start", "--ppn=1", upmi, "start", "-n", 2, "hostname")
    assert sorted_lines(result) == ["node1", "node1", "node2", "node2"]


def test_launcher_slurm_needs_an_allocation(slurm, upmi):
    result = slurm.run(upmi, "start", "--launcher=slurm", "-n", 2, "true")
    assert result.status == 2
    assert "allocation" in result.stderr


def test_arguments_and_input_arrive_intact(allocation, upmi):
    words = ["two words", "", "$HOME", "a\nb", "'"]
    program = "sh", "-c", 'printf "%s|" "$@"; cat', "-", *words
    result = allocation.run(upmi, "start", "-n", 1, *program, input="input\n")
    assert result.stdout == "|".join([*words, "input\n"])


def test_an_abort_gives_its_status_and_no_noise_from_srun(allocation, upmi, probe):
    result = allocation.run(upmi, "start", "-n", 4, probe, "init", "3:abort=7", "hold")
    assert (result.status, blamed(result)) == (7, 3)
    assert "node2" in result.stderr
    assert said(result) == result.stderr.splitlines()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_to_the_launcher_leaves_nothing_on_any_node(allocation, upmi, probe, number):
    """The allocation lives on, so it is not Slurm that cleans up."""
    job = allocation.spawn("sh", "-c", f"{upmi} start -n 4 {probe} detach up hold; sleep 600")
    job.await_ranks(4)
    (shell,) = children(job.pid)
    os.kill(children(shell)[0], number)
    eventually(lambda: not job.running(probe) + job.running(upmi), "the job to go")


def test_scancel_leaves_nothing(allocation, slurm, upmi, probe):
    job = allocation.spawn(upmi, "start", "-n", 4, probe, "up", "hold")
    job.await_ranks(4)
    slurm.control("scancel", "--me")
    assert job.wait().status != 0
