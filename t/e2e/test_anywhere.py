"""As PID 1, without privileges, nested, and among many others."""

import os
import re
import signal

import pytest

from messages import replies, said, sorted_lines
from places import children

HEALTHY = "init", "exchange", "finalize"
ABORTING = "detach", "init", "barrier", "2:abort=7", "hold"


class TestAsPid1:
    @pytest.fixture
    def container(self, need, upmi):
        need("root", "namespaces")
        return "unshare", "--pid", "--fork", "--mount-proc", upmi, "start", "-n", 4

    @pytest.mark.parametrize("steps, status", [(HEALTHY, 0), (ABORTING, 7)])
    def test_it_returns_the_jobs_status(self, run, container, probe, steps, status):
        assert run(*container, probe, *steps).status == status

    def test_it_obeys_sigterm(self, spawn, container, probe):
        job = spawn(*container, probe, "up", "hold")
        job.await_ranks(4)
        os.kill(children(job.pid)[0], signal.SIGTERM)
        assert job.wait().status == 143

    def test_it_reaps_orphans(self, run, container):
        script = (
            "pid=$(sh -c 'sleep 0.1 >&- & echo $!'); while [ -e /proc/$pid ]; do sleep 0.05; done"
        )
        assert run(*container, "sh", "-c", script).status == 0

    def test_it_needs_no_matching_proc(self, run, container, probe):
        assert (
            run(*(word for word in container if word != "--mount-proc"), probe, *ABORTING).status
            == 7
        )


@pytest.mark.parametrize("brokers", [False, True])
@pytest.mark.parametrize("steps, status", [(HEALTHY, 0), (ABORTING, 7)])
def test_without_privileges(run, unprivileged, brokers, steps, status):
    upmi = unprivileged.upmi
    words = [upmi, "start", *(["-n", 2, upmi, "broker"] if brokers else [])]
    assert run(*unprivileged.prefix, *words, "-n", 4, unprivileged.probe, *steps).status == status


@pytest.mark.parametrize("outer", ["upmi", "hydra", "openmpi", "slurm"])
def test_nested_in_a_launcher_it_runs_a_job_of_its_own(request, here, need, upmi, probe, outer):
    words = {
        "upmi": [upmi, "start"],
        "hydra": ["mpiexec.hydra"],
        "openmpi": ["mpirun.openmpi", "--oversubscribe"],
        "slurm": ["srun", "--mpi=pmi2", "-N2"],
    }[outer]
    need(words[0])
    place = request.getfixturevalue("slurm") if outer == "slurm" else here
    script = f"{probe} init exchange finalize && echo $PMI_RANK of $UPMI_LOCAL_SIZE"
    result = place.run(*words, "-n", 2, upmi, "start", "-n", 3, "sh", "-c", script)
    assert (result.status, sorted_lines(result)) == (0, [f"{r} of 3" for r in (0, 0, 1, 1, 2, 2)])


def test_an_inner_abort_is_only_a_status_to_the_outer_job(start, upmi, probe):
    inner = f"{upmi} start -n 3 {probe} {' '.join(ABORTING)}; echo inner=$?"
    result = start.run("-n", 2, "sh", "-c", f"{inner}; {probe} init barrier finalize")
    assert (result.status, result.stdout) == (0, "inner=7\n" * 2)


def test_an_outer_abort_ends_the_inner_jobs(start, upmi, probe):
    inner = f"{upmi} start -n 2 {probe} detach stamp=up hold"
    result = start.run("-n", 2, "sh", "-c", f"{inner} & {probe} init await=up 1:abort=7 hold")
    # An inner job that outlives its launcher by a moment says so first.
    assert result.status == 7
    assert any(re.match(r"upmi: rank 1 on \S+ aborted with code 7", line) for line in said(result))


@pytest.mark.alone
def test_fifty_at_once_keep_apart(start, probe, tmp_path):
    first = "init", "ask=cmd=get_my_kvsname", "up", "await=go", "exchange"
    endings = [["finalize"] if i % 2 else [f"1:abort={i + 1}", "hold"] for i in range(50)]
    jobs = [start.spawn("-n", 4, probe, *first, *ending) for ending in endings]
    for job in jobs:
        job.await_ranks(4)
    (tmp_path / "go").touch()
    results = [job.wait() for job in jobs]
    assert [result.status for result in results] == [0 if i % 2 else i + 1 for i in range(50)]
    assert len({replies(result, 0)[0]["kvsname"] for result in results}) == 50
