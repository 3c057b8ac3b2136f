"""Trees of more than one level, whose brokers are introduced to each other in any order."""

import contextlib
import os
from pathlib import Path
import socket
import sys

import pytest

from harness import eventually
from messages import cause, sorted_lines

HEALTHY = "init", "exchange", "finalize"
DAMAGE_KEY = f"{sys.executable} {Path(__file__).parent / 'programs' / 'damage_key.py'}"
# With deadlines of an hour, only a failure itself can end a launch.
PATIENT = "--connect-timeout=60m", "--host-timeout=60m"


def listening_port(pids):
    """A TCP port on 127.0.0.1 on which one of those processes listens, or None."""
    links = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            links |= {os.readlink(each) for each in Path(f"/proc/{pid}/fd").iterdir()}
    for row in (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]):
        address, port = row[1].split(":")
        if (address, row[3]) == ("0100007F", "0A") and f"socket:[{row[9]}]" in links:
            return int(port, 16)
    return None


@pytest.mark.parametrize("fanout", [16, 2])
def test_twenty_hosts(cluster, upmi, fanout):
    hosts = cluster("with-hosts", 20)
    options = f"--fanout={fanout}", "--hosts=node[0-19]"
    result = hosts.run(upmi, "start", *options, "-n", 20, "hostname")
    assert (result.status, result.stderr) == (0, "")
    assert sorted_lines(result) == sorted(f"node{number}" for number in range(20))


def test_a_chain_of_slurm_nodes(slurm, upmi, probe):
    job = f"{upmi} start --fanout=1 -n 4 {probe} {' '.join(HEALTHY)}"
    result = slurm.run("salloc", "--quiet", "-N4", "sh", "-ec", f"{job}; {job}; {job}")
    assert (result.status, result.stderr) == (0, "")


@pytest.mark.sanitized
def test_a_parent_whose_login_lags(start, script):
    lagging = script(
        "lagging",
        '[ "$1" = a ] || exec sh -c "$2"\n'
        'exec sh -c "$2" < <(while read -r line; do sleep 0.02; echo "$line"; done)',
    )
    result = start.run(f"--ssh={lagging}", "--hosts=a,n[2-17]", "-n", 17, "true")
    assert (result.status, result.stderr) == (0, "")


def test_a_child_and_a_stranger_may_come_before_the_parent_knows_either(
    hosts, upmi, probe, script, tmp_path
):
    """node1 gets its place in the tree, and then nothing until the test lets it."""
    ssh = script(
        "ssh",
        '[ "$1" = node1 ] || exec ssh "$@"\n'
        "until_go() { until [ -e go ]; do sleep 0.02; done; }\n"
        'exec ssh "$@" < <(read -r; read -r; echo "$REPLY"; until_go; exec cat)',
    )
    options = f"--ssh={ssh}", *PATIENT, "--fanout=1", "--hosts=node1,node2"
    job = hosts.spawn(upmi, "start", *options, "-n", 2, probe, *HEALTHY)

    def connections():
        query = "ss", "-Htn", "state", "connected", "exclude", "time-wait", "sport != 22"
        return hosts.control("hostctl", "exec", "node1", *query).splitlines()

    address, port = eventually(connections, "node2 to connect")[0].split()[3].split(":")
    hosts.control("bash", "-c", f"echo hello >/dev/tcp/{address}/{port}")
    eventually(lambda: len(connections()) == 1, "node1 to hang up on the stranger")
    (tmp_path / "go").touch()
    result = job.wait()
    assert (result.status, result.stderr) == (0, "")


def test_strangers_that_have_left_keep_no_child_out(start, script, probe, tmp_path):
    """The broker on a greets the root, and hears nothing until the test lets it."""
    login = script(
        "login",
        'if [ "$1" = a ]; then exec sh -c "$2" < <(until [ -e go ]; do sleep 0.02; done; exec cat);'
        ' fi; exec sh -c "$2"',
    )
    options = f"--ssh={login}", *PATIENT, "--interface=lo", "--hosts=a,b"
    job = start.spawn(*options, "-n", 2, probe, *HEALTHY)
    port = eventually(lambda: listening_port(job.members()), "the root to listen")
    for _ in range(400):
        with socket.create_connection(("127.0.0.1", port), timeout=60) as stranger:
            stranger.shutdown(socket.SHUT_WR)
            while stranger.recv(64):
                pass
    (tmp_path / "go").touch()
    result = job.wait()
    assert (result.status, result.stderr) == (0, "")


@pytest.mark.sanitized
@pytest.mark.parametrize("redirection", ["> >", "< <"], ids=["own_key", "parents_key"])
def test_a_wrong_key_ends_the_launch_at_once(start, script, redirection):
    damaged = f'sh -c "$2" {redirection}({DAMAGE_KEY})'
    login = script("login", f'[ "$1" = leaf ] && exec {damaged}; exec sh -c "$2"')
    options = f"--ssh={login}", *PATIENT, "--fanout=1", "--hosts=inner,leaf"
    result = start.run(*options, "-n", 2, "true")
    assert result.status == 1
    assert "broker 2 on leaf cannot join broker 1 on inner" in cause(result)
    assert "wrong key" in cause(result)
