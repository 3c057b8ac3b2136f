"""The fault matrix of t/support/faults, however the ranks are placed."""

import pytest

from harness import HERE

# With fewer ranks on a host, one thread starts them all.
THREADED = 16


def assert_all_hold(place, launcher, *prefix, ranks=4):
    # Ranks that the launcher should have killed sleep for 30 s, so 15 s still tells a hang.
    options = f"--ranks={ranks}", "--limit=15", "-v"
    result = place.run(*prefix, HERE / "faults", launcher, *options, timeout=280)
    assert result.stdout.endswith("30 passed, 0 failed\n"), result.stdout
    assert result.status == 0


@pytest.mark.sanitized
def test_on_one_host(here, upmi):
    assert_all_hold(here, f"{upmi} start -n {{n}}", ranks=THREADED)


@pytest.mark.slow
@pytest.mark.sanitized
def test_on_two_brokers(here, upmi):
    assert_all_hold(here, f"{upmi} start -n 2 {upmi} broker -n {{n}}")


@pytest.mark.slow
@pytest.mark.sanitized
def test_on_three_levels_of_brokers_that_upmi_placed(here, upmi):
    """Rank 2, which is the one at fault, is on the host farthest from the root."""
    options = "--launcher=local --hosts=a,b,c --fanout=1 --map-by=node"
    assert_all_hold(here, f"{upmi} start {options} -n {{n}}", ranks=3 * THREADED)


@pytest.mark.slow
def test_on_a_chain_of_brokers(here, upmi):
    assert_all_hold(here, f"{upmi} start -n 4 {upmi} broker --fanout=1 -n {{n}}")


def test_across_ssh_hosts(hosts, upmi):
    shared_folder = "env", f"TMPDIR={hosts.folder}"  # each host's own would hide the probe
    assert_all_hold(hosts, f"{upmi} start --hosts node0,node1,node2,node3 -n {{n}}", *shared_folder)


def test_across_a_slurm_allocation(slurm, upmi):
    assert_all_hold(slurm, f"{upmi} start -n {{n}}", "salloc", "--quiet", "-N4")


@pytest.mark.slow
def test_the_matrix_fails_a_launcher_that_hangs(run, need):
    need("hydra")
    only = "--only=healthy,exit-0-before-init"
    result = run(HERE / "faults", "mpiexec.hydra -n {n}", only)
    assert result.status == 1
    assert result.stdout.endswith("1 passed, 1 failed\n")
