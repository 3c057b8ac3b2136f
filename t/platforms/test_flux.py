"""Jobs in a real Flux. They need root, and flux on the PATH, since Debian has no package of it.

    UPMI_BUILD_DIR=build /usr/bin/python3 -m pytest t/platforms/test_flux.py
"""

import os
from pathlib import Path
import re
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest

import harness
from harness import arguments, eventually, status_field
from messages import cause, homes, said, sorted_lines
import peers
from places import Cluster

SOURCE = Path(__file__).resolve().parents[2]
PROGRAMS = SOURCE / "t/e2e/programs"
HOSTS = ["node0", "node1", "node2"]
ONE_EACH = "upmi", "start", "--ppn=1"
PATIENCE = 120


@pytest.fixture(scope="module")
def shared():
    """A folder that every user may read, with copies of upmi and of the tests' programs."""
    peers.need("flux", "root", "namespaces", "sshd", "hydra")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        harness.copy_product(folder)
        (folder / "cli/ssh").symlink_to("/bin/false")
        yield folder


@pytest.fixture(scope="module")
def job_env(shared):
    flux = Path(shutil.which("flux")).parent
    return {"PATH": f"{shared}/cli:{flux}:/usr/bin:/bin:/usr/sbin:/sbin", "LANG": "C.UTF-8"}


def start_cluster(job_env, folder, script, *words):
    """The script itself needs the real ssh, which the jobs' PATH hides."""
    argv = str(harness.HERE / script), *words
    return Cluster(argv, folder, job_env | {"PATH": job_env["PATH"].partition(":")[2]})


def start_instance(job_env, folder):
    """Hydra starts a Flux broker on each host. Each has a GPU of its own, in name only."""
    broker = f'PATH={job_env["PATH"]} CUDA_VISIBLE_DEVICES=$PMI_RANK exec flux start "$@"'
    hydra = "mpiexec.hydra", "-hosts", ",".join(HOSTS), "sh", "-c", broker, "sh"
    return start_cluster(job_env, folder, "with-hosts", "3", *hydra)


@pytest.fixture(scope="module")
def lasting_instance(job_env, shared):
    place = start_instance(job_env, shared)
    yield place
    place.shut_down()


@pytest.fixture
def flux(lasting_instance, tmp_path):
    """Commands run as the instance's first program would. Any process that they leave fails."""
    lasting_instance.hand_over(tmp_path)
    yield lasting_instance
    lasting_instance.close()


