"""What ranks get of a Slurm job: its CPUs, memory, GPUs and variables."""

import re

import pytest

import harness
import peers
from messages import said, sorted_lines

TWO_BY_TWO = "-N2", "--ntasks-per-node=2"
GPUS = "sh", "-c", "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"
# A job that may restart gets an ordinary step, even where Slurm has one for external launchers.
EITHER_STEP = pytest.mark.parametrize("restarts", [[], ["--max-restarts=1"]], ids=["once", "again"])


@pytest.fixture
def allocate(slurm):
    return lambda *argv, **options: slurm.run("salloc", "--quiet", *argv, **options)


def variables(result):
    """By rank, from `upmi start -l env`."""
    assert result.status == 0
    found = {}
    for rank, name, value in re.findall(r"^(\d+): (\w+)=(.*)", result.stdout, re.M):
        found.setdefault(int(rank), {})[name] = value
    return found


@pytest.mark.parametrize("variable", ["SRUN_CPUS_PER_TASK", "SLURM_CPUS_PER_TASK"])
@EITHER_STEP
def test_the_step_holds_all_cpus_and_memory_of_a_hybrid_job(
    slurm, allocate, upmi, variable, restarts
):
    script = f"[ $UPMI_RANK = 0 ] || exit 0; echo ${variable}; scontrol show step"
    argv = "env", f"{variable}=4", upmi, "start", *restarts, "sh", "-c", script
    result = allocate(*TWO_BY_TWO, "-c4", "--mem-per-cpu=20", *argv)
    assert result.stdout.startswith("4\n")
    # Slurm counts nothing for an external launcher's step, and gives it all that the job has.
    is_external = not restarts and slurm.run("srun", "--external-launcher", "-V").status == 0
    assert ("TRES=(null)" if is_external else "cpu=16,mem=320M") in result.stdout


@pytest.mark.parametrize(
    "asked, counts",
    [
        ("--ntasks-per-node=4 --gpus-per-task=1", [4, 4]),
        ("--gpus=8 --ntasks-per-node=2", [4, 4]),
        ("--gpus=8 --ntasks-per-gpu=1", [4, 4]),
        ("--gpus-per-node=3 --ntasks-per-node=1", [3, 3]),
        ("--gres=gpu:2 --cpus-per-gpu=3", [2, 2]),
        ("--gpus=6 -n2", [2, 4]),
        ("--gpus-per-task=1 -n5", [1, 4]),
    ],
)
@EITHER_STEP
def test_ranks_reach_every_gpu_of_their_node(allocate, upmi, asked, counts, restarts):
    result = allocate("-N2", *asked.split(), upmi, "start", *restarts, *GPUS)
    assert (result.status, result.stderr) == (0, "")
    assert sorted(line.count(",") + 1 for line in set(sorted_lines(result))) == counts


def test_a_job_with_gpus_may_use_fewer_nodes(allocate, upmi):
    result = allocate("-N2", "--gpus=8", "--ntasks-per-node=2", upmi, "start", "-n", 2, *GPUS)
    assert sorted_lines(result) == ["node0 0,1,2,3"] * 2


def test_slurms_variables_are_true_of_each_rank(allocate, upmi):
    ranks = variables(allocate(*TWO_BY_TWO, "-J", "mine", upmi, "start", "-l", "-n", 5, "env"))
    for rank, node, local in [(0, 0, 0), (1, 0, 1), (2, 1, 0), (3, 1, 1), (4, 0, 2)]:
        wanted = {
            "SLURM_PROCID": str(rank),
            "SLURM_LOCALID": str(local),
            "SLURM_NODEID": str(node),
            "SLURMD_NODENAME": f"node{node}",
            "SLURM_NTASKS": "5",
            "SLURM_TASKS_PER_NODE": "3,2",
            "SLURM_STEP_NODELIST": "node[0-1]",
            "SLURM_JOB_NAME": "mine",
        }
        assert wanted.items() <= ranks[rank].items()
        unset = {"SLURM_NTASKS_PER_NODE", "SLURM_GTIDS", "SLURM_EXTERNAL_LAUNCHER"}
        assert not unset & ranks[rank].keys()


def test_the_first_node_of_the_step_is_that_of_rank_0(allocate, upmi):
    ranks = variables(allocate("-N3", upmi, "start", "-l", "-H", "node2,node0", "env"))
    assert ranks[0]["SLURM_STEP_NODELIST"] == "node2,node0"
    assert "SLURM_TASKS_PER_NODE" not in ranks[0]


