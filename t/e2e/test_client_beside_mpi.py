"""libupmi in one process with an MPI library, and with itself."""

import re
import subprocess
import sys

import pytest

import harness
from pairings import on
import peers

# M and m init and finalize MPI, U and u a client, and V and v another. See beside_mpi.c.
ORDERS = ["UuMm", "UMum", "UMmu", "MUum", "MUmu", "MmUu", "MmSUu"]
BOTH_WORKED = "mpi=1 upmi=1\n"


@pytest.fixture
def program(build_for, with_libupmi):
    return lambda mpi: build_for(mpi, "beside_mpi.c", *with_libupmi)


@pytest.fixture
def loading(build_for, compile_c, with_libupmi):
    """The same program, which links no MPI and loads one at its first M."""

    def build(mpi):
        part = build_for(mpi, "beside_mpi_part.c", "-shared", "-fPIC")
        return "env", f"MPI_PART={part}", compile_c("beside_mpi.c", "-DLOADS_MPI", *with_libupmi)

    return build


@pytest.fixture
def closes_in_finalize(run, program):
    """Whether an MPICH closes its connection in MPI_Finalize. Newer ones wait for exit(3)."""

    def ask(mpi):
        answers = set(run(launcher_of(mpi), "-n", 2, program(mpi), "MmO").stdout.split())
        assert answers in ({"open"}, {"closed"})
        return answers == {"closed"}

    return ask


def launcher_of(mpi):
    if mpi in ("mpich", "intel", "openmpi"):
        return "mpirun.openmpi" if mpi == "openmpi" else "mpiexec.hydra"
    return peers.conda_peer(peers.CONDA_MPIS[mpi][0]) / "bin/mpiexec"


def on_slurm(mpi):
    """As sites set Intel MPI up for srun, where it then speaks PMI-2."""
    if mpi != "intel":
        return []
    peers.need("libpmi2")
    library = subprocess.check_output(["cc", "-print-file-name=libpmi2.so"], text=True).strip()
    return ["env", f"I_MPI_ROOT={peers.conda_peer('impi_rt')}", f"I_MPI_PMI_LIBRARY={library}"]


def run_two(pairing, *argv):
    return pairing.place.run(*pairing.command[:-1], 2, *argv)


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


@pytest.mark.parametrize("mpi", ["openmpi", "openmpi5"])
def test_every_order_works_under_open_mpis_mpirun(run, program, mpi):
    mpirun = [launcher_of(mpi), "--oversubscribe", "-n", 2, program(mpi)]
    orders = [*ORDERS, "UVMumv"]
    found = outcomes(lambda order: run(*mpirun, order), orders)
    assert found == dict.fromkeys(orders, (0, BOTH_WORKED))


@pytest.mark.parametrize(
    "launcher, mpi",
    [
        (["mpirun.openmpi", "--oversubscribe"], "openmpi"),
        (["openmpi5", "--oversubscribe"], "openmpi5"),
        (["srun", "--mpi=pmix"], "openmpi"),
        (["srun", "--mpi=pmi2"], "mpich"),
        (["mpiexec.hydra"], "mpich"),
        (["mpiexec.hydra", "-pmi-port"], "mpich"),
    ],
    ids=["openmpi", "openmpi5", "slurm-pmix", "slurm-pmi2", "hydra", "hydra-port"],
)
def test_mpi_may_be_loaded_later(request, loading, launcher, mpi):
    """With L, one rank is starting MPI by the time that the other finalizes its client."""
    place = request.getfixturevalue("slurm" if launcher[0] == "srun" else "here")
    if mpi == "openmpi5":
        launcher = [launcher_of(mpi), *launcher[1:]]
    orders = ["ULuMm", "UMmu"]
    found = outcomes(lambda order: place.run(*launcher, "-n", 2, *loading(mpi), order), orders)
    assert found == dict.fromkeys(orders, (0, BOTH_WORKED))


