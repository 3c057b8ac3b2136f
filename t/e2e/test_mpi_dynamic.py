"""Spawn, connect and sessions of real MPI libraries, and what those libraries are told."""

import os
import shutil
import signal
from types import SimpleNamespace

import pytest

from harness import parent
from messages import blamed, cause, said

# Over UCX, MPICH hangs in a spawn across hosts under Hydra too.
OVER_TCP = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}


@pytest.fixture
def mpi(request, build_for):
    return SimpleNamespace(name=request.param, program=build_for(request.param, "mpi_dynamic.c"))


def using(*libraries):
    return pytest.mark.parametrize("mpi", libraries, indirect=True)


open_mpi = using("openmpi", "openmpi5")
spawners = using("openmpi", "openmpi5", "mpich5")


def children(result):
    return sorted(line for line in result.stdout.splitlines() if line.startswith("child on"))


@spawners
def test_children_go_to_the_host_and_folder_that_are_asked_for(hosts, upmi, mpi, tmp_path):
    (tmp_path / "inner").mkdir()
    spawn = mpi.program, "spawn", mpi.program, "host", "node2", "wdir", "inner"
    result = hosts.run(upmi, "start", "-H", "node3,node1:2,node2", "-n", 1, *spawn, env=OVER_TCP)
    assert (result.status, children(result)) == (0, [f"child on node2 in {tmp_path}/inner"] * 2)
    assert said(result) == []


@spawners
def test_children_go_to_the_free_slots(hosts, upmi, mpi):
    spawn = mpi.program, "spawn", mpi.program
    result = hosts.run(upmi, "start", "-H", "node1,node2:2,node3", "-n", 2, *spawn, env=OVER_TCP)
    assert result.status == 0
    assert [line.split()[2] for line in children(result)] == ["node2", "node3"]


@using("mpich5")
def test_a_program_is_found_by_the_path_key_and_other_keys_get_a_notice(start, mpi, tmp_path):
    (tmp_path / "far").mkdir()
    shutil.copy(mpi.program, tmp_path / "far" / "worker")
    result = start.run("-n", 1, mpi.program, "spawn", "worker", "path", "far", "arch", "vax")
    assert (result.status, len(children(result))) == (0, 2)
    assert '"arch" has no effect' in cause(result)


@spawners
def test_a_child_that_exits_without_init_ends_the_job(start, mpi):
    result = start.run("-n", 1, mpi.program, "spawn", "true")
    assert result.status == 1
    assert "of spawned group 1" in cause(result) and "without initialising" in cause(result)


@spawners
def test_a_child_that_is_slow_to_initialise_is_named(start, mpi, script):
    limits = "--notice-after=200ms", "--barrier-timeout=5s"
    job = start.spawn(*limits, "-n", 1, mpi.program, "spawn", script("slow", "sleep 100"))
    job.await_output("still waiting for ranks 0-1 of spawned group 1")
    assert job.wait().status == 124


@using("openmpi")
def test_a_failed_spawn_that_would_strand_the_other_parents_ends_the_job(start, need, mpi):
    need("openmpi4")  # Version 5 raises an error, which ends the job.
    result = start.run("-n", 2, mpi.program, "spawn", "/no/such/program")
    assert result.status == 1
    assert "would leave the other ranks waiting" in cause(result)


@open_mpi
def test_connect_and_accept_between_hosts(hosts, upmi, mpi):
    result = hosts.run(upmi, "start", "-H", "node0,node1", "-n", 2, mpi.program, "connect")
    assert (result.status, result.stdout) == (0, "connected\n" * 2)


@open_mpi
def test_an_accept_that_nobody_can_answer_ends_the_job(start, mpi):
    result = start.run("-n", 2, mpi.program, "accept")
    assert (result.status, blamed(result)) == (1, 0)
    assert "waits in MPI_Comm_accept" in cause(result)
    assert "killed rank 1, which was waiting in PMIx fence" in result.stderr


@using("openmpi5", "mpich5")
@pytest.mark.parametrize("where", ["node0", "node0,node1"])
def test_a_session_makes_a_communicator(hosts, upmi, mpi, where):
    script = "sh", "-c", f"{mpi.program} session; exit $?"
    for command in [(mpi.program, "session"), script]:
        result = hosts.run(upmi, "start", "-H", where, "-n", 4, *command, env=OVER_TCP)
        assert (result.status, result.stdout) == (0, "members=4\n" * 4)


@open_mpi
def test_addresses_are_read_on_demand(hosts, upmi, mpi):
    lazy = "--mca", "pmix_base_async_modex", 1, "--mca", "pmix_base_collect_data", 0
    result = hosts.run(upmi, "start", *lazy, "-H", "node0,node1", "-n", 2, mpi.program, "connect")
    assert (result.status, result.stdout) == (0, "connected\n" * 2)


