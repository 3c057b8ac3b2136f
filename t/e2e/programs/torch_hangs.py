"""torch_hangs.py SECONDS SCENE...: plays the scenes in turn, over Gloo.

A healthy scene only looks like a hang, for about SECONDS. Rank 1 is the odd one out. Rank 0 prints
each scene's name as the scene begins. A comment "at: NAME" marks a line that tests expect to see.
"""

from datetime import timedelta
import multiprocessing
import os
import sys
import threading
import time

import torch
import torch.distributed as dist

SECONDS = float(sys.argv[1])
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
ODD = RANK == 1


def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.02)


def store():
    return dist.distributed_c10d._get_default_store()


def vote(yes=True):
    ballot = torch.tensor([int(yes)])
    dist.all_reduce(ballot)  # at: vote
    return bool(ballot)


def compute():
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        torch.ones(200, 200) @ torch.ones(200, 200)


def small_model():
    return torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))


# --- Ways to begin


def init():
    dist.init_process_group("gloo")  # at: init


def init_from_file():
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=RANK, world_size=SIZE)


def init_together():
    """No rank's import counts as a wait of the others."""
    open(f"imported.{os.environ['TORCHELASTIC_RUN_ID']}.{RANK}", "w").close()
    for rank in range(SIZE):
        await_file(f"imported.{os.environ['TORCHELASTIC_RUN_ID']}.{rank}")
    init()


def late_server():
    """The others sleep between their tries to connect, and still do while rank 0 waits for them."""
    if RANK == 0:
        time.sleep(SECONDS)
    init()


def late_client():
    if ODD:
        time.sleep(SECONDS)
    init()


# --- Healthy


def collectives():
    end = time.monotonic() + SECONDS
    while vote(time.monotonic() < end):
        pass


def one_computes():
    if ODD:
        compute()
    vote()


def overlaps():
    work = dist.all_reduce(torch.ones(1), async_op=True)
    if ODD:
        compute()
    work.wait()
    dist.barrier()


def large_collectives():
    bulk, end = torch.ones(16 << 20), time.monotonic() + SECONDS
    while vote(time.monotonic() < end):
        for work in [dist.all_reduce(bulk, async_op=True) for _ in range(4)]:
            work.wait()
        dist.broadcast(bulk, 0)


def slow_callback():
    """Gloo's worker runs the callback, while the main thread waits for the future."""
    if ODD:
        future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
        future.then(lambda _: time.sleep(SECONDS)).wait()
    else:
        time.sleep(0.1)
        dist.all_reduce(torch.ones(1))
    vote()


def own_client():
    return dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))


def set_key_late(key):
    time.sleep(SECONDS)
    own_client().set(key, "")


def wait_for_setter(key, setter):
    """The odd rank waits for a key that its own thread or child sets, and the others for it."""
    if ODD:
        client = own_client()
        setter.start()
        client.get(key)
        setter.join()
    vote()


def thread_sets_key():
    wait_for_setter("thread", threading.Thread(target=set_key_late, args=["thread"]))


def child_sets_key():
    fork = multiprocessing.get_context("fork")
    wait_for_setter("child", fork.Process(target=set_key_late, args=["child"]))


def polls_store():
    """Each wait ends in an exception, and so never returns to its caller in C++."""
    end = time.monotonic() + SECONDS
    client = own_client()
    while time.monotonic() < end:
        try:
            client.wait(["stop"], timedelta(milliseconds=300))
        except RuntimeError:
            pass


def one_sits_out_a_wait():
    if ODD:
        try:
            own_client().wait(["stop"], timedelta(seconds=2 * SECONDS))
        except RuntimeError:
            pass
    vote()


class SlowData(torch.utils.data.Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        time.sleep(SECONDS if ODD and index == 1 else 0)
        return torch.ones(4)


def trains():
    model = small_model()
    for batch in torch.utils.data.DataLoader(SlowData(), num_workers=1):
        model(batch).sum().backward()


# --- The odd rank is late until a file has the scene's name


def held(name):
    if ODD:
        await_file(name)


def held_init():
    held("held_init")
    init()


def held_collective():
    held("held_collective")
    vote()


def held_future():
    held("held_future")
    dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()  # at: future


def held_store():
    held("held_store")
    if ODD:
        store().set("key", "value")
    store().get("key")  # at: store


def held_backward():
    model = small_model()
    loss = model(torch.ones(4)).sum()
    held("held_backward")
    loss.backward()  # at: backward


# --- Hangs


def mismatch():
    for _ in torch.utils.data.DataLoader(range(8), num_workers=1):
        if ODD:
            dist.recv(torch.ones(1), 0)
        vote()


def one_sleeps():
    if ODD:
        time.sleep(1000)  # at: one_sleeps
    vote()


for scene in sys.argv[2:]:
    if RANK == 0:
        print(scene, flush=True)
    globals()[scene]()
dist.barrier()
dist.destroy_process_group()