@pytest.mark.parametrize("mpi", ["openmpi", "openmpi5"])
def test_mpi_may_be_loaded_later_by_a_program_that_has_libpmix(run, loading, mpi):
    """Symbols are then looked for in libpmix before they are in libupmi's plugin."""
    env, part, program = loading(mpi)
    libraries = subprocess.check_output(["ldd", part.partition("=")[2]], text=True)
    libpmix = re.findall(r"libpmix\S* => (\S+)", libraries) or ["libpmix.so.2"]
    mpirun = launcher_of(mpi), "--oversubscribe", "-n", 2
    result = run(*mpirun, env, f"LD_PRELOAD={libpmix[0]}", part, program, "UMum")
    assert (result.status, result.stdout) == (0, BOTH_WORKED)


@on("hydra", "hydra5", "hydra-port", "slurm-simple", "slurm-pmix", "openmpi", "openmpi5")
def test_mpi_may_be_linked_and_never_used(pairing, program):
    """The finalize counts, however the process ends. Rank 1 is still at work by then."""
    built = program("openmpi" if pairing.method == "pmix" else "mpich")
    for order in ("Uu", "UuLQ", "UuLE"):
        result = run_two(pairing, built, order)
        assert (order, result.status, result.stdout) == (order, 0, "mpi=0 upmi=1\n")
        assert result.stderr == ""


@pytest.mark.parametrize("mpi", ["mpich", "intel"])
def test_a_rank_that_links_mpi_meets_one_that_does_not(slurm, program, loading, mpi):
    linked = " ".join([*on_slurm(mpi), program(mpi)])
    script = f"[ $PMI_RANK = 0 ] && exec {linked} Uu; exec {' '.join(loading('mpich'))} Uu"
    result = slurm.run("srun", "--mpi=pmi2", "-n", 2, "sh", "-c", script)
    assert (result.status, result.stdout) == (0, "mpi=0 upmi=1\n")


def check_shared_connection(found, refusals):
    """Where the two cannot share, libupmi says why, and MPI goes on."""
    for order, (status, output) in found.items():
        if order in refusals:
            assert (order, status, output[:6]) == (order, 0, "mpi=1 ")
            assert refusals[order] in output
        else:
            assert (order, status, output) == (order, 0, BOTH_WORKED)


@pytest.mark.parametrize("mpi", ["mpich", "mpich5", "mvapich-pmi2", "intel"])
def test_hydras_one_connection_is_shared(run, program, closes_in_finalize, mpi):
    orders = [*ORDERS, "UuMmVv"]
    found = outcomes(lambda order: run(launcher_of(mpi), "-n", 2, program(mpi), order), orders)
    refused = ["MmUu", "MmSUu"] if closes_in_finalize(mpi) else []
    check_shared_connection(found, dict.fromkeys(refused, "first client before MPI_Finalize"))


def test_a_second_connection_to_hydras_port_is_refused(run, program):
    hydra = ["mpiexec.hydra", "-pmi-port", "-n", 2, program("mpich")]
    found = outcomes(lambda order: run(*hydra, order), ["MUum"])
    check_shared_connection(found, {"MUum": "first client before MPI_Init"})


@on("hydra", "slurm-simple")
@pytest.mark.parametrize("order", ["UMA", "UuMC"])
def test_mpis_abort_passes_the_relay(pairing, program, order):
    result = run_two(pairing, program("mpich"), order)
    assert result.status != 0
    assert order == "UuMC" or pairing.launcher == "srun" or result.status == 9


@on("hydra", "hydra5")
@pytest.mark.parametrize("order", ["UuMF", "MUuF", "UuUF"])
def test_a_clients_finalize_does_not_hide_a_failure_from_hydra(pairing, program, order):
    """Hydra 5 hangs if it reaps a failed rank before it has seen the end of that rank's connection,
    whatever the program. So a wrapper that has let go of the connection outlives the failure,
    and the job ends only if Hydra has noticed. Hydra 4.2 then exits with 0 at times, whatever the
    program."""
    built = program("mpich5" if pairing.launcher == "hydra5" else "mpich")
    wrapper = "bash", "-c", '"$@" & exec {PMI_FD}<&-; wait $! || exec sleep 600', "wrapper"
    assert run_two(pairing, *wrapper, built, order).stdout != BOTH_WORKED