@using("mpich", "openmpi")
@pytest.mark.parametrize(
    "options, env, universe",
    [
        (["-n", 1], {}, len(os.sched_getaffinity(0))),
        (["-n", 1, "--ppn", 4], {}, 4),
        (["-n", 1, "--launcher=local", "-H", "a:2,b:3"], {}, 5),
        (["-n", 3, "-H", "localhost:2"], {}, 3),
        (["-n", 1, "-usize", 7], {"MPIEXEC_UNIVERSE_SIZE": 6}, 7),
        (["-n", 1], {"MPIEXEC_UNIVERSE_SIZE": 6}, 6),
        (["-n", 1, "--ppn", 3], {"MPIEXEC_UNIVERSE_SIZE": "INFINITE"}, 3),
    ],
)
def test_the_universe_is_the_slots(start, mpi, options, env, universe):
    result = start.run(*options, mpi.program, "universe", env=env)
    assert (result.status, result.stdout) == (0, f"universe={universe}\n")


@using("mpich", "mpich5", "openmpi", "openmpi5")
def test_a_helper_that_initialises_in_its_ranks_name_hangs_nothing(start, mpi):
    result = start.run("-n", 2, mpi.program, "helper")
    assert result.status == (0 if mpi.name.startswith("openmpi") else 1)
    assert "rank 0" in cause(result) and "ran a helper" in cause(result)


@open_mpi
def test_its_error_messages_are_printed(start, mpi):
    result = start.run("-l", "-n", 1, mpi.program, "bad-rank")
    assert result.status != 0
    lines = result.stderr.splitlines()
    assert any(line.startswith("0: ") and "MPI_ERR_RANK" in line for line in lines)


@open_mpi
def test_it_knows_which_ranks_share_a_socket(start, mpi):
    one_socket = {"HWLOC_SYNTHETIC": f"package:1 core:{os.cpu_count()} pu:1", "HWLOC_THISSYSTEM": 1}
    result = start.run("--bind-to=core", "-n", 2, mpi.program, "socket", env=one_socket)
    assert (result.status, result.stdout) == (0, "socket=2\n")


@open_mpi
def test_it_knows_how_it_was_started(start, mpi, tmp_path):
    result = start.run("-n", 2, mpi.program, "info", "argv", "maxprocs", "wdir")
    assert result.stdout == f"argv=info argv maxprocs wdir\nmaxprocs=2\nwdir={tmp_path}\n"


def test_mpich_is_given_the_topology_its_host_name_and_memory_kinds(start, probe, need):
    need("hwloc")
    ask = "0:ask=cmd=get kvsname=@ key=PMI_"
    steps = f"{probe} init '{ask}hwloc_xmlfile' '{ask}mpi_memory_alloc_kinds' finalize"
    show = "cat said0 $(grep -o '/.*xml' said0); echo $PMI_HOSTNAME"
    script = f"{steps} >said$PMI_RANK; [ $PMI_RANK = 1 ] || {{ {show}; }}"
    result = start.run("-memory-alloc-kinds", "mpi,system", "-n", 2, "sh", "-c", script)
    assert "value=mpi,system\n" in result.stdout
    assert 'type="PU"' in result.stdout
    assert result.stdout.endswith(f"\n{os.uname().nodename}\n")


def test_a_host_without_ranks_that_cannot_be_reached_only_gets_a_notice(hosts, upmi):
    launch = upmi, "start", "-H", "node1,nowhere.invalid", "-n", 1
    result = hosts.run(*launch, "sh", "-c", "hostname")
    assert (result.status, result.stdout) == (0, "node1\n")
    assert "going on without the hosts that have no rank" in result.stderr
    result = hosts.run(*launch, "hostname")
    assert (result.status, result.stdout, result.stderr) == (0, "node1\n", "")


def test_a_host_without_ranks_that_never_answers_is_not_waited_for(start, script):
    ssh = script("ssh", '[ "$1" = b ] && exec sleep 100; shift; exec sh -c "$*"')
    options = "--ssh", ssh, "--connect-timeout=5m", "-H", "a,b"
    result = start.run(*options, "-n", 1, "sh", "-c", "echo up")
    assert (result.status, result.stdout) == (0, "up\n")
    assert "going on without the hosts that have no rank" in result.stderr


def test_losing_a_host_that_never_had_a_rank_ends_nothing(start, probe, tmp_path):
    rank = "sh", "-c", f"exec {probe} up await=go"
    job = start.spawn("--launcher=local", "-H", "a,b", "-n", 1, *rank)
    needed = job.await_ranks(1)[0].supervisor
    fronts = [pid for pid in job.members() if parent(parent(pid)) == job.pid]
    (spare,) = set(fronts) - {parent(needed)}
    os.kill(next(pid for pid in job.members() if parent(pid) == spare), signal.SIGKILL)
    job.await_output("it had no rank, so the job goes on")
    (tmp_path / "go").touch()
    assert job.wait().status == 0


def test_a_slow_ranks_segment_outlasts_the_others_finalize(start, need):
    """libpmix removes what Open MPI has registered with it, and must not do so too early."""
    need("mpi4py", "strace")
    slowly = "strace -qq -o /dev/null -e trace=unlink -e inject=unlink:delay_enter=400000"
    window = "from mpi4py import MPI; MPI.Win.Allocate_shared(8, comm=MPI.COMM_WORLD).Free()"
    python = "/usr/bin/python3", "-c", window
    result = start.run("-n", 2, *python, ":", "-n", 1, *slowly.split(), *python)
    assert (result.status, result.stderr) == (0, "")