class TestInAnInstance:
    def test_each_core_of_each_host_gets_a_rank(self, flux):
        cores = int(flux.control("flux", "resource", "list", "-i", "node0", "-no", "{ncores}"))
        result = flux.run("upmi", "start", "sh", "-c", "echo $UPMI_RANK $(hostname)")
        expected = [f"{rank} {HOSTS[rank // cores]}" for rank in range(3 * cores)]
        assert (result.status, sorted_lines(result), result.stderr) == (0, sorted(expected), "")

    def test_named_hosts_are_reached_through_flux(self, flux):
        assert flux.run("upmi", "start", "-H", "node2", "hostname").stdout == "node2\n"

    def test_each_host_keeps_its_own_gpu_and_flux_broker(self, flux):
        show = "sh", "-c", "echo $(hostname) $CUDA_VISIBLE_DEVICES $(flux getattr rank)"
        assert sorted_lines(flux.run(*ONE_EACH, *show)) == ["node0 0 0", "node1 1 1", "node2 2 2"]

    @pytest.mark.parametrize(
        "change, value",
        [("export CUDA_VISIBLE_DEVICES=7", "7"), ("unset CUDA_VISIBLE_DEVICES", "")],
    )
    def test_the_scripts_own_value_goes_to_all_hosts(self, flux, change, value):
        script = f"{change}; upmi start --ppn=1 sh -c 'echo $CUDA_VISIBLE_DEVICES'; exit"
        assert flux.run("bash", "-c", script).stdout.splitlines() == [value] * 3

    def test_a_folder_that_only_this_host_has_is_named(self, flux):
        result = flux.run("sh", "-c", "mkdir -p /dev/shm/own && cd /dev/shm/own && upmi start true")
        assert result.status != 0 and "/dev/shm/own" in cause(result)

    @pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
    def test_mpi_runs_and_aborts_across_the_hosts(self, flux, tmp_path, mpi):
        peers.need(mpi)
        program = tmp_path / "sum"
        subprocess.run([f"mpicc.{mpi}", "-o", program, PROGRAMS / "mpi_across_hosts.c"], check=True)
        assert flux.run(*ONE_EACH, program).stdout == "size=3 sum=3 hosts=3\n"
        result = flux.run(*ONE_EACH, program, "abort")
        assert result.status == 7 and "rank 2 on node2" in cause(result)

    def test_a_failed_job_is_restarted(self, flux):
        steps = "init", "up", "barrier", "2:abort=7", "hold"
        result = flux.run(*ONE_EACH, "--max-restarts=1", "probe", *steps)
        assert (result.status, result.stdout.count("up rank=2")) == (7, 2)

    def test_two_launches_run_side_by_side(self, flux):
        first = flux.spawn("upmi", "start", "probe", "init", "up", "await=go", "finalize")
        first.await_output("host=node2")
        assert flux.run("upmi", "start", "touch", "go", may_leave=True).status == 0
        assert first.wait().status == 0

    def test_a_launcher_that_is_killed_leaves_nothing(self, flux):
        job = flux.spawn(*ONE_EACH, "probe", "init", "ignore=15", "up", "hold")
        job.await_ranks(3)
        os.kill(job.pid, signal.SIGKILL)
        assert job.wait().status != 0

    def test_a_flux_exec_that_is_killed_ends_the_job_and_leaves_nothing(self, flux):
        job = flux.spawn(*ONE_EACH, "probe", "init", "ignore=15", "up", "hold")
        job.await_ranks(3)
        (login,) = (pid for pid in flux.processes() if "--rank=2" in arguments(pid))
        os.kill(login, signal.SIGKILL)
        result = job.wait()
        assert result.status != 0 and "node2" in cause(result)

    def test_a_missing_upmi_is_named(self, flux):
        result = flux.run("upmi", "start", "--remote-upmi=/absent/upmi", "true")
        assert result.status == 1 and "flux exec exited with status 127; install" in cause(result)

    def test_a_drained_host_is_left_out(self, flux):
        flux.control("flux", "resource", "drain", "node1")
        try:
            result = flux.run(*ONE_EACH, "hostname")
        finally:
            flux.control("flux", "resource", "undrain", "node1")
        assert sorted_lines(result) == ["node0", "node2"]
        assert "leaving out node1" in cause(result)


class TestAsATaskOfFluxRun:
    def test_several_jobs_of_one_rank_are_refused(self, flux):
        result = flux.run("flux", "run", "-n2", "upmi", "start", "probe", "init", "finalize")
        assert result.status == 2 and "one of 2 ranks of another launcher" in cause(result)

    def test_the_job_stays_on_its_host_unless_it_is_told_to_spread(self, flux):
        task = "flux", "run", "--requires=host:node1", *ONE_EACH
        result = flux.run(*task, "hostname")
        assert result.stdout == "node1\n" and "--launcher flux" in cause(result)
        result = flux.run(*task, "--launcher=flux", "hostname")
        assert (sorted_lines(result), said(result)) == (HOSTS, [])

    def test_upmi_broker_makes_one_job(self, flux):
        result = flux.run("flux", "run", "-N3", "upmi", "broker", "-n", 6, "upmi", "pmi", "info")
        assert (result.status, result.stdout.count("size=6")) == (0, 6)


