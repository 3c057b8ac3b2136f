"""libupmi in one process with an MPI library, and with itself."""

import pytest

import peers

# M and m init and finalize MPI, U and u a client, and V and v another.
ORDERS = ["UuMm", "UMum", "UMmu", "MUum", "MUmu", "MmUu"]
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
    orders = ["UMum", "UMmu", "MUum", "MUmu", "UVMumv"]
    found = outcomes(lambda order: run(*mpirun, order), orders)
    assert found == dict.fromkeys(orders, (0, BOTH_WORKED))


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
    refused = ["UMmu", "MUmu", "MmUu"] if mpi == "mpich" else []
    check_shared_connection(found, dict.fromkeys(refused, "MPI_Finalize"))


@pytest.mark.parametrize("methods", ["", "^libpmi"])
def test_slurms_one_connection_is_shared_where_it_can_be(slurm, program, methods):
    """Slurm's libpmi has a way of its own to srun."""
    srun = ["srun", "--mpi=pmi2", "-n", 2, program("mpich")]
    found = outcomes(lambda order: slurm.run(*srun, order, env={"UPMI_METHODS": methods}), ORDERS)
    refusals = {"MUmu": "MPI_Finalize"}
    if methods:
        refusals["MmUu"] = "MPI_Finalize"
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
