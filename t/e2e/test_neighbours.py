"""Good manners towards other launchers: above us, beneath us, and through a mock of Flux's PMI."""

import sys

import pytest


@pytest.fixture
def only_pmi1(source_dir):
    return [sys.executable, source_dir / "t/e2e/programs/pmi1_launcher.py"]


@pytest.fixture
def on_drop_in(compile_c, source_dir, build_dir):
    folder = build_dir / "libupmi/compat"
    flags = [f"-I{source_dir}/libupmi/compat/include", f"-L{folder}", f"-Wl,-rpath,{folder}"]
    return lambda api: compile_c(f"lib{api}_user.c", *flags, f"-l{api}")


def test_an_abort_gives_flux_its_reason(run, only_pmi1, upmi):
    result = run(*only_pmi1, 2, upmi, "pmi", "barrier", "--abort=1")
    assert (result.status, result.stdout) == (1, "abort 1, because: as --abort asked\n")


def test_the_libpmi2_drop_in_works_over_pmi1(run, only_pmi1, on_drop_in):
    result = run(*only_pmi1, 2, on_drop_in("pmi2"))
    assert (result.status, result.stderr) == (0, "")
    assert sorted(result.stdout.splitlines()) == [
        "rank 0 of 2, between r1 and r1", "rank 1 of 2, between r0 and r0"
    ]


def test_the_libpmi2_drop_in_takes_null_for_outputs(start, on_drop_in):
    result = start.run("-n", 2, on_drop_in("pmi2"), "null-outputs")
    assert (result.status, result.stdout) == (0, "found value\n" * 2)


@pytest.mark.parametrize("api", ["pmi", "pmi2"])
def test_a_job_of_one_answers_its_own_gets(slurm, on_drop_in, upmi, api):
    """Slurm's libpmi keeps no store for a single task."""
    result = slurm.run("srun", "--mpi=none", "-n", 1, upmi, "pmi", "exchange")
    assert result.status == 0
    assert slurm.run("srun", "--mpi=pmi2", "-n", 1, on_drop_in(api)).status == 0


def test_a_launcher_that_is_a_rank_serves_its_own_ranks(start, only_pmi1, upmi):
    result = start.run("-n", 2, *only_pmi1, 3, upmi, "pmi", "info")
    assert result.status == 0
    assert result.stdout.count("size=3 method=simple") == result.stdout.count("job=mock") == 6


def test_a_lone_program_inside_such_a_launcher_is_alone(start, need, upmi):
    """Flux takes away the variables that it knows, and leaves ours."""
    need("pmix")
    clear = "unset ${!PMI_*} ${!PMIX_*}; exec 8<&-"
    lone = ["-n", 2, "bash", "-c", f"{clear}; exec {upmi} pmi info"]
    assert start.run(*lone).status == 1
    result = start.run("-x", "FLUX_URI=local:///nowhere", *lone)
    assert (result.status, result.stdout.count("rank=0 size=1 method=single")) == (0, 2)


@pytest.mark.parametrize("mpi, inner", [("mpich", "mpiexec.hydra"), ("openmpi", "mpirun.openmpi")])
def test_an_mpi_runs_under_its_own_launcher_inside_ours(start, compile_mpi, source_dir, mpi, inner):
    hello = compile_mpi(mpi, source_dir / "t/bench/hello.c")
    room = {"OMPI_MCA_rmaps_base_oversubscribe": "1"}  # Open MPI 4
    room["PRTE_MCA_rmaps_default_mapping_policy"] = ":oversubscribe"
    assert start.run("-n", 2, inner, "-n", 3, hello, 3, env=room).status == 0


@pytest.mark.parametrize("name", ["mpirun.sh", "mpirun"])
def test_a_script_with_a_launchers_name_is_none(start, compile_mpi, source_dir, script, name):
    hello = compile_mpi("openmpi", source_dir / "t/bench/hello.c")
    assert start.run("-n", 2, script(name, f"exec {hello} 2")).status == 0


@pytest.mark.parametrize("run_path", [[], ["-Wl,--disable-new-dtags,-rpath,{slurm}"]])
def test_a_program_that_links_slurms_libpmi_gets_the_drop_in(start, run, need, compile_c, run_path):
    need("libpmi")
    slurms = run("cc", "-print-file-name=libpmi.so.0").stdout.rpartition("/")[0]
    flags = [flag.format(slurm=slurms) for flag in run_path]
    result = start.run("-n", 2, compile_c("libpmi_user.c", "-I/usr/include/slurm", "-lpmi", *flags))
    assert result.status == 0
    assert result.stdout.count(" of 2, clique of 2") == 2


@pytest.mark.parametrize("emulator", ["valgrind", "qemu"])
def test_it_starts_ranks_under_an_emulator(run, need, upmi, probe, emulator):
    if emulator == "qemu":
        emulator = "qemu-" + run("uname", "-m").stdout.strip()
    need(emulator)
    under = ["valgrind", "-q", "--tool=none"] if emulator == "valgrind" else [emulator]
    assert run(*under, upmi, "start", "-n", 3, probe, "init", "barrier", "finalize").status == 0
    assert run(*under, upmi, "start", "-n", 20, upmi, "pmi", "exchange").status == 0
    result = run(*under, upmi, "start", "-n", 2, "--wdir", "/", "/etc/passwd")
    assert result.status == 126
