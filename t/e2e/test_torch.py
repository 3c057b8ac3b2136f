"""--torch: scripts that were written for torchrun."""

import re
import socket

import pytest

from messages import blamed, cause, sorted_lines
import peers
from test_networks import add_dead_end

PYTHON = "/usr/bin/python3"
TRAIN = """
import os, sys
if os.environ["RANK"] in sys.argv[1:]:
    sys.exit("no such dataset")
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank()])
dist.all_reduce(total)
print("sum", int(total), "local", os.environ["LOCAL_RANK"], "group", os.environ["GROUP_RANK"])
"""
# The same meeting, without PyTorch.
MEET = """
import os, socket, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    store = socket.create_server(("", address[1]))
    for _ in range(int(os.environ["WORLD_SIZE"]) - 1):
        store.accept()
else:
    while socket.socket().connect_ex(address):
        time.sleep(0.01)
"""
ALL_FOUR = [f"sum 6 local {local} group {group}" for local in (0, 1) for group in (0, 1)]


@pytest.fixture
def train(tmp_path):
    peers.need_extra("torch")
    (tmp_path / "train.py").write_text(TRAIN)
    return PYTHON, "train.py"


def variables(result, rank):
    assert result.status == 0
    return dict(re.findall(rf"^{rank}: (\w+)=(.*)", result.stdout, re.M))


def test_ranks_get_torchruns_variables(start):
    job = "--launcher=local", "-H", "a:1,b:2", "-l", "env"
    stale = {"RANK": "9", "MASTER_PORT": "1"}
    plain, seen = (variables(start.run(*given, *job, env=stale), 2) for given in ([], ["--torch"]))
    assert {"RANK": "9"}.items() <= plain.items() and not {"WORLD_SIZE", "MASTER_ADDR"} & set(plain)
    wanted = {"RANK": "2", "WORLD_SIZE": "3", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}
    wanted |= {"GROUP_RANK": "1", "GROUP_WORLD_SIZE": "2", "CROSS_RANK": "1", "LOCAL_SIZE": "2"}
    wanted |= {"ROLE_RANK": "2", "OMP_NUM_THREADS": "1", "TORCHELASTIC_RESTART_COUNT": "0"}
    assert wanted.items() <= seen.items()
    assert seen["TORCHELASTIC_RUN_ID"] and int(seen["MASTER_PORT"]) > 1


def test_an_option_can_choose_the_port(start):
    result = start.run("--torch", "-x", "MASTER_PORT=29500", "printenv", "MASTER_PORT")
    assert result.stdout == "29500\n"


def test_the_port_is_kept_for_the_job(start):
    job = start.spawn("--torch", "sh", "-c", "echo $MASTER_PORT; exec sleep 600")
    job.await_output("\n")
    port = int(job.stdout)
    result = start.run("--torch", f"--port-range={port}-{port}", "true")
    assert result.status == 1 and "is free for --torch" in cause(result)
    socket.create_server(("", port)).close()


@pytest.mark.parametrize("address", ["172.17.0.1", "10.{}.0.1"])
def test_rank_0_is_reached_past_networks_that_lead_nowhere(hosts, upmi, address):
    for number in range(3):
        add_dead_end(hosts, f"node{number}", address.format(number))
    argv = upmi, "start", "--torch", "-H", "node2,node1,node0", PYTHON, "-c", MEET
    assert hosts.run(*argv).status == 0


def test_two_jobs_train_at_once_on_the_same_hosts(hosts, upmi, train):
    argv = upmi, "start", "--torch", "-H", "node1:2,node2:2", *train
    for job in [hosts.spawn(*argv), hosts.spawn(*argv)]:
        result = job.wait(240)
        assert (result.status, sorted_lines(result)) == (0, ALL_FOUR)


@pytest.mark.parametrize("way", ["start", "broker"])
def test_a_job_trains_under_slurm(slurm, upmi, train, way):
    allocate = {"start": ("salloc", "--quiet"), "broker": ("srun", "--mpi=pmi2")}[way]
    result = slurm.run(*allocate, "-N2", upmi, way, "--torch", "--ppn=2", *train, timeout=240)
    assert (result.status, sorted_lines(result)) == (0, ALL_FOUR)


def test_a_rank_that_dies_before_the_rendezvous_ends_the_job(hosts, upmi, train):
    """PyTorch itself would wait for that rank for half an hour."""
    result = hosts.run(upmi, "start", "--torch", "-H", "node1:2,node2:2", *train, 3)
    assert (result.status, blamed(result), result.stdout) == (1, 3, "")
    assert "no such dataset" in result.stderr


# Rank 1 raises first, but records its exception last, and never exits by itself.
RAISE_FIRST = """
import atexit, os, time, torch, torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record

def await_the_other():
    other = os.environ["TORCHELASTIC_ERROR_FILE"].replace("-1.json", "-0.json")
    while not os.path.exists(other) or not os.path.getsize(other):
        time.sleep(0.01)

@record
def main():
    dist.init_process_group("gloo")
    try:
        dist.barrier()
        if rank == 1:
            raise ValueError("bad sample")
        dist.all_reduce(torch.zeros(1))
    finally:
        if rank == 1:
            dist.destroy_process_group()
            await_the_other()

def linger():
    open("printed", "w").close()
    time.sleep(600)

def await_traceback():
    while not os.path.exists("printed"):
        time.sleep(0.01)

rank = int(os.environ["RANK"])
atexit.register(linger if rank == 1 else await_traceback)
main()
"""


@pytest.mark.slow
def test_the_rank_that_raised_first_is_blamed_although_its_peer_exits_first(start):
    peers.need_extra("torch")
    result = start.run("--torch", "-n", 2, PYTHON, "-c", RAISE_FIRST, timeout=240)
    assert (result.status, blamed(result)) == (1, 1)
    assert "ValueError: bad sample" in result.repeated


@pytest.mark.parametrize(
    "first, then, culprit",
    [
        ("record 1; sleep 600", "record 2; exit 42", 1),
        ("record 2; sleep 600", "record 1; exit 42", 0),
        ("record 1; sleep 600", "record 1; exit 42", 0),
        ("record 2; sleep 600", "record 1 gloo closed by peer; exit 42", 1),
        ("record 1 gloo closed by peer; sleep 600", "record 2; exit 42", 0),
        ("record 1; sleep 600", "kill -KILL $$", 0),
        ("record 1", "tail -s.02 --pid=$(cat ready) -f /dev/null; record 2; exit 42", 0),
    ],
    ids=["earlier", "later", "tie", "lost peer", "first lost", "no file", "went on to succeed"],
)
def test_error_files_order_the_ranks_that_have_one(launcher, first, then, culprit):
    """Rank 1 does `first`, and rank 0 does `then`. `record` writes an error file at that time."""
    record = 'record() { f=$TORCHELASTIC_ERROR_FILE; echo "$*" >"$f"; touch -d @$1 "$f"; '
    record += "echo $$ >r; mv r ready; }"
    rank = f"{record}; if [ $RANK = 1 ]; then {first}; exit; fi; "
    rank += f"until [ -e ready ]; do sleep 0.02; done; {then}"
    result = launcher.run("--torch", "-n", 2, "sh", "-c", rank)
    assert (blamed(result), result.status) == (culprit, 137 if "KILL" in then else 42)


def test_a_rank_that_has_only_lost_a_peer_is_blamed_with_that_doubt(start):
    rank = 'echo "[gloo/pair.cc] Connection closed by peer" >"$TORCHELASTIC_ERROR_FILE"; exit 1'
    assert "on losing a peer" in cause(start.run("--torch", "-n", 1, "sh", "-c", rank))
