"""Binding for real. hwloc is given a made-up machine, so the results do not depend on this one."""

import json
import os

import pytest

import harness
from messages import cause, said, sorted_lines

SHOW = "sh", "-c", "echo $UPMI_RANK $(sed -n 's/^Cpus_allowed_list://p' /proc/self/status)"
TWO_CORES = "package:1 [numa] core:2 pu:1"
TWO_THREADS = "package:1 [numa] core:1 pu:2"
TWO_PACKAGES = "package:2 [numa] core:1 pu:1"


@pytest.fixture(autouse=True)
def two_cores(need, job_env):
    need("hwloc")
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("needs CPUs 0 and 1")
    job_env["HWLOC_SYNTHETIC"] = TWO_CORES


@pytest.fixture
def bound(run, upmi):
    """bound(machine, inherited_cpus, *options): the result of showing each rank's CPUs."""

    def launch(machine, cpus, *options):
        argv = "taskset", "-c", cpus, upmi, "start", *options, "--pmi=pmi", "-n", 3, *SHOW
        return run(*argv, env={"HWLOC_SYNTHETIC": machine})

    return launch


def cpus_of(result):
    assert result.status == 0
    return [line.split()[1] for line in sorted_lines(result)]


@pytest.mark.parametrize(
    "machine, unit, cpus",
    [
        (TWO_CORES, "core", ["0", "1", "0"]),
        (TWO_THREADS, "core", ["0-1"] * 3),
        (TWO_CORES, "package", ["0-1"] * 3),
        (TWO_PACKAGES, "package", ["0", "1", "0"]),
        (TWO_CORES, "numa", ["0-1"] * 3),
        (TWO_PACKAGES, "numa", ["0", "1", "0"]),
        (TWO_CORES, "none", ["0-1"] * 3),
    ],
)
def test_ranks_take_the_units_in_turn(bound, machine, unit, cpus):
    assert cpus_of(bound(machine, "0,1", "--bind-to", unit)) == cpus


def test_the_default_is_not_to_bind(bound):
    assert cpus_of(bound(TWO_CORES, "0,1")) == ["0-1"] * 3


@pytest.mark.parametrize("unit", ["core", "package", "numa"])
def test_ranks_stay_inside_the_inherited_set(bound, unit):
    assert cpus_of(bound(None, "1", "--bind-to", unit)) == ["1"] * 3


def test_each_host_starts_with_its_first_core(hosts, upmi):
    options = "--hosts=node1:2,node2:2", "-n", 3, "--bind-to=core"
    result = hosts.run(upmi, "start", *options, *SHOW, env={"HWLOC_SYNTHETIC": TWO_CORES})
    assert cpus_of(result) == ["0", "1", "0"]


def test_a_machine_without_such_a_unit_is_an_error(bound):
    result = bound("core:2 pu:1", "0,1", "--bind-to=package")
    assert (result.status, result.stdout) == (1, "")
    assert "cannot bind ranks" in cause(result)


@pytest.mark.parametrize(
    "options",
    ["-c 2", "--bind-to core:2", "--map-by slot:PE=2 --bind-to core", "--map-by ppr:1:socket:pe=2"],
)
def test_every_spelling_gives_a_rank_two_cores(start, options):
    machine = {"HWLOC_SYNTHETIC": "package:1 [numa] core:4 pu:1"}
    assert cpus_of(start.run("-n", 1, *options.split(), *SHOW, env=machine)) == ["0-1"]


def test_a_job_that_does_not_fit_starts_no_rank(launcher):
    result = launcher.run("-n", 4, "-c", 2, *SHOW)
    assert (result.status, result.stdout) == (2, "")
    assert "upmi may use 2 cores" in cause(result)


def test_the_hosts_are_asked_how_many_units_they_have(launcher):
    result = launcher.run("--map-by=ppr:1:core", *SHOW)
    assert cpus_of(result) in (["0", "1"], ["0", "1", "0", "1"])


def test_a_host_counts_its_own_cores_and_not_the_launchers(hosts, upmi):
    options = "--hosts=node1:8,node2:8", "-n", 3, "-c", 1
    result = hosts.run("taskset", "-c", 0, upmi, "start", *options, "hostname")
    assert sorted_lines(result) == ["node1", "node1", "node2"]


@pytest.mark.parametrize(
    "env, expected",
    [({}, "2 cores"), ({"OMP_NUM_THREADS": "1"}, "1 cores"), ({"KMP_AFFINITY": "compact"}, "2")],
)
def test_openmp_is_told_unless_the_user_has(start, env, expected):
    show = "sh", "-c", "echo $OMP_NUM_THREADS $OMP_PLACES"
    assert start.run("--bind-to=auto", *show, env=env).stdout == expected + "\n"


def test_the_result_is_shown_and_recorded(launcher, tmp_path):
    options = "--report-bindings", "--report=r.json", "-x", "CUDA_VISIBLE_DEVICES=5,6", "--ppn=2"
    programs = "-n", 1, "-c", 1, "--gpus-per-rank=2", "true"
    if "broker" not in launcher.words:
        programs += ":", "-n", 1, "--bind-to=none", "--gpus-per-rank=0", "true"
    result = launcher.run(*options, *programs)
    assert said(result)[0].startswith("upmi: rank 0 on ")
    assert said(result)[0].endswith(": cpus=0 gpus=5,6")
    ranks = json.loads((tmp_path / "r.json").read_text())["ranks"]
    recorded = [(each["cpus"], each["gpus"]) for each in ranks]
    assert recorded == [("0", "5,6"), (None, None)][: len(ranks)]


def test_spawned_ranks_get_the_cores_that_are_free(start, compile_c, need):
    need("pmix")
    steps = compile_c("pmix_steps.c", "-pthread", *harness.pkg_config("pmix"))
    family = "init", "spawn=1", "fence=family", "finalize", "--", "init", "fence=family", "finalize"
    result = start.run("-c", 1, "--report-bindings", steps, *family)
    assert (result.status, [line.split()[-1] for line in said(result)]) == (0, ["cpus=0", "cpus=1"])
