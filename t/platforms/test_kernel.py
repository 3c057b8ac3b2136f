"""Stacks, the limits and crashes, for an ordinary user under Yama's scope 1 with perf denied.

The scripts stock-kernel and aarch64 run this file in a guest, as its root. The guest has no
compiler: guest/run-tests has built the programs.
"""

import json
import os
from pathlib import Path
import re
import shutil
import signal
import tempfile

import pytest

from hangs import ODD, PROGRAMS, assert_places, at
import harness
import peers
from places import Launcher, Place

if "GUEST_PROGRAMS" not in os.environ:
    pytest.skip("changes the kernel's settings, so runs only in a guest", allow_module_level=True)

BUILT = Path(os.environ["GUEST_PROGRAMS"])
UPMI = harness.built_upmi()
IS_X86 = os.uname().machine == "x86_64"
USER = 1000
AS_USER = "setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"
DEADLOCK, TRACE = "--deadlock-timeout=1s", "--trace-crashes"
OTHERS = "ranks 0-1"
RECEIVES = "MPI_Recv, called from listen_to", at("listen_to")
VOTES = "MPI_Allreduce, called from vote", at("vote")


def set_kernel(name, value):
    Path("/proc/sys/kernel", name).write_text(str(value))


@pytest.fixture(autouse=True)
def strict_kernel():
    """Ubuntu's setting for Yama, and Debian's for perf."""
    set_kernel("yama/ptrace_scope", 1)
    set_kernel("perf_event_paranoid", 3)


@pytest.fixture
def here():
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, USER, USER)
        place = Place(Path(folder), {"PATH": os.environ["PATH"], "HOME": folder})
        yield place
        place.close()


@pytest.fixture
def start(here):
    return Launcher(here, *AS_USER, UPMI, "start")


@pytest.fixture
def where(here):
    def ask(*options):
        result = here.run(*AS_USER, UPMI, "where", *options)
        assert result.status == 0
        print(result.stdout)
        return result.stdout

    return ask


def check_ends_well(job, here):
    (here.folder / "go").touch()
    result = job.wait()
    assert (result.status, result.stderr) == (0, "")


class TestWhere:
    def test_a_thread_in_the_vdso_has_its_callers(self, start, where, here):
        job = start.spawn(BUILT / "system_calls", "reads_clock")
        job.await_output("ready")
        seen = []

        def was_seen_in_vdso():
            (place,) = json.loads(where("--json", "--stacks"))["places"]
            seen.append(place["call"])
            assert place["frames"][-1]["function"] == "main"
            return seen.count("clock_gettime") == 5

        harness.eventually(was_seen_in_vdso, "five stacks in clock_gettime")
        check_ends_well(job, here)

    @pytest.mark.parametrize(
        "program, functions",
        [
            ("system_calls waits", "polls_often polls_once awaits_event main"),
            ("touchy", "wait_for_events write_much read_slowly main"),
        ],
        ids=["waits", "writes"],
    )
    def test_all_threads_show_and_no_result_changes(self, start, where, here, program, functions):
        name, *scene = program.split()
        job = start.spawn(BUILT / name, *scene)
        job.await_output("ready")
        seen = "".join(where("--threads", "--stacks") for _ in range(8))
        check_ends_well(job, here)
        assert all(function in seen for function in functions.split())

    def test_a_stack_of_megabytes_is_read_to_its_end(self, start, where):
        start.spawn(BUILT / "call_chains", "huge_sleeps").await_output("ready")
        harness.eventually(lambda: "main (" in where("--stacks"), "the whole stack")


