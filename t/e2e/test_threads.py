"""The notice for unbound ranks whose threads queue for the CPUs. Each job gets two CPUs."""

import os

import pytest

from messages import said
from places import Launcher

LONG = 50  # seconds; the file "go" ends such a job
PAST_A_MEASUREMENT = 4


@pytest.fixture
def pool(compile_c):
    return compile_c("thread_pool.c", "-fopenmp")


@pytest.fixture
def start(here, upmi):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    return Launcher(here, "taskset", "-c", ",".join(map(str, cpus)), upmi, "start")


def test_too_many_threads_get_one_notice_with_a_cure(start, pool, tmp_path):
    def crowd(*argv, **env):
        return start.spawn("-n", 2, *argv, LONG, 0, env=env)

    wrapped = "sh", "-c", '"$@"; true', "sh", pool
    pinned = "env", "OMP_NUM_THREADS=2", pool
    jobs = {
        "set OMP_NUM_THREADS=1\n": crowd(*wrapped),
        "set OMP_NUM_THREADS=1 MKL_NUM_THREADS=1\n": crowd(pool, MKL_NUM_THREADS=8),
        "tell the program to use 1 thread": crowd(*pinned, OMP_NUM_THREADS=1),
    }
    for cure, job in jobs.items():
        job.await_output(cure)
    (tmp_path / "go").touch()
    for result in (job.wait() for job in jobs.values()):
        assert (result.status, len(said(result))) == (0, 1)
        assert "4 busy threads on 2 CPUs" in result.stderr


def test_ranks_that_openmp_binds_to_the_same_cpu_get_a_notice(start, pool, tmp_path):
    job = start.spawn("-n", 2, pool, LONG, 0, env={"OMP_NUM_THREADS": 1, "OMP_PROC_BIND": "true"})
    job.await_output("add --bind-to auto")
    (tmp_path / "go").touch()
    assert "2 busy threads on 1 CPU," in job.wait().stderr


def test_a_job_on_several_brokers_gets_one_notice(start, upmi, pool, tmp_path):
    job = start.spawn("-n", 2, upmi, "broker", "-x", "OMP_NUM_THREADS=8", "-n", 2, pool, LONG, 0)
    job.await_output("set OMP_NUM_THREADS=1")
    (tmp_path / "go").touch()
    assert len(said(job.wait())) == 1


def test_other_jobs_get_no_notice_even_on_a_busy_host(start, pool):
    cured = "-x", "OMP_NUM_THREADS=1"
    work = pool, PAST_A_MEASUREMENT
    jobs = [
        start.spawn("-n", 2, *cured, *work, 8),
        start.spawn("-n", 2, *cured, *work, 16, "idle"),
        start.spawn("-n", 3, *work, 0),
        start.spawn("-n", 2, "--quiet", *work, 0),
        start.spawn(*cured, "sh", "-c", '"$@" & "$@" & "$@" & "$@"; wait', "sh", *work, 0),
    ]
    for result in (job.wait() for job in jobs):
        assert (result.status, result.stderr) == (0, "")