@on("hydra", "slurm-simple")
@pytest.mark.parametrize("order", ["MWUum", "UMWmu"])
def test_workers_are_refused_and_do_no_harm(pairing, program, order):
    result = run_two(pairing, program("mpich"), order)
    assert (result.status, result.stdout) == (0, BOTH_WORKED)


@pytest.mark.parametrize("mpi", ["mpich5", "intel"])
def test_workers_are_refused_beside_other_mpi_libraries(run, program, mpi):
    result = run(launcher_of(mpi), "-n", 2, program(mpi), "MWUum")
    assert (result.status, result.stdout) == (0, BOTH_WORKED)


def test_a_fork_after_the_finalize_of_mpich_5_is_refused(run, program):
    result = run(launcher_of("mpich5"), "-n", 2, program("mpich5"), "MmKU")
    assert "has joined the job as this rank" in result.stdout


@on("hydra")
def test_a_parent_that_has_only_loaded_mpi_has_not_joined(pairing, program, loading):
    assert run_two(pairing, program("mpich"), "KMUum").stdout == BOTH_WORKED
    # As a profiler's library does, which links MPI.
    wrapper = ["env", "LD_PRELOAD=libmpich.so.12", "sh", "-c", '"$@"; exit $?', "sh"]
    assert run_two(pairing, *wrapper, *loading("mpich"), "Uu").stdout == "mpi=0 upmi=1\n"


@on("hydra", "slurm-simple")
def test_a_subreaper_gets_no_keeper_to_wait_for(pairing, program, loading, closes_in_finalize):
    result = run_two(pairing, *loading("mpich"), "RUuNLQ")
    assert (result.status, result.stdout) == (0, "mpi=0 upmi=1\n")
    # _exit would skip the finalize of an MPICH that waits for exit(3), with or without a client.
    ending = "LQ" if closes_in_finalize("mpich") else ""
    result = run_two(pairing, program("mpich"), "RUuNMm" + ending)
    assert (result.status, result.stdout) == (0, BOTH_WORKED)


@on("hydra")
@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$@"; exit $?', "sh"]], ids=["pid1", "pid2"])
def test_in_a_container_the_finalize_does_not_wait(pairing, loading, wrapper):
    """The kernel would kill a keeper together with the rank."""
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", *wrapper]
    result = run_two(pairing, *container, *loading("mpich"), "UuLQ")
    assert (result.status, result.stdout) == (0, "mpi=0 upmi=1\n")
    assert "keep the first client" in run_two(pairing, *container, *loading("mpich"), "UuU").stdout
    result = run_two(pairing, *container, *loading("mpich"), "UuM")
    assert "call MPI_Init before the last client's finalize" in result.stderr


def test_a_launcher_inside_a_task_of_srun_is_not_taken_for_slurm(slurm, source_dir, upmi):
    inner = [sys.executable, source_dir / "t/e2e/programs/pmi1_launcher.py", 2]
    result = slurm.run("srun", "--mpi=pmi2", "-n", 1, *inner, upmi, "pmi", "info")
    assert (result.status, result.stdout.count("size=2 method=simple")) == (0, 2)


def test_mpis_exit_does_not_overtake_its_abort(run, program):
    """MPI_Abort returns in MPICH 5, and this program then exits."""
    assert run(launcher_of("mpich5"), "-n", 2, program("mpich5"), "UMA").status == 9


def test_a_spawn_passes_the_relay(run, build_for, with_libupmi):
    built = build_for("mpich5", "beside_mpi.c", *with_libupmi)
    env = {"MPIR_CVAR_CH4_NETMOD": "ofi"}
    result = run(launcher_of("mpich5"), "-n", 2, built, "UMPmu", env=env)
    assert (result.status, result.stdout) == (0, BOTH_WORKED)


def test_a_static_mpich_is_noticed(run, need, compile_c, with_libupmi):
    need("mpich")
    flags = harness.pkg_config("mpich")
    static = ["-l:libmpich.a" if flag == "-lmpich" else flag for flag in flags]
    static = [flag for flag in static if flag != "-lmpichfort"]
    built = compile_c("beside_mpi.c", *with_libupmi, *static, "-lm")
    orders = ["UuMm", "UMum", "MUum"]
    found = outcomes(lambda order: run("mpiexec.hydra", "-n", 2, built, order), orders)
    check_shared_connection(found, {})