class TestLimits:
    @pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
    def test_a_deadlock_is_ended(self, start, mpi):
        result = start.run(DEADLOCK, "-n", 3, BUILT / mpi, "mismatch")
        assert result.status == 124 and "--deadlock-timeout" in result.stderr
        assert_places(result.stderr, {ODD: RECEIVES, OTHERS: VOTES})

    @pytest.mark.parametrize("perf_level, options", [(2, []), (3, [TRACE])], ids=["perf", "traced"])
    def test_so_is_one_in_a_call_that_leaves_no_frame(self, start, perf_level, options):
        set_kernel("perf_event_paranoid", perf_level)
        result = start.run(DEADLOCK, *options, BUILT / "mpich", "wait_for_any")
        assert result.status == 124
        assert_places(result.stderr, {"rank 0": ["MPI_Waitany", at("wait_any")]})

    def test_a_long_wait_is_ended(self, start):
        result = start.run("--wait-timeout=4s", "-n", 3, BUILT / "mpich", "one_reads")
        assert result.status == 124 and "--wait-timeout" in result.stderr
        assert_places(result.stderr, {ODD: ["sleeping in read", at("one_reads")], OTHERS: VOTES})

    def test_a_timeout_has_places(self, start):
        sleeps, spins = ([BUILT / "call_chains", scene] for scene in ("huge_sleeps", "huge_spins"))
        result = start.run("--timeout=2s", *sleeps, ":", *spins)
        assert result.status == 124
        places = {"rank 0": ["pause", "sleep_for_ever"], "rank 1": ["running in spin"]}
        assert_places(result.stderr, places)

    @pytest.mark.parametrize(
        "perf_level, scene", [(3, "collectives"), (3, "writes_between"), (2, "collectives")]
    )
    def test_a_healthy_job_is_left_alone(self, start, perf_level, scene):
        set_kernel("perf_event_paranoid", perf_level)
        result = start.run(DEADLOCK, "-n", 2, BUILT / "mpich", scene, 4)
        assert (result.status, result.stderr) == (0, "")

    def test_a_write_that_a_breakpoint_cuts_short_is_finished(self, start):
        result = start.run(DEADLOCK, BUILT / "mpi_long_write")
        assert (result.status, result.stderr) == (0, "")

    def test_under_scope_2_they_say_why_they_cannot_work(self, start):
        set_kernel("yama/ptrace_scope", 2)
        job = start.spawn("--wait-timeout=1h", TRACE, "sh", "-c", "sleep 1000")
        job.await_output("kernel.yama.ptrace_scope is 2, and 1 would do", 2)


class TestCrashes:
    @pytest.mark.parametrize("way", ["core", "traced"])
    @pytest.mark.parametrize(
        "scene, mark, handlers",
        [
            ("in_libc", "in_libc", False),
            ("null_call", "null_call", False),
            ("null_call", "null_call", True),
            ("load", "fetch", True),
            ("asserts", "asserts", True),
        ],
    )
    def test_the_verdict_has_the_line(self, here, way, scene, mark, handlers):
        limit, options = ("--core=unlimited", []) if way == "core" else ("--core=0", [TRACE])
        argv = *AS_USER, "prlimit", limit, UPMI, "start", *options, BUILT / "crashes", scene
        result = here.run(*argv, env={"WITH_HANDLERS": "1" if handlers else None})
        assert result.status == 128 + (signal.SIGABRT if scene == "asserts" else signal.SIGSEGV)
        lines = re.findall(r"^upmi: .*(\(\S+:\d+\))", result.stderr, re.M)
        assert (lines[0], lines[-1]) == (at(mark, "crashes.c"), at("main", "crashes.c"))

    @pytest.mark.parametrize("scene", ["recovers", "is_interrupted", "controls_children"])
    def test_a_traced_program_notices_nothing(self, start, scene):
        result = start.run(TRACE, BUILT / "under_tracer", scene)
        assert (result.status, result.stderr) == (0, "")

    @pytest.mark.xfail(not IS_X86, reason="the kernel hides the interrupted call", strict=True)
    @pytest.mark.parametrize("scene", ["waits", "writes"])
    def test_nor_does_an_ignored_signal_cut_its_calls_short(self, start, scene):
        result = start.run(TRACE, BUILT / "under_tracer", scene)
        assert (result.status, result.stderr) == (0, "")

    def test_a_program_that_is_set_user_id_has_its_privileges(self, start, here):
        program = shutil.copy(shutil.which("id"), here.folder)
        os.chown(program, 999, -1)
        os.chmod(program, 0o4755)
        result = start.run(TRACE, "sh", "-c", "./id -u; exit")
        assert (result.status, result.stdout, result.stderr) == (0, "999\n", "")


@pytest.mark.skipif(not IS_X86, reason="only the x86-64 guest is given a py-spy")
class TestPython:
    @pytest.fixture(autouse=True)
    def with_py_spy(self):
        peers.need("py-spy")

    @pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$@"; exit', "-"]], ids=["bare", "sh"])
    def test_its_frames_show_and_yama_stays_in_force(self, start, where, here, wrapper):
        job = start.spawn(*wrapper, "python3", PROGRAMS / "call_chains.py")
        job.await_output("ready")
        harness.eventually(lambda: "(call_chains.py:" in where(), "Python's frames")
        (pid,) = job.running("/usr/bin/python3")
        outsider = here.run(*AS_USER, "py-spy", "dump", "--nonblocking", "--pid", pid)
        assert outsider.status != 0 and "Permission" in outsider.stderr
