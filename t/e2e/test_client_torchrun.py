"""The method torchrun. test_client.py holds it to the contract of every method."""

from pathlib import Path
import re
import socket
import sys

import pytest

from harness import eventually
from pairings import ANY_PORT
import peers

# Workers as torchrun starts them when it serves no store, without the seconds that PyTorch takes to
# load. This passes an outer launcher's sockets on too, and never ends a worker.
WORKERS = """export TORCHELASTIC_RUN_ID=none MASTER_ADDR=127.0.0.1
for rank in $(seq 0 $(($1 - 1))); do
    (RANK=$rank LOCAL_RANK=$rank WORLD_SIZE=$1 LOCAL_WORLD_SIZE=$1 "${@:2}"; echo "status $?") &
done; wait"""


@pytest.fixture(scope="module")
def contract(compile_c, with_libupmi):
    return compile_c("client_contract.cpp", "-std=c++17", "-O0", *with_libupmi, compiler="c++")


@pytest.fixture
def master_port():
    """A port that is kept from other tests, while a worker may still listen on it."""
    with socket.socket() as reservation:
        reservation.bind(("", 0))
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield reservation.getsockname()[1]


@pytest.fixture
def workers(script, master_port):
    return "env", f"MASTER_PORT={master_port}", script("workers", WORKERS)


@pytest.fixture
def worker(spawn, master_port):
    """worker(rank, size, *argv) starts one worker, with only the variables that PyTorch needs."""

    def start(rank, size, *argv, **env):
        master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": master_port}
        return spawn(*argv, env=master | {"RANK": rank, "WORLD_SIZE": size} | env)

    return start


@pytest.fixture
def with_module(build_dir):
    return "env", f"PYTHONPATH={build_dir}/libupmi/python"


def test_the_rest_of_the_contract_holds(run, workers, contract):
    result = run(*workers, 3, contract, "largest", "fork", "generations", "second-init", "values")
    assert result.stdout == "status 0\n" * 3


def test_the_python_contract_holds(run, workers, with_module, source_dir):
    program = source_dir / "t/e2e/programs/python_contract.py"
    result = run(*with_module, *workers, 3, sys.executable, program, "everything")
    assert result.stdout.count("of 3 through torchrun") == result.stdout.count("status 0") == 3


@pytest.mark.parametrize("steps", ["abort-beside-barrier", "begin-abort exit"])
def test_an_abort_ends_workers_that_are_in_no_barrier(run, workers, contract, steps):
    result = run(*workers, 3, contract, *steps.split())
    assert result.stdout == "status 9\n" * 3
    assert result.stderr.count("aborted with code 9: from another thread") == 3


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("way", ["_exit", "finalize"])
def test_a_worker_that_leaves_fails_the_barrier(worker, contract, rank, way):
    jobs = [worker(each, 3, contract, way if each == rank else "barrier") for each in range(3)]
    assert jobs.pop(rank).wait().status == 0
    for result in (job.wait() for job in jobs):
        assert result.status == 1
        assert re.search(rf"barrier: rank {rank} .*has left the job", result.stderr)


def test_a_forked_child_does_not_hide_that_its_parent_has_left(worker, contract, with_module):
    leave = "import os, signal, upmi; job = upmi.Client(); os.fork() or signal.pause(); os._exit(0)"
    worker(1, 2, *with_module, sys.executable, "-c", leave)
    assert "has left the job" in worker(0, 2, contract, "barrier").wait().stderr


def test_a_subprocess_cannot_join_as_its_parent(run, workers, with_module, upmi):
    parent = f"import os, upmi; job = upmi.Client(); os.system('{upmi} pmi info'); job.barrier()"
    result = run(*with_module, *workers, 2, sys.executable, "-c", parent)
    assert result.stdout == "status 0\n" * 2
    assert result.stderr.count("has joined the job as this rank") == 2


def test_a_worker_whose_init_failed_can_end_the_job(worker, build_dir):
    healthy = worker(0, 2, build_dir / "examples/ring")
    worker(1, 2, build_dir / "examples/ring", UPMI_METHODS="absent")
    assert re.search(r"rank 1 on \S+ aborted with code 1: cannot join", healthy.wait().stderr)


