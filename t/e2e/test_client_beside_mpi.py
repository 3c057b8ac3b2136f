"""libupmi in one process with an MPI library, and with itself."""

import pytest

import harness
import peers

# M and m init and finalize MPI, U and u a client, and V and v another. S opens sockets.
ORDERS = ["UuMm", "UMum", "UMmu", "MUum", "MUmu", "MmUu", "MmSUu"]
BOTH_WORKED = "mpi=1 upmi=1\n"


@pytest.fixture
def program(build_for, with_libupmi):
    return lambda mpi: build_for(mpi, "beside_mpi.c", *with_libupmi)


def outcomes(run, orders):
    results = {order: run(order) for order in orders}
    return {order: (result.status, result.stdout) for order, result in results.items()}


@pytest.mark.parametrize("mpi", ["mpich", "openmpi", *peers.CONDA_MPIS])
def test_every_order_works_under_upmi(start, program, mpi):
    orders = [*ORDERS, "UVMumv", "UuMVvmUu"]
    found = outcomes(lambda order: start.run("-n", 2, program(mpi), order), orders)
    assert found == dict.fromkeys(orders, (0, BOTH_WORKED))


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_it_works_across_hosts_and_behind_a_script(launcher, program, mpi):
    wrapped = ["sh", "-c", '"$@"; exit $?', "sh", program(mpi)]
    result = launcher.run("-n", 2, *wrapped, "UMVmuv", env={"UCX_TLS": "self,tcp"})
    assert (result.status, result.stdout) == (0, BOTH_WORKED)


def test_a_static_libupmi_works_too(start, compile_mpi, source_dir, build_dir):
    static = [f"-I{source_dir}/libupmi/include", f"{build_dir}/libupmi/libupmi.a", "-lstdc++"]
    built = compile_mpi("mpich", "beside_mpi.c", *static, "-lm")
    found = outcomes(lambda order: start.run("-n", 2, built, order), ORDERS)
    assert found == dict.fromkeys(ORDERS, (0, BOTH_WORKED))


def test_every_order_works_under_open_mpis_mpirun(run, program):
    mpirun = ["mpirun.openmpi", "--oversubscribe", "-n", 2, program("openmpi")]
    orders = [*ORDERS, "UVMumv"]
    found = outcomes(lambda order: run(*mpirun, order), orders)
    assert found == dict.fromkeys(orders, (0, BOTH_WORKED))
    assert run(*mpirun, "Uu").status == 0


def check_shared_connection(found, refusals):
    """Where the two cannot share, libupmi says why, and MPI goes on."""
    for order, (status, output) in found.items():
        if order in refusals:
            assert (order, status, output[:6]) == (order, 0, "mpi=1 ")
            assert refusals[order] in output
        else:
            assert (order, status, output) == (order, 0, BOTH_WORKED)


@pytest.mark.parametrize("mpi", ["mpich", "mpich5"])
def test_hydras_one_connection_is_shared_where_it_can_be(run, program, mpi):
    hydra = "mpiexec.hydra" if mpi == "mpich" else peers.conda_peer("mpich") / "bin/mpiexec"
    found = outcomes(lambda order: run(hydra, "-n", 2, program(mpi), order), ORDERS)
    # MPICH 5 keeps the connection until the process exits.
    refused = ["UMmu", "MUmu", "MmUu", "MmSUu"] if mpi == "mpich" else []
    check_shared_connection(found, dict.fromkeys(refused, "MPI_Finalize"))


def test_a_program_can_say_that_it_never_starts_mpi(run, program):
    hydra = ["mpiexec.hydra", "-pmi-port", "-n", 2, program("mpich"), "Uu"]
    assert run(*hydra, env={"UPMI_BESIDE_MPI": "0"}).stdout == "mpi=0 upmi=1\n"
    naming_the_method = ["mpiexec.hydra", "-n", 2, program("mpich"), "UuMm"]
    assert run(*naming_the_method, env={"UPMI_METHODS": "simple"}).stdout == BOTH_WORKED


def test_a_static_mpich_is_noticed(run, need, compile_c, with_libupmi):
    need("mpich")
    flags = harness.pkg_config("mpich")
    static = [flag.replace("-lmpich", "-l:libmpich.a") for flag in flags]
    built = compile_c("beside_mpi.c", *with_libupmi, *static, "-lm")
    orders = ["UuMm", "UMum", "MUum"]
    found = outcomes(lambda order: run("mpiexec.hydra", "-n", 2, built, order), orders)
    check_shared_connection(found, {})


def test_hydra_in_an_allocation_is_not_taken_for_slurm(slurm, program):
    hydra = ["salloc", "-N", 2, "mpiexec.hydra", "-n", 2, program("mpich"), "UMum"]
    result = slurm.run(*hydra, env={"SLURM_MPI_TYPE": "pmi2", "UPMI_METHODS": "^libpmi"})
    assert (result.status, result.stdout) == (0, BOTH_WORKED)


def test_a_program_may_leave_the_finalize_to_mpi(start, program):
    found = outcomes(lambda order: start.run("-n", 2, program("mpich"), order), ["MUm", "UMm"])
    assert set(found.values()) == {(0, BOTH_WORKED)}


def test_without_the_connector_the_two_take_turns(start, program):
    wrapped = ["-n", 2, "bash", "-c", 'exec "$@" 18<&-', "bash", program("mpich")]
    found = outcomes(lambda order: start.run(*wrapped, order), ["UuMm", "UMum", "MUum"])
    assert set(found.values()) == {(0, BOTH_WORKED)}


@pytest.mark.parametrize("methods", ["", "^libpmi"])
def test_slurms_one_connection_is_shared_where_it_can_be(slurm, program, methods):
    """Slurm's libpmi has a way of its own to srun."""
    srun = ["srun", "--mpi=pmi2", "-n", 2, program("mpich")]
    found = outcomes(lambda order: slurm.run(*srun, order, env={"UPMI_METHODS": methods}), ORDERS)
    refusals = {"MUmu": "MPI_Finalize"}
    if methods:
        refusals["MmUu"] = refusals["MmSUu"] = "MPI_Finalize"
        refusals |= dict.fromkeys(["UuMm", "UMum", "UMmu"], "would not answer a later MPI_Init")
    check_shared_connection(found, refusals)


@pytest.mark.parametrize("order", ["UVuv", "UVvu"])
@pytest.mark.parametrize("under", ["upmi", "upmi-pmix", "hydra", "openmpi", "slurm"])
def test_two_clients_overlap(request, upmi, program, under, order):
    place = request.getfixturevalue("slurm" if under == "slurm" else "here")
    command = {
        "upmi": [upmi, "start"],
        "upmi-pmix": [upmi, "start", "--pmi=pmix"],
        "hydra": ["mpiexec.hydra"],
        "openmpi": ["mpirun.openmpi", "--oversubscribe"],
        "slurm": ["srun", "--mpi=pmi2"],
    }[under]
    result = place.run(*command, "-n", 2, program("openmpi"), order)
    assert (result.status, result.stdout) == (0, "mpi=0 upmi=1\n")
