"""`upmi broker` with no command: bootstrap under any launcher, wire up, report and shut down."""

from pathlib import Path
import re

import pytest

from messages import cause, said


def assert_reported(result, count):
    assert result.status == 0
    (line,) = result.stdout.splitlines()
    assert re.search(rf"\b{count} brokers?\b", line) and re.search(r"\d ?m?s\b", line)


def test_alone(run, upmi):
    assert_reported(run(upmi, "broker"), 1)


@pytest.mark.sanitized
@pytest.mark.parametrize("count, fanout", [(1, 2), (2, 2), (8, 1), (8, 2), (13, 3), (8, 64)])
def test_trees_of_every_shape(start, upmi, count, fanout):
    assert_reported(start.run("-n", count, upmi, "broker", f"--fanout={fanout}"), count)


@pytest.mark.parametrize("interface", ["eth0", "192.0.2.0/24", "lo", "127.0.0.0/8", "::1/128"])
def test_tcp_on_a_chosen_interface(hosts, upmi, interface):
    broker = upmi, "broker", "--tcp", f"--interface={interface}"
    assert_reported(hosts.run(upmi, "start", "-n", 4, *broker), 4)


def test_under_hydra(run, need, upmi):
    need("hydra")
    assert_reported(run("mpiexec.hydra", "-n", 8, upmi, "broker"), 8)


def test_under_open_mpi(run, need, upmi):
    need("openmpi", "pmix")
    assert_reported(run("mpirun.openmpi", "--oversubscribe", "-n", 4, upmi, "broker"), 4)


def test_under_hydra_across_hosts(hosts, need, upmi):
    need("hydra")
    hydra = "mpiexec.hydra", "-hosts", "node0,node1,node2,node3", "-n", 8
    assert_reported(hosts.run(*hydra, upmi, "broker"), 8)


@pytest.mark.parametrize(
    "mpi, method", [("pmi2", "simple"), ("pmi2", "libpmi2"), ("none", "libpmi"), ("pmix", "pmix")]
)
def test_under_slurm(slurm, upmi, mpi, method):
    srun = "srun", f"--mpi={mpi}", "-N4", "-n8"
    assert_reported(slurm.run(*srun, upmi, "broker", env={"UPMI_METHODS": method}), 8)


@pytest.mark.parametrize("interface", ["nope0", "203.0.113.0/24"])
def test_a_missing_interface_ends_the_job_with_that_cause(start, upmi, interface):
    result = start.run("-n", 8, upmi, "broker", "--tcp", f"--interface={interface}")
    assert result.status == 1
    assert interface in cause(result)
    assert result.stderr.count(interface) == 1


@pytest.mark.parametrize("outer", ["upmi", "hydra", "slurm"])
def test_one_failing_broker_aborts_the_rest(request, here, need, upmi, outer):
    words = {"upmi": [upmi, "start"], "hydra": ["mpiexec.hydra"], "slurm": ["srun", "--mpi=pmi2"]}
    need(words[outer][0])
    place = request.getfixturevalue("slurm") if outer == "slurm" else here
    script = f"[ $PMI_RANK = 2 ] && i=nope0 || i=lo; exec {upmi} broker --tcp --interface=$i"
    result = place.run(*words[outer], "-n", 4, "sh", "-c", script)
    assert result.status != 0
    assert "nope0" in result.stderr


def test_a_broker_that_never_starts_ends_the_job(start, upmi):
    result = start.run("-n", 4, "sh", "-c", f"[ $PMI_RANK = 2 ] || exec {upmi} broker")
    assert result.status == 1
    assert "rank 2" in cause(result)


def test_wire_up_has_a_deadline_that_names_both_ends(hosts, need, upmi):
    need("nft", "hydra")
    rules = "add table ip t; add chain ip t out { type filter hook output priority 0; };"
    hosts.control(
        "hostctl", "exec", "node2", "nft", rules + "add rule ip t out ip daddr node1 drop"
    )
    hydra = "mpiexec.hydra", "-hosts", "node1,node2", "-n", 2
    result = hosts.run(*hydra, upmi, "broker", "--connect-timeout=2s")
    assert result.status != 0
    assert any("node1" in line and "node2" in line for line in said(result))


def read_only(*folders):
    """The start of a command that cannot write in `folders`."""
    mounts = "".join(f"mount -o rbind,ro {folder} {folder}; " for folder in folders)
    return "unshare", "--mount", "sh", "-ec", mounts + 'cd "$PWD"; exec "$@"', "sh"


def test_brokers_need_no_folder_to_write_in(run, need, upmi):
    need("root", "namespaces")
    argv = *read_only("/tmp", "/run", "/dev/shm"), upmi, "start", "-n", 4, upmi, "broker"
    assert_reported(run(*argv, env={"TMPDIR": "/absent"}), 4)


@pytest.mark.parametrize("depth", [0, 3])
@pytest.mark.parametrize("fault, status", [("say=on", 0), ("3:abort=7", 7), ("3:signal=9", 137)])
def test_any_tmpdir_works_and_is_left_empty(
    run, need, upmi, probe_pmix, open_folder, depth, fault, status
):
    """Only PMIx needs a folder, and it uses TMPDIR only when it cannot have /dev/shm."""
    need("root", "namespaces")
    folder = open_folder.joinpath(*["long" * 20] * depth)
    folder.mkdir(parents=True, exist_ok=True)
    rank = f"ls -d $PMIX_SERVER_TMPDIR; exec {probe_pmix} init barrier {fault} barrier finalize >&2"
    argv = upmi, "start", "-n", 4, upmi, "broker", "-n", 4, "sh", "-c", rank
    result = run(*read_only("/dev/shm"), *argv, env={"TMPDIR": folder})
    assert result.status == status
    assert [Path(line).parent for line in set(result.stdout.split())] == [folder] * 4
    assert not list(folder.iterdir())


@pytest.mark.parametrize("options, over_tcp", [((), False), (("--tcp",), True)])
def test_one_host_uses_no_tcp_unless_told_to(hosts, upmi, probe, options, over_tcp):
    job = hosts.spawn(
        upmi, "start", "-n", 3, upmi, "broker", *options, "-n", 3, probe, "up", "hold"
    )
    job.await_ranks(3)
    assert bool(hosts.control("ss", "-Htn", "state", "established")) == over_tcp
