"""Unmodified MPI programs: Debian's MPICH, Open MPI and mpi4py, and those of `./dev peers`."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import peers
from messages import blamed, cause, said, sorted_lines
from places import Launcher

HELLO = "size=4 sum=6\n"
MPI4PY = "/usr/bin/python3", Path(__file__).parent / "programs" / "mpi_steps.py"
SCRIPT = "sh", "-c", '"$@"; exit $?', "wrapper"

OPEN_MPI = ["openmpi", "openmpi5"]
# Debian's MPICH is built on UCX, where it cannot spawn under any launcher.
SPAWNERS = ["mpich5", "mvapich", "mvapich-pmi2", "intel", *OPEN_MPI]


@pytest.fixture(params=["mpich", "openmpi", *peers.CONDA_MPIS])
def mpi(request, build_for):
    """mpi_steps.c, built for each library in turn."""
    return SimpleNamespace(name=request.param, program=build_for(request.param, "mpi_steps.c"))


@pytest.fixture(params=[1, 2], ids=["one-host", "brokers"])
def nodes(request):
    return request.param


@pytest.fixture
def mpiexec(here, upmi, nodes):
    brokers = ["-n", nodes, upmi, "broker"] if nodes > 1 else []
    return Launcher(here, upmi, "start", *brokers)


def abort_status(mpi):
    """What MPI_Abort(7) gives. Over PMI-2, MVAPICH sends -1 whatever the code."""
    return 255 if mpi.name == "mvapich-pmi2" else 7


def test_collectives_work_and_ranks_know_their_node(mpiexec, mpi, nodes):
    result = mpiexec.run("-n", 4, mpi.program, "collectives")
    assert (result.status, result.stdout) == (0, f"wrong=0 nodes={nodes}\n")


def test_behind_a_script(mpiexec, mpi):
    result = mpiexec.run("-n", 4, *SCRIPT, mpi.program)
    assert (result.status, result.stdout, said(result)) == (0, HELLO, [])


# The others shut the PMI socket down when they finalize.
@pytest.mark.parametrize("mpi", ["mpich5", "mvapich", *OPEN_MPI], indirect=True)
def test_a_script_runs_two_programs_in_a_row(start, mpi):
    result = start.run("-n", 4, "sh", "-c", f"{mpi.program} && {mpi.program}")
    assert (result.status, result.stdout) == (0, HELLO * 2)


def test_an_abort_gives_its_code(mpiexec, mpi):
    result = mpiexec.run("-n", 4, mpi.program, "abort", 7)
    assert (result.status, blamed(result)) == (abort_status(mpi), 3)
    assert "aborted with code" in cause(result)
    assert result.stdout == "last words\n"


def test_an_exit_before_init_ends_the_job(mpiexec, mpi):
    result = mpiexec.run("-n", 4, "sh", "-c", f"[ $UPMI_RANK = 2 ] || exec {mpi.program}")
    assert (result.status, blamed(result)) == (1, 2)


def test_each_program_of_a_job_has_its_appnum(start, mpi, nodes):
    hosts = ["--launcher=local", "--hosts=a,b"] if nodes > 1 else []
    program = mpi.program, "appnum"
    result = start.run(*hosts, "-n", 1, *program, ":", "-n", 2, *program, ":", "-n", 1, *program)
    wanted = [f"rank={rank} size=4 appnum={app}" for rank, app in enumerate([0, 1, 1, 2])]
    assert (result.status, sorted_lines(result)) == (0, wanted)


def test_a_published_name_reaches_every_host(mpiexec, mpi):
    result = mpiexec.run("-n", 4, mpi.program, "names")
    assert result.stdout == "before=missing\npublished=pier-39\nafter=missing\n"
    assert result.status == 0


@pytest.mark.parametrize("step", ["hello", "abort"])
def test_no_file_is_left(run, upmi, mpi, nodes, need, tmp_path, step):
    need("root", "namespaces")
    private = 'mount -t tmpfs none /dev/shm && "$@" >&2; s=$?; ls -A /dev/shm; exit $s'
    folder = tmp_path / ("long" * 50)
    folder.mkdir()
    launch = [upmi, "start", *(["-n", nodes, upmi, "broker"] if nodes > 1 else []), "-n", 4]
    argv = "unshare", "--mount", "sh", "-c", private, "sh", *launch, mpi.program, step, 7
    result = run(*argv, env={"TMPDIR": folder})
    assert result.status == (abort_status(mpi) if step == "abort" else 0)
    assert (result.stdout, list(folder.iterdir())) == ("", [])


@pytest.mark.parametrize("mpi", SPAWNERS, indirect=True)
class TestSpawn:
    def test_parents_and_children_join(self, mpiexec, mpi):
        result = mpiexec.run("-n", 2, mpi.program, "spawn")
        assert (result.status, result.stdout) == (0, "members=4\n")

    def test_an_abort_in_the_children_ends_the_whole_job(self, mpiexec, mpi):
        result = mpiexec.run("-n", 2, mpi.program, "spawn-abort", 7)
        assert result.status == abort_status(mpi)
        assert "spawned" in cause(result)

    def test_a_failed_spawn_is_an_error_to_its_caller(self, start, mpi):
        result = start.run("-n", 1, mpi.program, "spawn-program", "/no/such/program")
        assert (result.status, result.stdout) == (0, "spawn failed\n")
        assert "/no/such/program" in cause(result)


@pytest.mark.parametrize("mpi", OPEN_MPI, indirect=True)
class TestOpenMpi:
    def test_hidden_and_without_pmix_it_fails_aloud(self, start, mpi):
        result = start.run("--pmi=pmi", "-n", 2, *SCRIPT, mpi.program)
        assert result.status != 0
        assert "size=1" not in result.stdout
        assert "upmi-offers-this-job-no-PMIx" in result.stderr

    def test_under_brokers_that_mpirun_started(self, run, upmi, mpi, need):
        need("openmpi")
        outer = "mpirun.openmpi", "--oversubscribe", "-n", 2
        result = run(*outer, upmi, "broker", "-n", 4, mpi.program, "collectives")
        assert (result.status, result.stdout) == (0, "wrong=0 nodes=2\n")

    def test_on_hosts_that_take_turns_or_have_no_rank(self, start, upmi, mpi):
        brokers = "-n", 3, upmi, "broker"
        result = start.run(*brokers, "--map-by=node", "-n", 4, mpi.program, "collectives")
        assert (result.status, result.stdout) == (0, "wrong=0 nodes=3\n")
        result = start.run(*brokers, "-n", 2, mpi.program, "collectives")
        assert (result.status, result.stdout) == (0, "wrong=0 nodes=2\n")


def test_the_wrong_interface_is_refused_before_anything_starts(start, mpi):
    wrong = "--pmi=pmi" if mpi.name in OPEN_MPI else "--pmi=pmix"
    result = start.run(wrong, "-n", 2, mpi.program)
    assert (result.status, result.stdout) == (2, "")
    assert f"{wrong} does not offer" in cause(result)


def test_programs_of_two_families_are_refused(start, compile_mpi):
    mpich, openmpi = (compile_mpi(name, "mpi_steps.c") for name in ("mpich", "openmpi"))
    result = start.run(mpich, ":", openmpi)
    assert result.status == 2
    assert "one MPI" in cause(result)


@pytest.mark.parametrize("mpi", ["openmpi"], indirect=True)
def test_open_mpi_inside_a_slurm_step(slurm, upmi, mpi):
    result = slurm.run("srun", "--mpi=pmix", "-n", 1, upmi, "start", "-n", 4, mpi.program)
    assert (result.status, result.stdout) == (0, HELLO)


def test_mpi4py_needs_no_flag(mpiexec, need):
    need("mpi4py")
    result = mpiexec.run("-n", 4, *MPI4PY)
    assert (result.status, result.stdout) == (0, HELLO)


def test_mpi4py_aborts_with_its_code(mpiexec, need):
    need("mpi4py")
    result = mpiexec.run("-n", 4, *MPI4PY, "abort", 7)
    assert (result.status, blamed(result)) == (7, 3)
