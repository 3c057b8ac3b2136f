"""The limits and upmi where understand torch.distributed, and leave a healthy job alone.

Importing PyTorch is costly, so each job plays several scenes.
"""

import re
import shutil
import time

import pytest

from hangs import PROGRAMS, assert_places, at
from messages import cause, said
import peers

SCRIPT = "torch_hangs.py"
DEADLOCK, PATIENCE = "--deadlock-timeout=500ms", 300
BARE_PATH = "/usr/bin:/bin"
pytestmark = [pytest.mark.slow, pytest.mark.timeout(3 * PATIENCE)]


@pytest.fixture(params=["debian", "current"])
def play(request, need, job_env):
    """play(seconds, *scenes): the arguments for two ranks."""
    need("libdw")
    if request.param == "debian":
        peers.need_extra("torch")
        python = "/usr/bin/python3"
    else:
        python = peers.conda_peer("pytorch") / "bin" / "python"
    job_env["PATH"] = f"{BARE_PATH}:{peers.conda_peer('py-spy')}/bin"
    return lambda *argv: ("-n", 2, python, PROGRAMS / SCRIPT, *argv)


DEBIANS = pytest.mark.parametrize("play", ["debian"], indirect=True)


def await_place(run, upmi, job, call, mark):
    """Until upmi where shows rank 0 in that call, and at that line of the script."""
    wanted = rf"^rank 0 on \S+: {re.escape(call)}, called from \S+ {re.escape(at(mark, SCRIPT))}$"
    end = time.monotonic() + PATIENCE
    while True:
        shown = run(upmi, "where", job.pid).stdout
        if re.search(wanted, shown, re.M):
            return shown
        assert time.monotonic() < end and job.process.poll() is None, shown + job.stderr
        time.sleep(0.2)


def await_scene(job, scene):
    end = time.monotonic() + PATIENCE
    while scene not in job.stdout.split():
        assert time.monotonic() < end and job.process.poll() is None, job.stdout + job.stderr
        time.sleep(0.05)


def test_waits_are_shown_and_only_a_deadlock_is_ended(start, run, upmi, play, tmp_path):
    waits = {
        "held_init": ("torch.distributed.init_process_group", "init"),
        "held_collective": ("torch.distributed.all_reduce", "vote"),
        "held_future": ("torch.distributed collective", "future"),
        "held_store": ("torch.distributed store wait", "store"),
        "held_backward": ("DistributedDataParallel backward pass", "backward"),
    }
    healthy = "slow_callback", "thread_sets_key", "child_sets_key", "one_sits_out_a_wait"
    job = start.spawn("--torch", DEADLOCK, *play(1.5, *waits, *healthy, "mismatch"))
    for scene, place in waits.items():
        await_scene(job, scene)
        await_place(run, upmi, job, *place)
        (tmp_path / scene).touch()
    result = job.wait(PATIENCE)
    assert result.status == 124 and "deadlock" in cause(result)
    assert result.stdout.split()[-1] == "mismatch"
    assert_places(result.stderr, {"rank 0": ["torch.distributed"], "rank 1": [".recv"]})
    assert "another thread: sleeping in epoll" not in result.stderr


def test_a_long_wait_is_ended_with_the_lines_of_the_script(start, play):
    # On a busy machine an honest wait can be the first that is too long, and py-spy can be late.
    for limit in 2, 8, 32:
        scenes = play(1.5 * limit, "init_together", "polls_store", "one_sleeps")
        result = start.run("--torch", f"--wait-timeout={limit}s", *scenes, timeout=PATIENCE)
        if all(at(mark, SCRIPT) in result.stderr for mark in ("vote", "one_sleeps")):
            break
    assert result.status == 124 and "torch.distributed collective" in cause(result)
    waits = "torch.distributed.all_reduce, called from vote " + at("vote", SCRIPT)
    assert_places(result.stderr, {"rank 0": [waits], "rank 1": [at("one_sleeps", SCRIPT)]})
    assert "distributed_c10d.py" not in result.stderr


@DEBIANS
def test_without_py_spy_the_verdict_says_what_to_install(start, play):
    if shutil.which("py-spy", path=BARE_PATH):
        pytest.skip("needs a PATH without py-spy")
    scenes = play(1.5, "late_server", "mismatch")
    result = start.run("--torch", DEADLOCK, *scenes, env={"PATH": BARE_PATH}, timeout=PATIENCE)
    assert result.status == 124 and "pip install py-spy" in result.stderr
    collective, receive = "torch.distributed collective", "torch.distributed.recv"
    assert_places(result.stderr, {"rank 0": [collective, "from Python"], "rank 1": [receive]})


@DEBIANS
def test_without_the_option_the_peers_may_be_elsewhere(start, play):
    half = "env", "RANK=0", "WORLD_SIZE=2", "GLOO_SOCKET_IFNAME=lo"
    job = start.spawn(DEADLOCK, "-n", 1, *half, *play(0, "init_from_file")[2:])
    await_scene(job, "init_from_file")
    job.await_output("cannot end a hang in torch.distributed")
    job.process.terminate()
    assert "use --torch" in said(job.wait())[0]
