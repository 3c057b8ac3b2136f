"""pmi1_launcher.py N PROGRAM...: a mock of a launcher that has only PMI-1, as Flux's shell does.

It prints the reason of an abort, and refuses any request that PMI-1 does not have.
"""

import os
import socket
import subprocess
import sys
import threading

size = int(sys.argv[1])
store = {"PMI_process_mapping": f"(vector,(0,1,{size}))"}
barrier = threading.Barrier(size)
ranks = []


def answer(line):
    head, _, text = line.rstrip("\n").replace(" error_msg=", " value=").partition(" value=")
    fields = dict(word.split("=", 1) for word in head.split())
    command = fields["cmd"]
    if command == "init":
        rc = 0 if fields["pmi_version"] == "1" else -1
        return f"response_to_init rc={rc} pmi_version=1 pmi_subversion=1"
    if command == "put":
        store[fields["key"]] = text
    if command == "get":
        value = store.get(fields["key"])
        return "get_result rc=-1" if value is None else f"get_result rc=0 value={value}"
    if command == "barrier_in":
        barrier.wait()
    if command == "abort":
        print(f"abort {fields['exitcode']}, because: {text}", flush=True)
        for rank in ranks:
            rank.kill()
        os._exit(int(fields["exitcode"]))
    return {
        "get_maxes": "maxes rc=0 kvsname_max=64 keylen_max=64 vallen_max=1024",
        "get_my_kvsname": "my_kvsname rc=0 kvsname=mock",
        "get_appnum": "appnum rc=0 appnum=0",
        "get_universe_size": f"universe_size rc=0 size={size}",
        "put": "put_result rc=0",
        "barrier_in": "barrier_out rc=0",
        "finalize": "finalize_ack rc=0",
    }[command]


def serve(connection):
    for line in connection.makefile():
        connection.sendall(f"cmd={answer(line)}\n".encode())


pairs = [socket.socketpair() for _ in range(size)]
for number, (_, theirs) in enumerate(pairs):
    place = {"PMI_FD": theirs.fileno(), "PMI_RANK": number, "PMI_SIZE": size, "FLUX_JOB_ID": 1}
    env = os.environ | {name: str(value) for name, value in place.items()}
    ranks.append(subprocess.Popen(sys.argv[2:], env=env, pass_fds=[theirs.fileno()]))
    theirs.close()
servers = [threading.Thread(target=serve, args=[ours]) for ours, _ in pairs]
for server in servers:
    server.start()
for server in servers:
    server.join()
sys.exit(max(abs(rank.wait()) for rank in ranks))
