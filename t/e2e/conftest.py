"""Fixtures for the end-to-end tests, which see upmi as a user does.

    UPMI_BUILD_DIR=build /usr/bin/python3 -m pytest t/e2e -k abort

    def test_abort_gives_its_code(run, upmi, probe):
        result = run(upmi, "start", "-n", 4, probe, "init", "2:abort=7", "barrier")
        assert result.status == 7

Tests run several at a time, each in a folder of its own. The modules of t/support can be imported.
"""

import fcntl
import functools
import os
from pathlib import Path
import re
import shutil
import subprocess
import tempfile
from types import SimpleNamespace
import uuid

import pytest

import harness
from pairings import PAIRINGS, Pairing
import peers
from places import Cluster, Launcher, Place

SOURCE = Path(__file__).resolve().parents[2]
LAUNCHER_VARIABLES = ("PMI_", "PMIX_", "UPMI_", "SLURM_", "OMPI_", "HYDRA_", "MPI_LOCAL")
SCHEDULER_VARIABLES = ("PBS_", "LSB_", "PE_HOSTFILE", "I_MPI_", "PRTE_", "MPIEXEC_")
PLACEMENT_VARIABLES = ("HWLOC_", "OMP_", "MKL_", "OPENBLAS_", "CUDA_", "ROCR_", "HIP_", "ZE_")
# A test that has one of these as a fixture or as a parameter is slow.
SLOW = {"cluster", "hosts", "ssh", "slurm", "mpi", "compile_mpi"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        words = {*item.fixturenames, *re.split(r"[][-]", item.name)}
        if words & SLOW or item.get_closest_marker("alone"):
            item.add_marker("slow")
    # Each of these makes every other worker finish its test and wait, so they come together.
    items.sort(key=lambda item: item.get_closest_marker("alone") is not None)


@pytest.fixture(scope="session")
def source_dir():
    """The top of the checkout."""
    return SOURCE


@pytest.fixture(scope="session")
def build_dir():
    """The build under test: UPMI_BUILD_DIR, or build/."""
    return harness.built_upmi().parents[1]


@pytest.fixture(scope="session")
def upmi():
    """The path of the built command."""
    path = harness.built_upmi()
    if not path.exists():
        pytest.fail(f"{path} does not exist: build it, or set UPMI_BUILD_DIR", pytrace=False)
    return str(path)


@pytest.fixture(scope="session")
def need():
    """need("slurm", "nft"): skip unless these are here, or fail when CI=true. See peers.PEERS."""
    return peers.need


@pytest.fixture(scope="session")
def probe(tmp_path_factory):
    """A scriptable plain PMI-1 rank: see t/support/probe.c."""
    return harness.build("probe", tmp_path_factory.mktemp("probe"))


@pytest.fixture(scope="session")
def probe_pmix(tmp_path_factory):
    """The same rank, speaking PMIx."""
    peers.need("pmix")
    return harness.build("probe", tmp_path_factory.mktemp("probe"), pmix=True)


@pytest.fixture(scope="session")
def compile_c(tmp_path_factory):
    """compile_c(source, *flags, compiler="cc") builds once and returns the program's path.

    A relative `source` is looked for in t/e2e/programs.
    """

    @functools.cache
    def compile_once(source, *flags, compiler="cc"):
        source = Path(__file__).parent / "programs" / source
        program = tmp_path_factory.mktemp("program") / source.stem
        subprocess.run([compiler, "-O1", f"-I{SOURCE}", "-o", program, source, *flags], check=True)
        return str(program)

    return compile_once


@pytest.fixture(scope="session")
def with_libupmi(build_dir):
    """The flags that build a program against the libupmi under test."""
    library = build_dir / "libupmi"
    return f"-I{SOURCE}/libupmi/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lupmi"


@pytest.fixture(scope="session")
def compile_mpi(compile_c):
    """compile_mpi("mpich" or "openmpi", source, *flags): compile_c with Debian's MPI."""

    def compile_with(mpi, source, *flags):
        peers.need(mpi)
        return compile_c(source, *flags, compiler=f"mpicc.{mpi}")

    return compile_with


@pytest.fixture
def build_for(job_env, compile_c, compile_mpi):
    """build_for(library, source, *flags): the program for an MPI. Jobs get its settings."""

    def build(name, source, *more):
        if name not in peers.CONDA_MPIS:
            return compile_mpi(name, source, *more)
        package, settings = peers.CONDA_MPIS[name]
        prefix = peers.conda_peer(package)
        flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
        if name == "intel":
            # The runtime comes without headers, and has MPICH's ABI.
            peers.need("mpich")
            flags += [flag for flag in harness.pkg_config("mpich") if flag.startswith("-I")]
            settings = {"I_MPI_ROOT": str(prefix)}
        job_env.update(settings)
        return compile_c(source, *flags, *more)

    return build


@pytest.fixture
def job_env():
    """The environment that jobs start from: ours, without any launcher's variables."""
    unwanted = LAUNCHER_VARIABLES + SCHEDULER_VARIABLES + PLACEMENT_VARIABLES
    env = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)}
    # It would hide lost output, and make two writes of a print, which other launchers interleave.
    env.pop("PYTHONUNBUFFERED", None)
    env["RES_OPTIONS"] = "attempts:0"  # No made-up host's name goes to a name server.
    # Tests run side by side as one user. The launches of one test still heed each other's claims.
    env["UPMI_CLAIM_GROUP"] = uuid.uuid4().hex
    # For Open MPI's own mpirun, as a peer.
    return env | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@pytest.fixture