def test_a_timeout_ends_the_wait_in_a_barrier(worker, contract):
    stalled = worker(0, 2, contract, "rank-0-stalls")
    late = worker(1, 2, contract, "rank-0-stalls", UPMI_TIMEOUT="3s")
    assert "barrier timed out after 3 s" in late.wait().stderr
    assert stalled.wait().status == 1


@pytest.mark.parametrize("rank, absent", [(0, "rank 1 and 1 more"), (1, "rank 0 or another")])
def test_a_timeout_ends_the_wait_for_workers_that_never_join(worker, contract, rank, absent):
    result = worker(rank, 3, contract, UPMI_TIMEOUT="200ms").wait()
    assert result.status == 1
    assert re.search(f"{absent} .*did not join in time", result.stderr)


def test_strangers_do_not_disturb_the_rendezvous(worker, contract, master_port):
    def connect():
        caller = socket.socket()
        return caller if caller.connect_ex(("127.0.0.1", master_port)) == 0 else caller.close()

    first = worker(0, 2, contract, "barrier")
    with eventually(connect, "rank 0 to listen"), connect() as talker:
        talker.send(b"GET / HTTP/1.0\r\n\r\n")
        assert "belongs to a job of 2 workers" in worker(2, 3, contract).wait().stderr
        assert worker(1, 2, contract, "barrier").wait().status == first.wait().status == 0


@pytest.mark.parametrize("env", [{}, {"MASTER_ADDR": "127.0.0.2"}])
def test_rank_0_listens_only_on_loopback_if_that_is_the_address(worker, contract, master_port, env):
    first = worker(0, 2, contract, "barrier", **env)
    assert eventually(lambda: listeners(master_port), "rank 0 to listen") == ["0100007F"]
    assert worker(1, 2, contract, "barrier", **env).wait().status == first.wait().status == 0


def test_or_if_all_workers_are_on_its_host(worker, contract, master_port):
    env = {"MASTER_ADDR": socket.gethostname(), "LOCAL_WORLD_SIZE": 2}
    first = worker(0, 2, contract, "barrier", **env)
    assert eventually(lambda: listeners(master_port), "rank 0 to listen") == ["0100007F"]
    assert worker(1, 2, contract, "barrier", **env).wait().status == first.wait().status == 0


def test_rank_0_of_several_hosts_may_know_itself_as_localhost(worker, contract):
    first = worker(0, 2, contract, "barrier", MASTER_ADDR="localhost", LOCAL_WORLD_SIZE=1)
    second = worker(1, 2, contract, "barrier", MASTER_ADDR="127.0.0.2", LOCAL_WORLD_SIZE=1)
    assert second.wait().status == first.wait().status == 0


def listeners(port):
    """The addresses that listen on this port, in the kernel's hexadecimal."""
    tables = "".join(table.read_text() for table in Path("/proc/net").glob("tcp*"))
    return re.findall(rf": (\w+):{port:04X} \S+ 0A ", tables)


def test_a_long_wait_is_explained_once_and_goes_on(worker, contract, master_port):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        unused = closed.getsockname()[1]
        lost = worker(1, 2, contract, MASTER_PORT=unused)
        early = [worker(rank, 4, contract, "barrier") for rank in (0, 1)]
        lost.await_output(f"rank 1 of 2 is still waiting for rank 0 at 127.0.0.1:{unused}")
        early[0].await_output(f"waiting for rank 2 and 1 more to connect to port {master_port}")
    late = [worker(rank, 4, contract, "barrier") for rank in (2, 3)]
    results = [job.wait() for job in early + late]
    assert [result.status for result in results] == [0] * 4
    assert [result.stderr.count("UPMI_METHODS=single") for result in results] == [1, 0, 0, 0]


@pytest.fixture
def meddle(hosts, source_dir, contract):
    command = peers.python_with_torch(1), source_dir / "t/e2e/programs/announcements.py"
    return lambda scenario: hosts.run(*command, scenario, contract, timeout=120)


