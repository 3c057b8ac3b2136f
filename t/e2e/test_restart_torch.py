"""examples/train_with_restarts.py loses ranks and hosts at random, and learns the same weights.

To repeat a run, set UPMI_TEST_SEED to the seed that it printed. UPMI_TEST_FAULTS asks for more
faults than two.
"""

import os
import random
import re
import zipfile

import pytest

import peers

PYTHON = "/usr/bin/python3"
RANKS = 3  # The sum of two gradients would be the same in any order.
STEPS, SAVE_EVERY = 100, 7
# Runs the example unchanged, but holds the victim of each fault at its step until the test has
# struck. Training could otherwise end first.
HOLD_VICTIMS = """
import os, socket, time
import train_with_restarts as example

def make_batch(step, original=example.make_batch):
    hold = f"hold-{step}-{os.environ['RANK']}"
    if os.path.exists(hold):
        print(f"{hold}: pid {os.getpid()} on {socket.gethostname()}.", flush=True)
    while os.path.exists(hold):
        time.sleep(0.01)
    return original(step)

example.make_batch = make_batch
example.main()
"""


def plan_faults():
    """A (step, rank, kind) for each fault, in order. Kills and cuts are equally many."""
    seed = int(os.environ.get("UPMI_TEST_SEED", random.randrange(1 << 32)))
    count = int(os.environ.get("UPMI_TEST_FAULTS", 2))
    dice = random.Random(seed)
    # From this step on, the first checkpoint is certain to exist.
    steps = sorted(dice.sample(range(SAVE_EVERY + 2, STEPS), count))
    kinds = dice.sample((["kill", "cut"] * count)[:count], count)
    faults = [(step, dice.randrange(RANKS), kind) for step, kind in zip(steps, kinds)]
    print(f"UPMI_TEST_SEED={seed} UPMI_TEST_FAULTS={count}: {faults}")
    return faults


def tensors_in(checkpoint):
    """The bytes of each tensor. Reading PyTorch's archive directly saves loading PyTorch."""
    with zipfile.ZipFile(checkpoint) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "/data/" in name}


# On a starved machine, a short --host-timeout would lose healthy hosts. So the test runs alone, and
# has the spares and restarts to survive two such losses.
@pytest.mark.alone
@pytest.mark.timeout(900)
def test_training_ends_with_the_same_weights(cluster, start, upmi, source_dir, tmp_path):
    peers.need_extra("torch")
    examples = source_dir / "examples"
    length = f"--steps={STEPS}", f"--save-every={SAVE_EVERY}"
    calm = PYTHON, examples / "train_with_restarts.py", "calm.pt", *length
    assert start.run("--torch", "-n", RANKS, *calm, timeout=240).status == 0

    faults = plan_faults()
    for step, rank, _ in faults:
        (tmp_path / f"hold-{step}-{rank}").touch()
    names = [f"node{number + 1}" for number in range(RANKS + len(faults) + 1)]
    hosts = cluster("with-hosts", len(names) + 1)
    options = "--torch", f"--max-restarts={len(faults) + 2}", "--host-timeout=5s"
    options += "--hosts", ",".join(names), "-n", RANKS
    program = PYTHON, "-B", "-c", HOLD_VICTIMS, "disturbed.pt", *length
    job = hosts.spawn(upmi, "start", *options, *program, env={"PYTHONPATH": examples})

    cut_off = []
    for step, rank, kind in faults:
        hold = f"hold-{step}-{rank}"
        job.await_output(f"{hold}: ")
        pid, host = re.findall(rf"{hold}: pid (\d+) on (\w+)", job.stdout)[-1]
        restarts = job.stderr.count("upmi: restarting")
        if kind == "kill":
            hosts.control("kill", "-KILL", pid)
        else:
            hosts.control("hostctl", "cut", host)
            cut_off.append(host)
        (tmp_path / hold).unlink()
        job.await_output("upmi: restarting", restarts + 1)

    # The sshd of a host that is cut off never learns that its client has gone.
    result = job.wait(240, may_leave=True)
    assert result.status == 0
    for host in cut_off:
        assert f" replaces {host}, which was lost" in result.stderr
    first_steps = [int(step) for step in re.findall(r"starting after step (\d+)", result.stdout)]
    assert len(first_steps) > len(faults) and first_steps[-1] >= SAVE_EVERY
    expected = tensors_in(tmp_path / "calm.pt")
    assert expected and tensors_in(tmp_path / "disturbed.pt") == expected
