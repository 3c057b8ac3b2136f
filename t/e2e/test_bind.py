"""--bind-to. hwloc is given a made-up machine, so the results do not depend on this one."""

import os

import pytest

from messages import cause, sorted_lines

SHOW = "sh", "-c", "echo $UPMI_RANK $(sed -n 's/^Cpus_allowed_list://p' /proc/self/status)"
TWO_CORES = "package:1 [numa] core:2 pu:1"
TWO_THREADS = "package:1 [numa] core:1 pu:2"
TWO_PACKAGES = "package:2 [numa] core:1 pu:1"


@pytest.fixture
def bound(run, upmi, need):
    """bound(machine, inherited_cpus, *options): the result of showing each rank's CPUs."""
    need("hwloc")
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("needs CPUs 0 and 1")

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


def test_each_host_starts_with_its_first_core(bound, upmi):
    brokers = "-n", 2, upmi, "broker", "--ppn=2"
    assert cpus_of(bound(TWO_CORES, "0,1", *brokers, "--bind-to=core")) == ["0", "1", "0"]


def test_a_machine_without_such_a_unit_is_an_error(bound):
    result = bound("core:2 pu:1", "0,1", "--bind-to=package")
    assert (result.status, result.stdout) == (1, "")
    assert "cannot bind ranks" in cause(result)