def test_a_worker_passes_over_a_rank_0_that_has_gone(meddle):
    dead, silent, other = meddle("stale").stdout.splitlines()
    assert re.match(r"dead 0 0 .*last listened at 192.0.2.99:1 \(No route to host\)", dead)
    assert silent.startswith("silent 0 0 upmi: after") and other.startswith("other 0 0 upmi: after")


def test_a_caller_needs_the_token_from_the_store(meddle):
    assert meddle("stranger").stdout == "0 0\n"


def test_a_worker_without_the_address_is_told(run, workers, upmi):
    result = run(*workers, 2, "env", "-u", "MASTER_ADDR", upmi, "pmi", "info")
    assert result.stderr.count("torchrun: MASTER_ADDR is not set") == 2


@pytest.fixture(params=["upmi", "upmi-pmix", "hydra", "openmpi", "slurm-pmi2", "slurm-none"])
def one_task(request, upmi, need):
    """one_task(*argv) runs that as a job of one rank."""
    need("pmix", "hydra", "openmpi", "libpmi")
    launcher, _, offer = request.param.partition("-")
    place = request.getfixturevalue("slurm" if launcher == "slurm" else "here")
    command = {
        "upmi": [upmi, "start", f"--pmi={offer or 'auto'}"],
        "hydra": ["mpiexec.hydra"],
        "openmpi": ["mpirun.openmpi"],
        "slurm": ["srun", f"--mpi={offer}"],
    }[launcher]
    return lambda *argv: place.run(*command, "-n", 1, *argv, timeout=120)


def test_workers_inside_a_rank_join_each_other(one_task, workers, upmi):
    assert one_task(*workers, 2, upmi, "pmi", "info").stdout.count("size=2 method=torchrun") == 2


@pytest.mark.parametrize("one_task, count", [("openmpi", 2), ("upmi", 1)], indirect=["one_task"])
def test_so_do_those_of_the_real_torchrun(one_task, upmi, count):
    torchrun = *peers.torchrun(1), *ANY_PORT, f"--nproc_per_node={count}"
    result = one_task(*torchrun, upmi, "pmi", "info")
    assert (result.status, result.stdout.count(f"size={count} method=torchrun")) == (0, count)


def test_the_only_worker_of_each_ranks_torchrun_is_that_rank(start, upmi, need):
    need("pmix")
    result = start.run("--pmi=pmix", "-n", 2, *peers.torchrun(1), *ANY_PORT, upmi, "pmi", "info")
    assert (result.status, result.stdout.count("size=2 method=pmix")) == (0, 2)


@pytest.mark.parametrize("outer", ["UPMI_RANK=0 UPMI_SIZE=2", "PALS_RANKID=0", "PMIX_RANK=0"])
@pytest.mark.parametrize("methods", ["", "simple,torchrun"])
def test_such_a_worker_never_runs_alone(run, workers, upmi, outer, methods):
    variables = *outer.split(), "PMI_FD=99", f"UPMI_METHODS={methods}"
    result = run("env", *variables, *workers, 1, "env", "TORCHELASTIC_USE_AGENT_STORE=True",
                 upmi, "pmi", "info")
    assert result.stdout == "status 1\n"
    assert "torchrun: WORLD_SIZE is 1, so this rank would run without" in result.stderr
    assert "launcher; start the program without torchrun" in result.stderr


def test_srun_may_start_a_torchrun_of_one_worker_on_each_node(slurm, contract):
    """The workers have the same numbers as the tasks, but torchrun has closed PMI_FD."""
    each = 'exec "$@" --nnodes=2 --node_rank=$SLURM_PROCID "$0" collectives locality'
    result = slurm.run("srun", "--mpi=pmi2", "-N2", "sh", "-c", each, contract, *peers.torchrun(1))
    assert result.status == 0
    assert sorted(result.stdout.splitlines()) == [
        f"rank={rank} method=torchrun node={rank}/2 local=0/1" for rank in range(2)
    ]


