"""Other launchers' spellings place ranks as those launchers say that they would."""

import re
import subprocess

import pytest

from machines import numbers, previewed
import peers

MACHINE = "pack:2 numa:2 l3:2 core:2 pu:2"  # Core N has CPUs 2N and 2N+1.
RANK_FILE = "rank 0=b slot=1:0-2\nrank 1=a slot=3,5\nrank 2=b slot=0:1\nrank 3=a slot=1:*\n"

BOTH = [
    "-n 6 --map-by numa --bind-to core --rank-by slot",
    "-n 12 --map-by socket --bind-to core --rank-by node",
    "-n 6 --map-by node --bind-to core",
    "-n 6 --map-by node --bind-to core --rank-by slot",
    "-n 10 --map-by slot:PE=2",
    "-n 4 --map-by node:PE=3",
    "-n 6 --map-by slot:PE=2 --use-hwthread-cpus",
    "-n 8 --map-by ppr:2:socket:pe=3",
    "--map-by ppr:3:node:pe=2",
    "-N 3 --bind-to core",
]
# Where the two differ, upmi follows 4.1 and Hydra. 4.1 prints no map for the second list.
FOUR = [
    "-n 6 --map-by numa --bind-to core",
    "-n 6 --map-by socket:PE=2",
    "-n 6 --map-by socket --bind-to core --rank-by core",
    "-n 6 --map-by core --bind-to l3cache",
    "-n 6 --map-by core --bind-to hwthread",
    "-n 6 --map-by node --bind-to socket",
    "-n 6 --map-by slot --bind-to numa",
    "-n 16 --map-by socket --bind-to core --rank-by socket:span",
]
FIVE = [
    "-n 4 --bind-to core",
    "-n 4 --cpus-per-proc 2",
    "-n 6 --map-by core",
    "-n 6 --map-by hwthread",
    "-n 6 --map-by numa --rank-by fill",
    "-n 6 --map-by package:span --bind-to core",
    "-n 12 --map-by package --bind-to core --rank-by span",
    "-n 6 --map-by numa:PE=3",
    "-n 8 --map-by slot:PE=4",
    "--map-by ppr:2:socket",
    "--map-by ppr:2:socket --bind-to core",
    "--map-by ppr:1:l3cache",
    "--npersocket 2",
    "-n 2 --map-by pe-list=2,4-6",
    "-n 2 --map-by pe-list=2,4-6:ordered",
    "-n 4 --map-by rankfile:file=ranks",
]


@pytest.fixture
def ours(start, need, job_env, tmp_path):
    need("hwloc")
    job_env["HWLOC_SYNTHETIC"] = MACHINE
    (tmp_path / "ranks").write_text(RANK_FILE)

    def preview(*options, **env):
        result = start.run("--dry-run", "--report-bindings", *options, "true", env=env)
        return [(rank.host, numbers(rank.cpus)) for rank in previewed(result)]

    return preview


def open_mpi_map(text, read_cpus):
    ranks = {}
    for host, block in re.findall(r"Data for node: (\S+)(.*?)(?=Data for node|\Z)", text, re.S):
        for rank, bound in re.findall(r"Process rank: (\d+) Bound: (.*)", block):
            ranks[int(rank)] = host, read_cpus(bound)
    return [ranks[rank] for rank in sorted(ranks)]


@pytest.mark.parametrize("options", BOTH + FOUR)
def test_as_open_mpi_4(ours, run, options):
    def read_cpus(bound):
        marks = re.sub(r"[^B.]", "", bound.partition(":[")[2])
        return {cpu for cpu, mark in enumerate(marks) if mark == "B"}

    argv = "-H", "a:8,b:8", *options.split()
    shown = "--do-not-launch", "--do-not-resolve", "--display-map"
    theirs = run(peers.mpirun_of(4), *shown, *argv, "true")
    assert ours(*argv) == open_mpi_map(theirs.stdout, read_cpus)


