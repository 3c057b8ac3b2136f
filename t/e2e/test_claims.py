"""Launches of one user that bind ranks at the same time.

Most run on a made-up machine. It has this machine's CPUs 0 and 1, as two packages.
"""

import contextlib
import fcntl
import os
import signal
import socket

import pytest

import harness
from machines import AMD, INTEL, NVIDIA, Device, previewed, tiles, write_machine
from messages import cause, said, sorted_lines

CPUS = "$(sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status)"
GPUS = "$CUDA_VISIBLE_DEVICES$ROCR_VISIBLE_DEVICES$ZE_AFFINITY_MASK"
SHOW = "sh", "-c", f"echo {CPUS} {GPUS}"
HOLD = "sh", "-c", f"echo {CPUS} {GPUS}; exec sleep 600"
ONE_GPU = "--bind-to=none", "--gpus-per-rank=1"


@pytest.fixture(autouse=True)
def two_cores(need, job_env):
    need("hwloc")
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("needs CPUs 0 and 1")
    job_env["HWLOC_SYNTHETIC"] = "package:2 [numa] core:1 pu:1"


@pytest.fixture
def hold(start):
    """hold(*options) starts a launch of one rank, which stays."""

    def launch(*options, **popen):
        job = start.spawn(*options, *HOLD, **popen)
        harness.eventually(lambda: job.stdout.endswith("\n"), "the rank to show its CPUs")
        return job

    return launch


@pytest.fixture
def machine(job_env, tmp_path):
    def describe(*devices):
        del job_env["HWLOC_SYNTHETIC"]
        job_env["HWLOC_XMLFILE"] = write_machine(tmp_path / "machine.xml", devices)

    return describe


def outcome(result):
    assert result.status == 0
    return sorted_lines(result), said(result)


def gpus(result):
    assert result.status == 0
    return [line.split()[1] for line in sorted_lines(result)]


def supervisor_of(job):
    return next(pid for pid in job.members() if harness.parent(pid) == job.pid)


def descriptor_of_claim(pid):
    links = {}
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):  # It has been closed meanwhile.
            links[fd] = os.readlink(f"/proc/{pid}/fd/{fd}")
    return next((fd, link) for fd, link in links.items() if "upmi-claim" in link)


def test_a_second_launch_takes_the_core_that_is_free(hold, start):
    assert hold("-c", 1).stdout == "0\n"
    units = (f"--bind-to={unit}" for unit in ("hwthread", "core", "numa", "package", "auto"))
    for options in (*units, "-c 1", "--map-by socket --bind-to core", "--bind-to auto -c 1"):
        assert outcome(start.run("-n", 1, *options.split(), *SHOW)) == (["1"], []), options


@pytest.mark.parametrize(
    "options, cpus",
    [
        ("-n 2 -c 1", ["0", "1"]),
        ("-n 1 -c 2", ["0-1"]),
        ("-n 2 --bind-to auto", ["0", "1"]),
        ("-n 1 --bind-to user:0", ["0"]),
        ("-n 1 --cpu-set 0 --bind-to core", ["0"]),
    ],
)
def test_a_launch_that_must_share_runs_and_says_so(hold, start, options, cpus):
    other = supervisor_of(hold("-c", 1))
    lines, notices = outcome(start.run(*options.split(), *SHOW))
    assert (lines, len(notices)) == (cpus, 1)
    assert f"shares CPU 0 with another launch (process {other})" in notices[0]


def test_launches_share_evenly(hold):
    assert [hold("-c", 1).stdout for _ in range(4)] == ["0\n", "1\n", "0\n", "1\n"]


def test_launches_that_start_together_take_different_gpus(start, machine):
    machine(*[Device(NVIDIA, 0)] * 12)
    jobs = [start.spawn(*ONE_GPU, *HOLD) for _ in range(12)]
    for job in jobs:
        job.await_output("\n")
    assert sorted(int(job.stdout.split()[1]) for job in jobs) == list(range(12))
    assert [job.stderr for job in jobs] == [""] * 12