# The first attempt dies while rank 0 is gathering, which leaves its announcement in the store. In
# the second, a worker aborts while the other host's are in no barrier. The third is healthy.
ATTEMPTS = """contract=$1
case $TORCHELASTIC_RESTART_COUNT.$GROUP_RANK in
0.0) UPMI_TIMEOUT=300ms $contract; touch failed; exit 1 ;;
0.1) until [ -e failed ]; do sleep 0.02; done; exit 1 ;;
1.0) exec $contract keys abort-beside-barrier ;;
1.1) $contract keys abort-beside-barrier; cat $TORCHELASTIC_ERROR_FILE; echo; exit 1 ;;
*) $contract keys raw second-init keys && exec $contract locality ;;
esac"""


@pytest.mark.parametrize("version", [1, 2])
def test_restarts_across_hosts_begin_afresh(hosts, upmi, script, contract, version):
    """Both versions keep one store for all attempts here, and they speak different dialects."""
    options = ["--nnodes=2", "--nproc_per_node=2", "--master_addr=node1", "--max_restarts=2"]
    each = f'exec "$@" --node_rank=$UPMI_RANK {script("attempts", ATTEMPTS)} {contract}'
    outer = upmi, "start", "-H", "node1,node2", "-n", 2, "sh", "-c", each, "sh"
    result = hosts.run(*outer, *peers.torchrun(version), *options, timeout=240)
    assert result.status == 0
    assert '"rank 0 on node1 aborted with code 9: from another thread"' in result.stdout
    assert sorted(re.findall("rank=.*", result.stdout)) == [
        f"rank={rank} method=torchrun node={rank // 2}/2 local={rank % 2}/2" for rank in range(4)
    ]


BESIDE_TORCH = """
import os, torch, torch.distributed as dist, upmi

def meet():
    job = upmi.Client()
    assert job.allgather(bytes([job.rank])) == [b"\\0", b"\\1"]
    return job

with meet() as before:
    dist.init_process_group("gloo")
    with meet() as after:
        total = torch.tensor([1 + after.rank])
        dist.all_reduce(total)
    before.barrier()
    dist.destroy_process_group()
with meet(), upmi.init_torch() as job:
    dist.all_reduce(total)
    os.write(1, f"sum {int(total)} local {job.local_rank} through {job.method}\\n".encode())
"""


@pytest.mark.parametrize("store", ["PyTorch 1's", "the agent's", "without libuv"])
def test_a_worker_may_start_torch_distributed_before_and_after(run, workers, with_module, store):
    python = peers.python_with_torch(1 if store == "PyTorch 1's" else 2)
    launcher = ["USE_LIBUV=0", *workers, 2]
    if store == "the agent's":
        launcher = [*peers.torchrun(2), *ANY_PORT, "--nproc_per_node=2"]
    result = run(*with_module, *launcher, python, "-c", BESIDE_TORCH, timeout=240)
    assert sorted(re.findall("sum.*", result.stdout)) == [
        f"sum 6 local {rank} through torchrun" for rank in range(2)
    ]


def test_a_worker_is_not_the_rank_that_has_its_number(start, workers, upmi):
    each = f'[ $UPMI_RANK = 1 ] || exec "$@" 2 {upmi} pmi info'
    result = start.run("-n", 2, "sh", "-c", each, "sh", *workers)
    assert result.stdout.count("size=2 method=torchrun") == 2


def test_upmi_start_with_torch_serves_its_ranks_itself(start, upmi):
    result = start.run("--torch", "-n", 2, "sh", "-c", f"{upmi} pmi info; true")
    assert result.stdout.count("size=2 method=simple") == 2


def test_a_worker_may_ask_to_run_alone(start, workers, upmi):
    result = start.run(*workers, 2, upmi, "pmi", "--method=single", "info")
    assert result.stdout.count("size=1 method=single") == 2


def test_a_worker_may_launch_a_job_of_its_own(run, workers, upmi):
    inner = [upmi, "start", "-n", 3, "sh", "-c", f"{upmi} pmi info; true"]
    assert run(*workers, 2, *inner).stdout.count("size=3 method=simple") == 6


def test_a_wrapper_that_sets_torchs_variables_is_still_the_rank(start, upmi):
    variables = "RANK=$((1 - PMI_RANK)) LOCAL_RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=1"
    result = start.run("-n", 2, "sh", "-c", f"{variables} {upmi} pmi info; true")
    assert result.stdout.count("size=2 method=simple") == 2