@pytest.mark.parametrize("options", BOTH + FIVE)
def test_as_open_mpi_5(ours, run, options):
    def read_cpus(bound):
        threads = (numbers(each) for each in re.findall(r"hwt:L?([\d,-]+)", bound))
        cores = (n for each in re.findall(r"core:L?([\d,-]+)", bound) for n in numbers(each))
        return set().union(*threads, *({2 * core, 2 * core + 1} for core in cores))

    argv = "-H", "a:8,b:8", *options.split()
    shown = "--runtime-options", "donotlaunch", "--display", "map"
    theirs = run(peers.mpirun_of(5), *shown, *argv, "true")
    assert ours(*argv) == open_mpi_map(theirs.stdout, read_cpus)


@pytest.mark.parametrize(
    "options",
    [
        "-bind-to core",
        "-bind-to socket",
        "-bind-to l3cache",
        "-bind-to core:2",
        "-bind-to core:12",
        "-bind-to hwthread:3",
        "-bind-to numa:2",
        "-bind-to core -map-by socket",
        "-bind-to socket -map-by core",
        "-bind-to numa -map-by socket",
        "-bind-to core:3 -map-by numa",
        "-bind-to core -map-by core:2",
        "-bind-to hwthread -map-by core",
        "-bind-to user:0+2,1,4,7,9",
        "-bind-to rr",
    ],
)
def test_as_hydra(ours, run, need, options):
    need("hydra")
    argv = "-n", 5, *options.split()
    theirs = run("mpiexec.hydra", *argv, "true", env={"HYDRA_TOPO_DEBUG": "1"})
    masks = sorted(re.findall(r"process (\d) binding: (\d+)", theirs.stdout))
    bound = [{cpu for cpu, mark in enumerate(mask) if mark == "1"} for _, mask in masks]
    assert [cpus for _, cpus in ours(*argv)] == bound


@pytest.mark.parametrize(
    "ranks, settings",
    [
        (4, "I_MPI_PIN=1"),
        (6, "I_MPI_PIN_DOMAIN=auto"),
        (3, "I_MPI_PIN_DOMAIN=socket"),
        (2, "I_MPI_PIN_DOMAIN=numa"),
        (6, "I_MPI_PIN_DOMAIN=cache3"),
        (6, "I_MPI_PIN_DOMAIN=core"),
        (6, "I_MPI_PIN_DOMAIN=3"),
        (6, "I_MPI_PIN_DOMAIN=4:scatter"),
        (4, "I_MPI_PIN_DOMAIN=omp OMP_NUM_THREADS=4"),
        (6, "I_MPI_PIN_DOMAIN=core I_MPI_PIN_ORDER=compact"),
        (6, "I_MPI_PIN_DOMAIN=core I_MPI_PIN_ORDER=scatter"),
        (6, "I_MPI_PIN_DOMAIN=core I_MPI_PIN_ORDER=spread"),
        (4, "I_MPI_PIN_PROCESSOR_LIST=1,3,6"),
    ],
)
def test_as_intel(ours, run, need, tmp_path, ranks, settings):
    need("lstopo")
    subprocess.run(["lstopo", "--input", MACHINE, tmp_path / "machine.xml"], check=True)
    env = dict(each.split("=") for each in settings.split())
    made_up = {"HWLOC_SYNTHETIC": None, "HWLOC_XMLFILE": "machine.xml"}
    made_up["I_MPI_PIN_RESPECT_CPUSET"] = "0"
    hydra = peers.conda_peer("impi_rt") / "bin/mpiexec.hydra"
    show = "sh", "-c", "echo $PMI_RANK ${I_MPI_PIN_INFO#x}"
    theirs = run(hydra, "-n", ranks, *show, env=env | made_up, may_leave=True)
    bound = [numbers(line.split()[1]) for line in sorted(theirs.stdout.splitlines())]
    assert [cpus for _, cpus in ours("-n", ranks, **env)] == bound