def test_a_launch_waits_while_another_chooses(hold, start):
    supervisor = supervisor_of(hold("-c", 1))
    with open(f"/proc/{supervisor}/fd/{descriptor_of_claim(supervisor)[0]}", "r+") as claim:
        fcntl.flock(claim, fcntl.LOCK_EX)
        job = start.spawn("-c", 1, *SHOW)

        def waits():
            return any(b"nanosleep" in harness.proc(pid, "wchan") for pid in job.members())

        harness.eventually(waits, "the second launch to wait for its turn")
        claim.write("cpu 1\n")
    assert outcome(job.wait()) == (["0"], [])


@pytest.mark.parametrize("victim", ["front", "supervisor"])
def test_a_claim_ends_with_its_launch(hold, start, victim):
    job = hold("-c", 1)
    os.kill(job.pid if victim == "front" else supervisor_of(job), signal.SIGKILL)
    job.wait()
    assert outcome(start.run("-c", 1, *SHOW)) == (["0"], [])


def test_a_stopped_launch_keeps_its_claim_and_holds_nobody_up(hold, start):
    os.kill(supervisor_of(hold("-c", 1)), signal.SIGSTOP)
    assert outcome(start.run("-c", 1, *SHOW)) == (["1"], [])


def test_unbound_launches_and_other_groups_are_not_heeded(hold, start):
    with pytest.raises(StopIteration):
        descriptor_of_claim(supervisor_of(hold()))
    hold("-c", 1, env={"UPMI_CLAIM_GROUP": f"another {os.getpid()}"})
    assert outcome(start.run("-c", 1, *SHOW)) == (["0"], [])


def test_another_users_claim_is_not_believed(spawn, start, unprivileged):
    job = spawn(*unprivileged.prefix, unprivileged.upmi, "start", "-c", 1, *HOLD)
    job.await_output("0\n")
    supervisor = supervisor_of(job)
    with socket.socket(socket.AF_UNIX) as announcement:
        announcement.bind(f"\0upmi/claim/0/{supervisor}/{descriptor_of_claim(supervisor)[0]}/1")
        assert outcome(start.run("-c", 1, *SHOW)) == (["0"], [])


@pytest.mark.parametrize("alias", ["thread", "lock"])
def test_a_claim_that_is_announced_twice_counts_once(start, upmi, alias):
    """Anybody can announce the claim again, as a thread of its owner or a lock's holder sees it."""
    rank = "sh", "-c", "echo $PPID; exec sleep 600"
    job = start.spawn("-n", 2, upmi, "broker", "-n", 1, "-c", 1, *rank)
    job.await_output("\n")
    broker = job.stdout.strip()
    descriptor = descriptor_of_claim(broker)[0]
    thread = next(each for each in os.listdir(f"/proc/{broker}/task") if each != broker)
    with open(f"/proc/{broker}/fd/{descriptor}") as lock, socket.socket(socket.AF_UNIX) as again:
        pid, number = (thread, descriptor) if alias == "thread" else (os.getpid(), lock.fileno())
        again.bind(f"\0upmi/claim/{os.geteuid()}/{pid}/{number}/1")
        assert outcome(start.run("-c", 1, *SHOW)) == (["1"], [])


