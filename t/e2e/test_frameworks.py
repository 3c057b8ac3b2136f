"""upmi.init_torch() and upmi.init_jax(). test_client_torchrun.py has the first under torchrun."""

import re
import socket
import sys

import pytest

from messages import blamed
import peers
from test_networks import add_dead_end


@pytest.fixture
def python(build_dir):
    return lambda interpreter: ["env", f"PYTHONPATH={build_dir}/libupmi/python", interpreter]


@pytest.fixture
def program(python, source_dir):
    """program("torch" or "jax", *arguments), with PyTorch 1 unless `torch` says otherwise."""

    def command(framework, *arguments, torch=1):
        is_jax = framework == "jax"
        path = peers.conda_peer("jax") / "bin/python" if is_jax else peers.python_with_torch(torch)
        return [*python(path), source_dir / "t/e2e/programs/frameworks.py", framework, *arguments]

    return command


def sums(result):
    return sorted(re.findall(r"sum (\d+ local \S+)", result.stdout))


def test_jax_adds_across_ssh_hosts(hosts, upmi, program):
    result = hosts.run(upmi, "start", "-H", "node1:1,node2:2", *program("jax"), timeout=240)
    assert (result.status, sums(result)) == (0, ["6 local 0/1", "6 local 0/2", "6 local 1/2"])


def test_an_exception_ends_a_jax_job_before_jax_waits_for_the_others(run, need, program):
    need("hydra")
    result = run("mpiexec.hydra", "-n", 2, *program("jax", "raise"), timeout=240)
    assert result.status != 0 and sums(result) == ["3 local 0/2", "3 local 1/2"]
    assert "aborted with code 1: ValueError: bad sample" in result.stderr


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_program_runs_alone(run, program, framework):
    result = run(*program(framework), timeout=240)
    assert (result.status, sums(result)) == (0, ["1 local 0/1"])


def test_torch_adds_under_srun(slurm, program):
    result = slurm.run("srun", "--mpi=pmi2", "-N2", *program("torch"), timeout=240)
    assert (result.status, sums(result)) == (0, ["3 local 0/1"] * 2)


def test_torch_finds_its_way_on_awkward_hosts_and_a_rank_that_leaves_ends_it(hosts, upmi, program):
    """Each host has two networks that lead nowhere, and takes its own name for loopback."""
    for number in (1, 2):
        add_dead_end(hosts, f"node{number}", "172.17.0.1")
        hosts.control("hostctl", "exec", f"node{number}", "sh", "-ec", f"""
            ip address add 10.{number}.0.1/24 dev lo
            echo 127.0.1.1 node{number} >$TMPDIR/hosts; mount --bind $TMPDIR/hosts /etc/hosts""")
    launch = upmi, "start", "--torch", "--port-range=41000-41009", "-H", "node1,node2", "-n", 2
    result = hosts.run(*launch, *program("torch", "leave", torch=2), timeout=240)
    assert (result.status, blamed(result), sums(result)) == (1, 1, ["3 local 0/1"] * 2)
    assert len(re.findall(r"port 4100\d", result.stdout)) == 2


# Stands in for a PyTorch or JAX that has GPUs, and shows what it is asked for.
FAKE_GPUS = """
import os, sys, upmi
from unittest.mock import MagicMock
torch = sys.modules["torch"] = sys.modules["torch.distributed"] = MagicMock()
jax = sys.modules["jax"] = MagicMock()
torch.cuda.device_count.return_value = len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
torch.device = lambda kind, index=None: MagicMock(type=kind, index=index)
with upmi.init_torch() as job, upmi.init_jax():
    gpus = jax.distributed.initialize.call_args.kwargs["local_device_ids"]
    print(job.rank, *torch.init_process_group.call_args.args, job.device.index, gpus)
"""


@pytest.mark.parametrize(
    "visible, chosen",
    [("0,1", ["0 nccl 0 [0]", "1 nccl 1 [1]"]), ("$UPMI_RANK", ["0 nccl 0 None", "1 nccl 0 None"])],
)
def test_each_rank_of_a_host_gets_its_own_gpu(start, python, visible, chosen):
    wrapper = "sh", "-c", f'CUDA_VISIBLE_DEVICES={visible} exec "$@"', "sh"
    result = start.run("-n", 2, *wrapper, *python(sys.executable), "-c", FAKE_GPUS)
    assert sorted(result.stdout.splitlines()) == chosen


# Stands in for a JAX that has not begun to listen yet.
SLOW_JAX = """
import signal, sys, upmi
from unittest.mock import MagicMock
def initialize(coordinator_address, **options):
    print(coordinator_address, "reserved", flush=True)
    signal.pause()
sys.modules["jax"] = MagicMock(distributed=MagicMock(initialize=initialize))
upmi.init_jax()
"""


def test_only_one_of_two_jobs_gets_the_same_master_port(spawn, python):
    with socket.socket() as reservation:  # As upmi start --torch holds it.
        reservation.bind(("", 0))
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port = reservation.getsockname()[1]
        got_it = []
        for _ in range(2):
            job = spawn(*python(sys.executable), "-c", SLOW_JAX, env={"MASTER_PORT": port})
            job.await_output("reserved")
            got_it.append(f":{port} " in job.stdout)
    assert got_it == [True, False]


def test_a_rank_that_cannot_start_ends_the_job_even_if_it_would_go_on(start, python):
    program = "import sys, upmi; sys.modules['jax'] = None\ntry: upmi.init_jax()\nexcept: pass"
    result = start.run("-n", 2, *python(sys.executable), "-c", program)
    assert result.status == 1
    assert "aborted with code 1: ModuleNotFoundError" in result.stderr


def test_a_rank_that_cannot_reach_rank_0_says_where_it_tried(hosts, upmi, python, need):
    need("nft")
    rules = "add table inet t; add chain inet t in { type filter hook input priority 0; }; "
    rules += "add rule inet t in iif eth0 tcp dport 29500 reject"
    hosts.control("hostctl", "exec", "node1", "nft", rules)
    program = "import sys, upmi; sys.modules['jax'] = sys; upmi.init_jax()"
    launch = upmi, "start", "-H", "node1,node2", "-n", 2, "-x", "MASTER_PORT=29500"
    result = hosts.run(*launch, *python(sys.executable), "-c", program)
    assert result.status == 1 and "rank 1 on node2 aborted" in result.stderr
    assert "cannot reach port 29500 of rank 0 (192.0.2.11: Connection refused)" in result.stderr