@pytest.mark.parametrize("way", ["one-node", "under-srun"])
def test_they_are_true_however_upmi_is_started(slurm, upmi, way):
    words = {"one-node": ("-n1", upmi, "start"), "under-srun": ("-N2", upmi, "broker")}[way]
    ranks = variables(slurm.run("srun", "--mpi=pmi2", *words, "-l", "-n", 4, "env"))
    places = [(ranks[rank]["SLURM_PROCID"], ranks[rank]["SLURM_NTASKS"]) for rank in range(4)]
    assert places == [(str(rank), "4") for rank in range(4)]


def test_intel_mpi_believes_them(allocate, upmi, need, compile_c):
    need("mpich")
    prefix = peers.conda_peer("impi_rt")
    headers = [flag for flag in harness.pkg_config("mpich") if flag.startswith("-I")]
    libraries = f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"
    program = compile_c("mpi_steps.c", *headers, *libraries)
    result = allocate(*TWO_BY_TWO, upmi, "start", program, env={"I_MPI_ROOT": prefix})
    assert (result.status, result.stdout) == (0, "size=4 sum=6\n")


def test_no_variable_derails_srun_and_all_reach_the_ranks(allocate, upmi):
    hostile = {
        "SLURM_STDOUTMODE": "/dev/null",
        "SLURM_STDINMODE": "none",
        "SLURM_EXACT": "1",
        "SLURM_LABELIO": "1",
        "SLURM_MEM_PER_CPU": "999999",
        "SLURM_GRES": "absent:1",
        "SLURM_TASK_PROLOG": "/bin/false",
        "SRUN_CPUS_PER_TASK": "99",
    }
    settings = [f"{name}={value}" for name, value in hostile.items()]
    result = allocate("-N2", "env", *settings, upmi, "start", "-l", "env")
    assert hostile.items() <= variables(result)[1].items()
    assert result.stderr == ""


def test_sruns_words_show_while_it_waits(slurm, upmi, script, tmp_path):
    waiting = "srun: Job 1 step creation temporarily disabled, retrying"
    wait = "until [ -e go ]; do sleep 0.02; done"
    script("srun", f'echo "{waiting}" >&2; {wait}; exec /usr/bin/srun "$@"')
    path = f"PATH={tmp_path}:{slurm.env['PATH']}"
    job = slurm.spawn("salloc", "--quiet", "-N2", "env", path, upmi, "start", "true")
    job.await_output(waiting)
    (tmp_path / "go").touch()
    assert job.wait().status == 0


def test_a_controller_that_does_not_answer_defeats_no_timeout(allocate, upmi, script, tmp_path):
    script("scontrol", "exec sleep 600")
    path = f"PATH={tmp_path}:/usr/bin:/bin"
    result = allocate("-N2", "env", path, upmi, "start", "--timeout=1s", "true")
    assert result.status == 124
    assert "scontrol" in result.stderr


def test_a_job_that_a_step_submitted_spreads(slurm, upmi, tmp_path):
    submit = "sbatch", "--quiet", "--wait", *TWO_BY_TWO, "-o", "out"
    result = slurm.run("srun", "--mpi=pmi2", "-n1", *submit, f"--wrap={upmi} start hostname")
    assert result.status == 0
    assert len(set((tmp_path / "out").read_text().split())) == 2


def test_named_nodes_of_the_allocation_are_reached_through_srun(allocate, upmi):
    script = f"srun hostname | sed s/$/.example/ >hosts; {upmi} start -f hosts hostname"
    result = allocate(*TWO_BY_TWO, "sh", "-c", script)
    assert sorted_lines(result) == ["node0", "node0", "node1", "node1"]


@pytest.mark.parametrize("options, notices", [((), 1), (("--launcher=local",), 0), (("-q",), 0)])
def test_staying_on_one_node_unasked_is_said_once(allocate, upmi, options, notices):
    result = allocate("-N2", "srun", upmi, "start", *options, "true")
    assert (result.status, len(said(result))) == (0, notices)
    assert all("--launcher slurm" in line for line in said(result))


def test_brokers_keep_to_sruns_ports(slurm, upmi, probe):
    edit = "echo SrunPortRange=41000-41099 >>$SLURM_CONF; scontrol reconfigure"
    slurm.control("sh", "-ec", edit)
    job = slurm.spawn("salloc", "--quiet", "-N2", upmi, "start", "--tcp", probe, "up", "hold")
    job.await_ranks(2)
    ours = [line for line in slurm.control("ss", "-Hltnp").splitlines() if "upmi" in line]
    assert ours and all(re.search(r":410\d\d ", line) for line in ours)