class BatchJob:
    def __init__(self, place, options, *lines):
        self.place = place
        (place.folder / "script").write_text("\n".join(["#!/bin/bash", *lines, ""]))
        self.id = place.control("flux", "batch", "--output=output", *options.split(), "script")
        self.id = self.id.strip()

    def read(self):
        path = self.place.folder / "output"
        return path.read_text() if path.exists() else ""

    def await_output(self, text, count):
        eventually(lambda: self.read().count(text) >= count, f"{text!r} {count} times", PATIENCE)

    def wait(self):
        """Returns the job's lines, once it has ended and left no process on any host."""
        wait = "flux", "job", "wait-event", self.id, "clean"
        assert self.place.run(*wait, timeout=PATIENCE, may_leave=True).status == 0
        eventually(lambda: not self.place.processes(), "the job's processes to go", PATIENCE)
        print(self.read())  # pytest shows this if the test fails
        return self.read().splitlines()


class TestInABatchJob:
    def test_the_job_has_only_the_batch_jobs_hosts_and_cores(self, flux):
        options = "-N2 -n2 --requires=host:node[1-2]"
        job = BatchJob(flux, options, "upmi start sh -c 'echo $(hostname) $(nproc)'")
        assert sorted(job.wait()) == ["node1 1", "node2 1"]

    def test_flux_cancel_leaves_nothing_running(self, flux):
        """These ranks ignore Flux's signals and escape its kill, so --kill-after must end them."""
        job = BatchJob(flux, "-N3 -n3", "upmi start probe init ignore=15 ignore=1 up hold")
        job.await_output("up rank=", 3)
        flux.control("flux", "cancel", job.id)
        job.wait()


def test_a_job_outlives_the_flux_broker_of_a_host(job_env, tmp_path):
    place = start_instance(job_env, tmp_path)
    try:
        launch = "upmi start probe init up await=go barrier finalize"
        job = BatchJob(place, "-N3 -n3", launch, "echo status $?")
        job.await_output("up rank=", 3)
        (broker,) = (p for p in place.processes() if status_field(p, "Name") == "flux-broker-2")
        os.kill(broker, signal.SIGKILL)
        (tmp_path / "go").touch()
        assert "status 0" in job.wait()
    finally:
        place.shut_down()


@pytest.fixture
def one_host(job_env, tmp_path):
    place = start_cluster(job_env, tmp_path, "with-hosts", "1")
    place.env["PATH"] = job_env["PATH"]
    yield place
    place.shut_down()


def test_several_flux_brokers_on_one_host_count_once(one_host):
    script = "flux resource list -i 0 -no {ncores}; upmi start hostname"
    result = one_host.run("flux", "start", "--test-size=2", "sh", "-c", script, timeout=PATIENCE)
    cores, *hosts = result.stdout.splitlines()
    assert (result.status, hosts) == (0, ["node0"] * int(cores))


def test_another_users_instance_is_no_allocation(one_host, tmp_path):
    """As the system instance does, this one lets guests in. Its made-up hosts are the cluster."""
    (tmp_path / "guests.toml").write_text("[access]\nallow-guest-user = true\n")
    guest = "setpriv --reuid=nobody --regid=nogroup --clear-groups env -C /"
    script = f"""
        chmod 755 $(flux getattr rundir) && {guest} flux getattr hostlist &&
        {guest} upmi start --dry-run true && ! {guest} upmi start --launcher=flux true
    """
    options = "--test-size=2", "--test-hosts=a,b", "--config-path=guests.toml"
    result = one_host.run("flux", "start", *options, "sh", "-c", script, timeout=PATIENCE)
    host_list, rank = result.stdout.splitlines()
    assert (result.status, host_list, rank.split()[1]) == (0, "a,b", "node0")
    assert len(said(result)) == 1 and "instance of your own" in cause(result)


def test_an_instance_that_has_ended_is_an_error(one_host):
    result = one_host.run("upmi", "start", "true", env={"FLUX_URI": "local:///absent/local-0"})
    assert result.status == 2 and "FLUX_URI=local:///absent/local-0" in cause(result)