def test_an_announcement_of_another_kind_of_file_is_ignored(start, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with open(tmp_path / "fifo", "r+b", 0) as fifo, socket.socket(socket.AF_UNIX) as announcement:
        fcntl.flock(fifo, fcntl.LOCK_EX)
        announcement.bind(f"\0upmi/claim/{os.geteuid()}/{os.getpid()}/{fifo.fileno()}/1")
        assert outcome(start.run("-c", 1, *SHOW)) == (["0"], [])


def test_launches_inside_a_bound_rank_share_out_its_cores(start, upmi, script):
    first = script("first", f"echo {CPUS}; touch up; until [ -e go ]; do sleep 0.02; done")
    second = script("second", f"echo {CPUS}; touch go")
    both = f"{upmi} start -c 1 {first} & until [ -e up ]; do sleep 0.02; done; "
    both += f"{upmi} start -c 1 {second}; wait"
    assert outcome(start.run("-c", 2, "sh", "-c", both)) == (["0", "1"], [])


def test_brokers_on_one_machine_take_different_cores(start, upmi):
    result = start.run("-n", 2, upmi, "broker", "-c", 1, "-n", 2, "--ppn=1", *SHOW)
    assert outcome(result) == (["0", "1"], [])


def test_each_host_has_its_own_claims(hosts, upmi):
    first = hosts.spawn(upmi, "start", "--hosts=node1", "-c", 1, *HOLD)
    first.await_output("0\n")
    show = "sh", "-c", f"echo $(hostname) {CPUS}"
    second = hosts.spawn(upmi, "start", "--hosts=node1,node2", "-c", 1, *show)
    second.await_output("node", 2)
    assert (sorted(second.stdout.splitlines()), second.stderr) == (["node1 1", "node2 0"], "")


def test_spawned_ranks_are_claimed_too(start, compile_c, need):
    need("pmix")
    steps = compile_c("pmix_steps.c", "-pthread", *harness.pkg_config("pmix"))
    family = "init", "spawn=1", "hold", "--", "init", "hold"
    start.spawn("-c", 1, "--report-bindings", steps, *family).await_output("cpus=1")
    assert "shares CPUs 0-1 with" in cause(start.run("-c", 2, *SHOW))


def test_a_preview_heeds_claims_only_on_this_machine(hold, start, job_env):
    preview = "--dry-run", "--report-bindings", "--bind-to=hwthread", "app"
    made_up = {"HWLOC_SYNTHETIC": job_env.pop("HWLOC_SYNTHETIC")}
    taken = hold("--bind-to=hwthread").stdout.strip()
    assert previewed(start.run(*preview, env=made_up))[0].cpus == "0"
    foreseen = previewed(start.run(*preview))[0].cpus
    assert taken != foreseen == hold("--bind-to=hwthread").stdout.strip()


def test_a_launch_that_cannot_see_claims_runs_and_says_so(run, upmi, need):
    need("root", "namespaces")
    result = run("unshare", "--pid", "--fork", upmi, "start", "-c", 1, *SHOW)
    assert (result.status, result.stdout) == (0, "0\n") and "may share cores" in cause(result)


@pytest.mark.parametrize("kind", [NVIDIA, AMD, INTEL])
def test_a_second_launch_takes_the_gpus_that_are_free(hold, start, machine, kind):
    machine(*[Device(kind, 0)] * 3)
    hold(*ONE_GPU)
    for options in ONE_GPU, ["-gpus-per-proc", 1]:
        result = start.run("-n", 2, *options, *SHOW)
        assert (gpus(result), said(result)) == (["1", "2"], [])
    result = start.run("-n", 3, *ONE_GPU, *SHOW)
    assert gpus(result) == ["0", "1", "2"] and "shares the GPUs of rank 2 with" in cause(result)


def test_a_launch_after_one_that_took_every_core_is_told_the_cure(hold, start, machine):
    machine(*[Device(NVIDIA, 0)] * 2)
    hold("--gpus-per-rank=1")
    result = start.run("--gpus-per-rank=1", *SHOW)
    assert gpus(result) == ["1"] and "give each fewer cores with --cpus-per-rank" in cause(result)


def test_a_program_that_chooses_its_own_gpu_is_told_of_a_claim(hold, start, machine):
    machine(*[Device(NVIDIA, 0)] * 2)
    hold(*ONE_GPU)
    assert "shares the GPUs of rank 0" in cause(start.run("--near-gpus", "--bind-to=none", "true"))


def test_a_gpu_is_the_same_under_any_name(hold, start, machine):
    machine(*[Device(INTEL, 0, tiles(card, 2)) for card in range(2)])
    assert hold(*ONE_GPU, env={"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"}).stdout.split()[1] == "0"
    assert gpus(start.run(*ONE_GPU, *SHOW)) == ["2"]
