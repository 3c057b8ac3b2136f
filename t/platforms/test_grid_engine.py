"""Jobs in a real Grid Engine. Run this file through t/platforms/grid-engine."""

from collections import Counter
import os
from pathlib import Path
import signal
import subprocess
import tempfile

import pytest

import harness
from harness import alive, arguments, eventually, parent, status_field
import peers
from places import Cluster

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE.parent / "e2e/programs"
AS_ALICE = "setpriv", "--reuid=alice", "--regid=alice", "--clear-groups"
PATIENCE = 120


@pytest.fixture(scope="module")
def shared():
    """A folder that every user may read, with copies of upmi and of the tests' programs."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        harness.copy_product(folder)
        for mpi in "mpich", "openmpi":
            peers.need(mpi)
            source = PROGRAMS / "mpi_across_hosts.c"
            subprocess.run([f"mpicc.{mpi}", "-o", folder / f"cli/sum.{mpi}", source], check=True)
        yield folder


@pytest.fixture(scope="module")
def cluster(shared):
    if "UPMI_GRID_ENGINE" not in os.environ:
        peers.missing("Grid Engine: run t/platforms/grid-engine")
    script = str(HERE / "with-grid-engine"), os.environ["UPMI_GRID_ENGINE"]
    place = Cluster(script, shared, {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"})
    yield place
    place.shut_down()


class BatchJob:
    """A script that alice has submitted. It runs in `folder`, and has upmi on its PATH."""

    def __init__(self, cluster, folder, options, script):
        self.cluster, self.folder = cluster, folder
        (folder / "script").write_text(f"PATH={folder.parent}/cli:$PATH\n{script}\n")
        files = "-wd", folder, "-j", "y", "-o", "output", folder / "script"
        self.id = cluster.control(*AS_ALICE, "qsub", "-terse", *options.split(), *files).strip()

    def read(self, name="output"):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def await_output(self, text, count):
        eventually(lambda: self.read().count(text) >= count, f"{text!r} {count} times", PATIENCE)

    def is_listed(self):
        lines = self.cluster.control("qstat", "-u", "alice").splitlines()
        return any(line.split()[0] == self.id for line in lines)

    def wait(self):
        """Returns the job's lines, once it has ended and left no process on any host."""
        eventually(lambda: self.read("output") or not self.is_listed(), "the job to run", PATIENCE)
        eventually(lambda: not self.cluster.processes(), "the job's processes to go", PATIENCE)
        eventually(lambda: not self.is_listed(), "the job to leave the queue", PATIENCE)
        return self.read().splitlines()

    def hosts(self):
        """The host of each slot, for a script that has run KEEP_HOSTS."""
        lines = [line.split() for line in self.read("hosts").splitlines()]
        return [host for host, slots, *_ in lines for _ in range(int(slots))]

    def processes(self, program):
        return [pid for pid in self.cluster.processes() if arguments(pid)[:1] == [program]]


KEEP_HOSTS = "cp $PE_HOSTFILE hosts"


@pytest.fixture
def qsub(cluster, shared):
    """qsub(options, *lines of the script) is a BatchJob."""
    jobs = []

    def submit(options, *lines):
        folder = Path(tempfile.mkdtemp(dir=shared))
        folder.chmod(0o777)
        jobs.append(BatchJob(cluster, folder, options, "\n".join(lines)))
        return jobs[-1]

    yield submit
    for job in jobs:
        print(job.read())  # pytest shows this if the test fails
        if job.is_listed():
            cluster.control("qdel", job.id)
            job.wait()


@pytest.mark.parametrize("request_, shares", [("pairs 6", [2, 2, 2]), ("packed 7", [4, 3])])
def test_ranks_fill_the_slots_in_order(qsub, request_, shares):
    job = qsub(f"-pe {request_}", KEEP_HOSTS, "upmi start sh -c 'echo $UPMI_RANK $(hostname)'")
    assert sorted(job.wait()) == [f"{rank} {host}" for rank, host in enumerate(job.hosts())]
    assert list(Counter(job.hosts()).values()) == shares


def test_a_job_without_a_parallel_environment_stays_on_its_host(qsub):
    lines = qsub("", "hostname", "upmi start -n 2 hostname").wait()
    assert len(lines) == 3 and len(set(lines)) == 1


def test_launches_in_a_row_share_one_slot_on_each_host(qsub):
    job = qsub("-pe singles 3", "for i in 1 2 3; do upmi start hostname; done")
    assert sorted(job.wait()) == sorted(["node0", "node1", "node2"] * 3)