class TestWithSlurm:
    @pytest.fixture
    def slurm(self, job_env, tmp_path):
        peers.need("slurm")
        place = start_cluster(job_env, tmp_path, "with-slurm", "-N", "3")
        place.env["PATH"] = job_env["PATH"]
        yield place
        place.shut_down()

    def test_flux_inside_a_slurm_job_wins(self, slurm):
        srun = "salloc", "-Q", "-N3", "srun", "-N2", "-n2", "--mpi=pmi2"
        result = slurm.run(*srun, "flux", "start", *ONE_EACH, "hostname", timeout=PATIENCE)
        assert (result.status, sorted_lines(result), said(result)) == (0, HOSTS[:2], [])

    def test_a_slurm_job_inside_flux_wins(self, slurm):
        salloc = "env", f"SLURM_CONF={slurm.env['SLURM_CONF']}", "salloc", "-Q", "-N3"
        job = *salloc, *ONE_EACH, "--dry-run", "hostname"
        assert homes(slurm.run("flux", "start", *job, timeout=PATIENCE)) == " ".join(HOSTS)


class TestLibupmiUnderFluxRun:
    RUN = "flux", "run", "-N3", "-n3"

    @pytest.fixture(scope="class")
    def contract(self, shared):
        library, program = shared / "libupmi", shared / "contract"
        flags = f"-I{SOURCE}", f"-I{SOURCE}/libupmi/include", f"-Wl,-rpath,{library}"
        source = PROGRAMS / "client_contract.cpp"
        subprocess.run(
            ["c++", "-std=c++17", "-o", program, source, *flags, f"-L{library}", "-lupmi"],
            check=True,
        )
        return program

    @pytest.fixture
    def python(self):
        path = harness.built_upmi().parents[1] / "libupmi/python"
        return "env", f"PYTHONPATH={path}", sys.executable

    @pytest.mark.parametrize("method", ["simple", "libpmi"])
    def test_the_contract_holds(self, flux, contract, method):
        parts = "values keys replacement raw collectives threads cancellation mismatch locality"
        parts += " requests"
        env = {} if method == "simple" else {"UPMI_METHODS": method}
        result = flux.run(*self.RUN, contract, *parts.split(), env=env)
        assert result.status == 0
        assert sorted_lines(result) == [
            f"rank={rank} method={method} node={rank}/3 local=0/1" for rank in range(3)
        ]

    def test_an_abort_ends_the_job_with_its_message(self, flux, contract):
        result = flux.run(*self.RUN, contract, "abort")
        assert result.status != 0 and "the last rank gives up" in result.stderr

    def test_the_python_contract_holds(self, flux, python):
        result = flux.run(*self.RUN, *python, PROGRAMS / "python_contract.py", "everything")
        assert result.status == 0
        assert sorted_lines(result) == [f"rank {rank} of 3 through simple" for rank in range(3)]

    def test_a_python_exception_ends_the_job(self, flux, python):
        result = flux.run(*self.RUN, *python, PROGRAMS / "python_contract.py", "exception")
        assert result.status != 0 and "ValueError: no such device" in result.stderr

    @pytest.mark.parametrize("framework", ["torch1", "torch2", "jax"])
    def test_one_call_prepares_a_framework(self, flux, python, framework):
        if framework == "jax":
            interpreter = peers.conda_peer("jax") / "bin/python"
        else:
            interpreter = peers.python_with_torch(int(framework[-1]))
        program = *python[:-1], interpreter, PROGRAMS / "frameworks.py", framework.rstrip("12")
        result = flux.run("flux", "run", "-N2", "-n2", *program, timeout=240)
        sums = re.findall(r"sum (\d+ local \S+)", result.stdout)
        assert (result.status, sums) == (0, ["3 local 0/1"] * 2)