def test_hydra_in_an_allocation_is_not_taken_for_slurm(slurm, program):
    hydra = ["salloc", "-N", 2, "mpiexec.hydra", "-n", 2, program("mpich"), "UMum"]
    result = slurm.run(*hydra, env={"SLURM_MPI_TYPE": "pmi2", "UPMI_METHODS": "^libpmi"})
    assert (result.status, result.stdout) == (0, BOTH_WORKED)


@pytest.mark.parametrize("order", ["MUm", "UMm"])
def test_mpis_finalize_does_not_stand_for_a_clients(start, program, order):
    result = start.run("-n", 2, program("mpich"), order)
    assert result.status == 1
    assert "without finalizing" in result.stderr


@on("hydra")
def test_a_client_left_open_does_not_hold_mpis_finalize_back(pairing, program):
    """Hydra would kill the other ranks without a word."""
    found = outcomes(lambda order: run_two(pairing, program("mpich"), order), ["MUm", "UMm"])
    assert set(found.values()) == {(0, BOTH_WORKED)}


def test_without_the_connector_the_two_take_turns(start, program):
    wrapped = ["-n", 2, "bash", "-c", 'exec "$@" 18<&-', "bash", program("mpich")]
    found = outcomes(lambda order: start.run(*wrapped, order), ["UuMm", "UMum", "MUum"])
    assert set(found.values()) == {(0, BOTH_WORKED)}


@pytest.mark.parametrize("mpi", ["mpich", "intel"])
def test_slurms_one_connection_is_shared(slurm, program, closes_in_finalize, mpi):
    srun = ["srun", "--mpi=pmi2", "-n", 2, *on_slurm(mpi), program(mpi)]
    env = {"UPMI_METHODS": "^libpmi"}
    found = outcomes(lambda order: slurm.run(*srun, order, env=env), ORDERS)
    refused = ["MmUu", "MmSUu"] if closes_in_finalize(mpi) else []
    check_shared_connection(found, dict.fromkeys(refused, "first client before MPI_Finalize"))


def test_slurms_libpmi_serves_a_client_that_comes_after_mpi(slurm, program):
    result = slurm.run("srun", "--mpi=pmi2", "-n", 2, program("mpich"), "MmUu")
    assert (result.status, result.stdout) == (0, BOTH_WORKED)


def test_a_wire_version_that_slurm_cannot_serve_is_refused_with_a_cure(slurm, program):
    """This MPICH ignores the variable, which libupmi can learn only once MPI has started."""
    srun = ["srun", "--mpi=pmi2", "-n", 2, "env", "MPIR_CVAR_PMI_VERSION=2", program("mpich")]
    if slurm.run(*srun, "Mm").status != 0:
        peers.missing("an MPICH that ignores MPIR_CVAR_PMI_VERSION")
    result = slurm.run(*srun, "UMmu")
    assert result.status != 0
    assert "call MPI_Init before the first client is made, or set UPMI_METHODS=" in result.stderr
    assert slurm.run(*srun, "MUum").stdout == BOTH_WORKED
    assert slurm.run(*srun, "UMmu", env={"UPMI_METHODS": "libpmi"}).stdout == BOTH_WORKED


def test_a_static_libupmi_works_under_pmix(run, compile_mpi, source_dir, build_dir):
    static = [f"-I{source_dir}/libupmi/include", f"{build_dir}/libupmi/libupmi.a", "-lstdc++"]
    built = compile_mpi("openmpi", "beside_mpi.c", *static, "-lm")
    mpirun = ["mpirun.openmpi", "--oversubscribe", "-n", 2, built]
    env = {"UPMI_PLUGIN_PATH": build_dir / "plugins"}
    found = outcomes(lambda order: run(*mpirun, order, env=env), ["UuMm", "MUmu"])
    assert set(found.values()) == {(0, BOTH_WORKED)}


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
