"""The fault matrix of t/support/faults, however the ranks are placed."""

import pytest

from harness import HERE


def assert_all_hold(place, launcher, *prefix):
    # Ranks that the launcher should have killed sleep for 30 s, so 15 s still tells a hang.
    result = place.run(*prefix, HERE / "faults", launcher, "--limit=15", "-v", timeout=280)
    assert result.stdout.endswith("30 passed, 0 failed\n"), result.stdout
    assert result.status == 0


@pytest.mark.threads
def test_on_one_host(here, upmi):
    assert_all_hold(here, f"{upmi} start -n {{n}}")


@pytest.mark.threads
def test_on_two_brokers(here, upmi):
    assert_all_hold(here, f"{upmi} start -n 2 {upmi} broker -n {{n}}")


def test_on_a_chain_of_brokers(here, upmi):
    assert_all_hold(here, f"{upmi} start -n 4 {upmi} broker --fanout=1 -n {{n}}")


def test_across_ssh_hosts(hosts, upmi):
    shared_folder = "env", f"TMPDIR={hosts.folder}"  # each host's own would hide the probe
    assert_all_hold(hosts, f"{upmi} start --hosts node0,node1,node2,node3 -n {{n}}", *shared_folder)


def test_across_a_slurm_allocation(slurm, upmi):
    assert_all_hold(slurm, f"{upmi} start -n {{n}}", "salloc", "--quiet", "-N4")


def test_the_matrix_fails_a_launcher_that_hangs(run, need):
    need("hydra")
    only = "--only=healthy,exit-0-before-init"
    result = run(HERE / "faults", "mpiexec.hydra -n {n}", only)
    assert result.status == 1
    assert result.stdout.endswith("1 passed, 1 failed\n")
