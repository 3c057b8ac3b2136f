"""Serves PyTorch 1's store, as torchrun's agent does, and meddles with the workers' rendezvous.

Usage: announcements.py SCENARIO PROGRAM. It needs a private network, where 192.0.2.99 is unused.
"""

import os
import socket
import struct
import subprocess
import sys

import torch.distributed

scenario, program = sys.argv[1:]
server = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
# PyTorch's own client puts a prefix before each key, so this speaks the protocol itself.
store = socket.create_connection(("127.0.0.1", server.port)).makefile("rwb", buffering=0)


def text(words):
    return struct.pack("Q", len(words)) + words.encode()


def announce(run, announcement):
    store.write(b"\0" + text(f"upmi/{run}/1") + text(announcement))
    store.write(b"\3" + text(f"upmi/{run}/count") + struct.pack("Q", 1))
    store.read(8)


def await_announcement(run):
    store.write(b"\5" + struct.pack("Q", 1) + text(f"upmi/{run}/1"))
    store.read(1)
    store.write(b"\2" + text(f"upmi/{run}/1"))
    return store.read(*struct.unpack("Q", store.read(8))).split()


def worker(run, rank):
    variables = dict(RANK=str(rank), WORLD_SIZE="2", TORCHELASTIC_RUN_ID=run)
    variables.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(server.port))
    variables.update(os.environ, TORCHELASTIC_USE_AGENT_STORE="True")
    return subprocess.Popen([program, "barrier"], env=variables, stderr=subprocess.PIPE, text=True)


def stale():
    full = socket.create_server(("127.0.0.1", 0), backlog=0)  # It will not answer another caller.
    other = socket.create_server(("127.0.0.1", 0))
    with socket.create_connection(full.getsockname()):
        announce("dead", "1 1 1 192.0.2.99")
        announce("silent", f"{full.getsockname()[1]} 1 1 127.0.0.1")
        announce("other", f"{other.getsockname()[1]} 1 1 127.0.0.1")
        early = {run: worker(run, 1) for run in ("dead", "silent", "other")}
        with other.accept()[0] as caller:
            caller.send(b"hello")
            for run, rank_1 in early.items():
                notice = rank_1.stderr.readline()
                print(run, worker(run, 0).wait(), rank_1.wait(), notice, end="", flush=True)


def stranger():
    rank_0 = worker("job", 0)
    port, _, token, _ = await_announcement("job")
    with socket.create_connection(("127.0.0.1", int(port))) as caller:
        greeting = caller.recv(32)
        version, listener_id = greeting.split()
        caller.send(b"%s %s 1 host\t2 workers with the run ID job\n" % (version, listener_id))
        assert token not in greeting and caller.recv(1) == b""
    print(worker("job", 1).wait(), rank_0.wait())


{"stale": stale, "stranger": stranger}[scenario]()