@pytest.mark.parametrize("mpi, own", [("mpich", "mpiexec.hydra"), ("openmpi", "mpirun.openmpi")])
def test_mpi_runs_across_the_hosts_as_under_its_own_launcher(qsub, mpi, own):
    # Each of the three hosts has more slots than this machine may have cores to bind to.
    control = f"{own} --bind-to none sum.{mpi} >control 2>control-errors"
    job = qsub("-pe pairs 6", f"upmi start sum.{mpi}", "echo status $?", control)
    assert job.wait() == ["size=6 sum=15 hosts=3", "status 0"]
    assert job.read("control") == "size=6 sum=15 hosts=3\n", job.read("control-errors")


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_an_abort_ends_the_ranks_of_all_hosts_while_the_script_goes_on(qsub, mpi):
    rest = "echo status $?", "until [ -e go ]; do sleep 0.1; done"
    job = qsub("-pe pairs 6", KEEP_HOSTS, f"upmi start sum.{mpi} abort", *rest)
    job.await_output("\nstatus ", 1)
    assert not job.processes(f"sum.{mpi}")
    (job.folder / "go").touch()
    assert job.wait()[-1] == "status 7"
    assert f"upmi: rank 5 on {job.hosts()[5]}" in job.read()


SHOW_FOLDERS = "upmi start sh -c 'echo $(hostname) $(ls -d $TMPDIR) $TMP $SGE_JOB_SPOOL_DIR'"


@pytest.mark.parametrize("prefix", ["", "exec "])
def test_each_host_keeps_its_own_folders(qsub, prefix):
    lines = [line.split() for line in qsub("-pe singles 3", prefix + SHOW_FOLDERS).wait()]
    assert sorted(host for host, *_ in lines) == ["node0", "node1", "node2"]
    for host, *folders in lines:
        assert [f"/{host}/" in folder for folder in folders] == [True] * 3


def test_the_scripts_own_tmpdir_goes_to_all_hosts(qsub):
    job = qsub("-pe singles 3", "export TMPDIR=$PWD", "upmi start printenv TMPDIR")
    assert job.wait() == [str(job.folder)] * 3


def test_qdel_leaves_nothing_running(qsub, cluster):
    job = qsub("-pe pairs 6", "upmi start probe init ignore=15 up hold")
    job.await_output("up rank=", 6)
    cluster.control("qdel", job.id)
    job.wait()


# With -notify, Grid Engine sends SIGUSR2 a minute before it kills a job, and SIGUSR1 as long before
# it suspends one. It sends them to every process, so the script has to outlive them too.
def test_ranks_save_their_work_after_a_warning_of_qdel(qsub, cluster):
    rank = "trap 'echo saving; until [ -e go ]; do sleep 0.1; done; echo saved; exit 85' USR2"
    rank += "; echo ready; while :; do sleep 0.1; done"
    launch = f'upmi start bash -c "{rank}"'
    job = qsub("-notify -pe pairs 6", "trap : USR2", launch, "echo status $?")
    job.await_output("ready", 6)
    cluster.control("qdel", job.id)
    job.await_output("saving", 6)
    (job.folder / "go").touch()
    lines = job.wait()
    assert (lines.count("saved"), lines[-1]) == (6, "status 85")


def test_each_rank_gets_a_warning_of_suspension_once(qsub, cluster):
    launch = "upmi start probe init catch=10 catch=14 up await=go barrier finalize"
    job = qsub("-notify -pe singles 3", "trap : USR1", launch, "echo status $?")
    job.await_output("up rank=", 3)
    cluster.control("qmod", "-sj", job.id)
    job.await_output("caught 10", 3)
    # upmi passes signals on in order, so any further copy comes before this one.
    launchers = {pid for pid in cluster.processes() if arguments(pid)[1:2] == ["start"]}
    (front,) = (pid for pid in launchers if parent(pid) not in launchers)
    os.kill(front, signal.SIGALRM)
    job.await_output("caught 14", 3)
    cluster.control("qmod", "-usj", job.id)
    (job.folder / "go").touch()
    lines = job.wait()
    assert (lines.count("caught 10"), lines[-1]) == (3, "status 0")


def test_a_suspended_job_goes_on_when_it_is_resumed(qsub, cluster):
    launch = "upmi start probe init up await=go barrier finalize"
    job = qsub("-pe singles 3", launch, "echo status $?")
    job.await_output("up rank=", 3)
    ranks = job.processes("probe")
    cluster.control("qmod", "-sj", job.id)
    # Grid Engine 8.1.9 stops only the processes of the script's host.
    eventually(lambda: any(status_field(pid, "State") == "T" for pid in ranks), "a stop", PATIENCE)
    assert all(map(alive, ranks))
    cluster.control("qmod", "-usj", job.id)
    (job.folder / "go").touch()
    assert job.wait()[-1] == "status 0"


def test_loose_integration_points_to_ssh(qsub):
    lines = qsub("-pe loose 3", "upmi start hostname", "echo status $?").wait()
    assert "cannot start a broker" in lines[0] and "--launcher ssh" in lines[0]
    assert "control_slaves TRUE" in lines[0]
    assert lines[-1] == "status 1"