def here(tmp_path, job_env):
    """This machine, as a places.Place."""
    place = Place(tmp_path, job_env)
    yield place
    place.close()


@pytest.fixture
def run(here):
    """run(*argv, env={}, input=, timeout=60, may_leave=False, **popen) runs a command in tmp_path.

    Returns its status, stdout, stderr and raw_stdout. A hang or a survivor fails the test.
    """
    return here.run


@pytest.fixture
def spawn(here):
    """Like run, but returns the running job: pid, members(), await_output(text), wait()."""
    return here.spawn


@pytest.fixture
def start(here, upmi):
    """`upmi start` on this machine: start.run("-n", 4, ...) and start.spawn(...)."""
    return Launcher(here, upmi, "start")


@pytest.fixture(params=["one-host", "brokers", "ssh"])
def launcher(request, upmi):
    """Like start, in turn on one host, on two brokers, and on two hosts reached by ssh."""
    if request.param == "ssh":
        return Launcher(request.getfixturevalue("hosts"), upmi, "start", "--hosts", "node1,node2")
    brokers = ["-n", 2, upmi, "broker"] if request.param == "brokers" else []
    return Launcher(request.getfixturevalue("here"), upmi, "start", *brokers)


@pytest.fixture(params=PAIRINGS)
def pairing(request):
    """Each launcher and method of libupmi in turn, or those of pairings.on()."""
    return Pairing(request.param, request)


@pytest.fixture(scope="session", autouse=True)
def keep_open_mpis_folder():
    """An mpirun of Open MPI 4 removes the folder if it is empty, even as another mpirun starts."""
    host = os.uname().nodename.partition(".")[0]
    filler = Path(tempfile.gettempdir(), f"ompi.{host}.{os.geteuid()}", f"tests.{os.getpid()}")
    filler.mkdir(parents=True, exist_ok=True)
    yield
    shutil.rmtree(filler, ignore_errors=True)


@pytest.fixture(autouse=True)
def take_turns(request, tmp_path_factory):
    """Give a test marked `alone` the machine. The gate keeps others from overtaking it."""
    shared = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):
        shared = shared.parent
    alone = request.node.get_closest_marker("alone")
    with open(shared / "room.lock", "w") as room:
        with open(shared / "gate.lock", "w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            fcntl.flock(room, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


@pytest.fixture
def open_folder():
    """A short-named folder that any user may write, which tmp_path is not."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.chmod(name, 0o777)
        yield Path(name)


@pytest.fixture
def unprivileged(build_dir, open_folder, probe):
    """Copies of upmi and the probe, and a prefix that runs them as a user with no other process."""
    peers.need("root")
    skip = shutil.ignore_patterns("*.p", "*.a")
    for part in ("cli", "libupmi", "plugins", "server"):
        shutil.copytree(build_dir / part, open_folder / part, symlinks=True, ignore=skip)
    user = 1_000_000 + os.getpid()
    return SimpleNamespace(
        upmi=str(open_folder / "cli" / "upmi"),
        folder=open_folder,
        probe=shutil.copy(probe, open_folder),
        prefix=["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        + ["env", f"--chdir={open_folder}", f"HOME={open_folder}", f"TMPDIR={open_folder}"],
    )


@pytest.fixture(scope="session")
def spare_clusters():
    """The clusters that this worker's earlier tests left as they found them, by command."""
    spare = {}
    yield spare
    for place in spare.values():
        place.shut_down()


@pytest.fixture
def cluster(request, spare_clusters, tmp_path, job_env):
    """cluster("with-hosts", 4) is a places.Cluster that no other test uses meanwhile."""
    lent = {}
    failures = request.session.testsfailed

    def borrow(script, *options):
        peers.need("root", "namespaces", "slurm" if script == "with-slurm" else "sshd")
        argv = str(harness.HERE / script), *map(str, options)
        lent[argv] = spare_clusters.pop(argv, None) or Cluster(argv, tmp_path, job_env)
        lent[argv].hand_over(tmp_path)
        return lent[argv]

    yield borrow
    for argv, place in lent.items():
        if request.session.testsfailed == failures and place.is_as_new():
            place.close()
            spare_clusters[argv] = place
        else:
            place.shut_down()


@pytest.fixture
def slurm(cluster):
    """A real, private Slurm of node0 to node3: slurm.run("srun", ...) and slurm.spawn(...)."""
    return cluster("with-slurm", "-N", 4)


@pytest.fixture
def hosts(cluster):
    """Private hosts node0 to node3 with real sshd. hosts.run and hosts.spawn run on node0."""
    return cluster("with-hosts", 4)


@pytest.fixture
def script(tmp_path):
    """script(name, body) writes a bash script, and returns its path."""

    def write(name, body):
        path = tmp_path / name
        path.write_text(f"#!/bin/bash\n{body}\n")
        path.chmod(0o755)
        return path

    return write
