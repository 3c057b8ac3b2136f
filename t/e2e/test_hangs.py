"""The watch ends a job that hangs inside MPI, says where, and leaves a healthy one alone."""

import json
import os
import platform
import re
import shutil
import signal
import subprocess

import pytest

from hangs import ALL, FLAGS, ODD, OTHERS, PROGRAMS, assert_places, at, place_of
import harness
from messages import cause, said
import peers

DEADLOCK, WAIT = "--deadlock-timeout=500ms", "--wait-timeout=1s"
RECEIVES = "MPI_Recv, called from listen_to", at("listen_to")
VOTES = "MPI_Allreduce, called from vote", at("vote")
HANGS = {
    "all_receive": (DEADLOCK, {ALL: RECEIVES}),
    "all_send": (DEADLOCK, {ALL: ("MPI_Send", at("all_send"))}),
    "all_wait": (DEADLOCK, {ALL: ("MPI_Waitall", at("all_wait"))}),
    "wait_for_any": (
        DEADLOCK,
        {ODD: ("MPI_Waitsome", at("wait_some")), OTHERS: ("MPI_Waitany", at("wait_any"))},
    ),
    "mismatch": (DEADLOCK, {ODD: RECEIVES, OTHERS: VOTES}),
    "one_finalizes": (DEADLOCK, {ODD: ("MPI_Finalize", at("finalize")), OTHERS: VOTES}),
    "after_openmp": (DEADLOCK, {ALL: RECEIVES}),
    "inside_openmp": (DEADLOCK, {ALL: RECEIVES}),
    "joined": (DEADLOCK, {ALL: ("sleeping",), f"{ALL} on \\S+, another thread": RECEIVES}),
    "two_callers": (DEADLOCK, {ODD: (at("odd_caller"),), OTHERS: (at("even_caller"),)}),
    "one_loops": (WAIT, {ODD: ("running in one_loops", at("one_loops")), OTHERS: VOTES}),
    "one_reads": (WAIT, {ODD: ("sleeping in read", at("one_reads")), OTHERS: VOTES}),
    "one_stops": (WAIT, {ODD: ("stopped",), OTHERS: VOTES}),
    "one_is_stuck": (WAIT, {ODD: ("uninterruptible I/O",), OTHERS: VOTES}),
}
HEALTHY = "collectives", "one_computes", "one_sleeps", "relay", "thread_computes"
HEALTHY += "inside_callback", "timer_wakes", "MPI_Solve_all"
DEBIANS = pytest.mark.parametrize("mpi", ["mpich", "openmpi"])


@pytest.fixture
def program(compile_mpi, mpi, need):
    need("libdw")
    return compile_mpi(mpi, "mpi_hangs.c", *FLAGS)


def end_hang(launch, program, scene):
    option, _ = HANGS[scene]
    if option == WAIT:
        # On a busy machine, the wait for a slow rank in MPI_Init can be the first that is too long.
        for limit in 1, 4, 16:
            result = launch(f"--wait-timeout={limit}s", "-n", 4, *program, scene)
            if "MPI_Init" not in result.stderr:
                break
    else:
        result = launch(option, "-n", 4, *program, scene)
    assert result.status == 124 and option.partition("=")[0] in cause(result)
    return result


def check_hang(launch, program, scene):
    result = end_hang(launch, program, scene)
    if "no answer" in result.stderr:  # On a busy machine, the sample may miss its deadline.
        result = end_hang(launch, program, scene)
    assert_places(result.stderr, HANGS[scene][1])
    assert len(said(result)) <= 5 and "barrier" not in result.stderr
    return result


@DEBIANS
@pytest.mark.parametrize("scene", HANGS)
def test_a_hang_is_ended_with_its_places(start, program, scene):
    check_hang(start.run, [program], scene)


@DEBIANS
@pytest.mark.parametrize("scene", HEALTHY)
def test_a_healthy_job_is_left_alone(start, program, scene):
    result = start.run(DEADLOCK, "-n", 4, program, scene, 2)
    assert (result.status, result.stderr) == (0, "")


@DEBIANS
def test_calls_that_return_never_wait_long(start, program):
    result = start.run("--wait-timeout=4s", "-n", 2, program, "collectives", 6)
    assert (result.status, result.stderr) == (0, "")


@pytest.mark.parametrize("mpi", ["mpich"])
def test_a_call_that_moves_data_is_no_deadlock(start, program):
    result = start.run(DEADLOCK, "-n", 2, program, "one_long_call", 2)
    assert (result.status, result.stderr) == (0, "")


@DEBIANS
class TestAnywhere:
    @pytest.mark.parametrize("scene", ["mismatch", "one_loops"])
    def test_across_hosts(self, hosts, upmi, program, scene):
        def launch(*argv):
            return hosts.run(upmi, "start", "--fanout=1", "-H", "node1:2,node2,node3", *argv)

        assert "rank 2 on node2: " in check_hang(launch, [program], scene).stderr

    def test_as_an_ordinary_user(self, run, unprivileged, open_folder, program):
        def launch(*argv):
            return run(*unprivileged.prefix, unprivileged.upmi, "start", *argv)

        check_hang(launch, [shutil.copy(program, open_folder)], "mismatch")

    def test_behind_a_wrapper(self, start, program, script):
        check_hang(start.run, [script("wrapper", '"$@" | cat'), program], "mismatch")

    def test_stripped(self, start, program, tmp_path):
        subprocess.run(["strip", "-o", tmp_path / "bare", program], check=True)
        result = start.run(DEADLOCK, "-n", 4, "./bare", "mismatch")
        assert result.status == 124
        assert_places(result.stderr, {OTHERS: ["MPI_Allreduce, called from bare+0x"]})
        address = re.search(r"MPI_Recv, called from bare\+(\w+)", place_of(ODD, result.stderr))[1]
        line = subprocess.check_output(["addr2line", "-se", program, address], text=True)
        assert line.split()[0] in at("listen_to")

    def test_fortran(self, start, compile_c, need, mpi):
        need("libdw", f"mpifort.{mpi}")
        source = "mpi_hangs.f90"
        solver = compile_c(source, "-g", "-J", start.place.folder, compiler=f"mpifort.{mpi}")
        result = start.run(DEADLOCK, "-n", 4, solver)
        assert result.status == 124
        exchange = "MPI_Recv, called from halo::exchange", at("exchange", source)
        residual = "MPI_Allreduce, called from residual", at("residual", source)
        assert_places(result.stderr, {ODD: exchange, OTHERS: residual})


@pytest.mark.parametrize("mpi", ["mpich5", "openmpi5", "mvapich", "intel"])
def test_other_libraries(start, build_for, need, mpi):
    need("libdw")
    result = start.run(DEADLOCK, "-n", 4, build_for(mpi, "mpi_hangs.c"), "one_finalizes")
    assert result.status == 124
    assert_places(result.stderr, {ODD: ["MPI_Finalize"], OTHERS: ["MPI_Allreduce"]})


@pytest.mark.parametrize("mpi", ["mpich"])
@pytest.mark.parametrize("linking", ["-fno-plt", "-fcf-protection -Wl,-z,ibtplt,-z,now"])
def test_a_call_without_a_frame_with_other_linking(start, compile_mpi, need, mpi, linking):
    need("libdw")
    if platform.machine() != "x86_64":
        pytest.skip("needs x86-64")
    program = compile_mpi(mpi, "mpi_hangs.c", *FLAGS, *linking.split())
    check_hang(start.run, [program], "wait_for_any")


@pytest.mark.slow
def test_open_mpi_6_has_its_work_in_another_library(start, compile_c, need, tmp_path):
    """Open MPI 5's libmpi plays libopen_mpi, behind bindings of its own."""
    need("libdw", "patchelf")
    prefix = peers.conda_peer("openmpi")
    inner = shutil.copy(prefix / "lib" / "libmpi.so", tmp_path / "libopen_mpi.so.0")
    for change in ("--set-soname", inner.name), ("--set-rpath", prefix / "lib"):
        subprocess.run(["patchelf", *change, inner], check=True)
    common = f"-I{prefix}/include", inner, f"-Wl,-rpath,{tmp_path}:{prefix}/lib"
    bindings = compile_c("thin_mpi.c", "-shared", "-fPIC", "-Wl,-soname,libmpi.so.80", *common)
    outer = shutil.copy(bindings, tmp_path / "libmpi.so.80")
    check_hang(start.run, [compile_c("mpi_hangs.c", *FLAGS, outer, *common)], "mismatch")


@pytest.mark.slow
@pytest.mark.parametrize("with_py_spy", [True, False])
def test_python(start, need, with_py_spy):
    need("libdw", "mpi4py")
    path = "/usr/bin:/bin"
    if with_py_spy:
        path += f":{peers.conda_peer('py-spy')}/bin"
    elif shutil.which("py-spy", path=path):
        pytest.skip("needs a PATH without py-spy")
    argv = "-n", 4, "/usr/bin/python3", PROGRAMS / "mpi_hangs.py"
    result = start.run(DEADLOCK, *argv, env={"PATH": path})
    assert result.status == 124
    caller = f"step {at('step', 'mpi_hangs.py')}" if with_py_spy else "Python"
    assert_places(result.stderr, {ODD: ["MPI_Finalize"], OTHERS: [f"called from {caller}"]})
    assert ("py-spy" in result.stderr) != with_py_spy


@pytest.mark.parametrize("mpi", ["mpich"])
class TestWhatTheKernelAllows:
    @pytest.fixture
    def without(self, here, upmi, compile_c):
        return lambda call, *argv: here.spawn(compile_c("deny.c"), call, upmi, "start", *argv)

    def test_without_perf_debug_registers_do(self, without, program):
        check_hang(lambda *argv: without("perf", *argv).wait(), [program], "mismatch")

    @pytest.mark.parametrize("scene", ["collectives", "relay"])
    def test_and_leave_a_healthy_job_alone(self, without, program, scene):
        result = without("perf", DEADLOCK, "-n", 4, program, scene, 2).wait()
        assert (result.status, result.stderr) == (0, "")

    def test_and_cut_no_write_short(self, without, program):
        job = without("perf", "--deadlock-timeout=300ms", "-n", 2, program, "writes_between", 4)
        assert job.wait().status == 0

    def test_and_make_room_for_signals_and_a_debugger(self, without, run, upmi, program, tmp_path):
        job = without("perf", "--deadlock-timeout=3s", "-n", 2, program, "until_go")
        job.await_output("ready", 2)
        ranks = job.running(program)

        def all_traced(traced):
            found = [harness.status_field(pid, "TracerPid") != "0" for pid in ranks]
            return any(found) == traced

        harness.eventually(lambda: all_traced(True), "a breakpoint")
        for sent, states in (signal.SIGSTOP, "T"), (signal.SIGCONT, "RS"):
            for pid in ranks:
                os.kill(pid, sent)
            for pid in ranks:
                harness.eventually(lambda: harness.status_field(pid, "State")[0] in states, states)
        harness.eventually(lambda: all_traced(True), "a new breakpoint")
        assert run(upmi, "where", "--ranks=all", job.pid).status == 0
        harness.eventually(lambda: all_traced(False), "the ranks to be let go")
        (tmp_path / "go").touch()
        assert job.wait().status == 0

    def test_without_ptrace_it_says_so_and_ends_nothing(self, without, program):
        job = without("ptrace", DEADLOCK, "-n", 2, program, "all_receive")
        job.await_output("--deadlock-timeout may not end the job")
        assert "tracing is forbidden" in job.stderr
        job.process.terminate()
        assert job.wait().status == 128 + signal.SIGTERM

    def test_so_it_does_for_a_program_that_forbids_it(self, spawn, run, unprivileged, program):
        upmi = *unprivileged.prefix, unprivileged.upmi
        own = shutil.copy(program, unprivileged.folder)
        job = spawn(*upmi, "start", DEADLOCK, "-n", 2, own, "undumpable")
        job.await_output("tracing is forbidden")
        result = run(*upmi, "where")
        assert result.status == 0 and "tracing is forbidden" in result.stdout
        assert place_of("ranks 0-1", result.stdout) == "running"


@pytest.mark.parametrize("mpi", ["mpich"])
class TestLimits:
    @pytest.mark.parametrize(
        "variable, scene, name",
        [("UPMI_DEADLOCK_TIMEOUT", "mismatch", "deadlock")]
        + [("UPMI_WAIT_TIMEOUT", "all_receive", "wait_timeout")],
    )
    def test_by_variable_and_in_the_report(self, start, program, tmp_path, variable, scene, name):
        argv = "--quiet", "--report=report.json", "-n", 4, program, scene
        assert start.run(*argv, env={variable: "2s"}).status == 124
        report = json.loads((tmp_path / "report.json").read_text())
        assert (report["verdict"]["cause"], report["verdict"]["status"]) == (name, 124)
        assert sum(place["count"] for place in report["places"]) == 4
        assert all(place["call"].startswith("MPI_") for place in report["places"])

    def test_a_debugger_holds_the_limit_off(self, start, spawn, program, need):
        need("gdb")
        job = start.spawn("--wait-timeout=5s", "-n", 2, program, "collectives", 1000)
        job.await_output("ready", 2)
        hold = "shell sleep 8; echo held; sleep 1000"
        debugger = spawn("gdb", "-nx", "-batch", "-p", job.running(program)[0], "-ex", hold)
        debugger.await_output("held")
        assert job.process.poll() is None and "a debugger" in job.stderr

    def test_an_option_overrides_the_variable(self, start, program):
        argv = "--wait-timeout=off", "-n", 4, program, "one_sleeps", 1
        assert start.run(*argv, env={"UPMI_WAIT_TIMEOUT": "100ms"}).status == 0


class TestALimitThatCannotWork:
    def test_a_program_without_peers(self, start):
        job = start.spawn("--deadlock-timeout=1h", "sleep", 1000)
        job.await_output('--deadlock-timeout cannot end this job: "sleep" uses neither MPI')

    def test_separate_jobs(self, start):
        job = start.spawn("--deadlock-timeout=1h", "--pmi=none", "sh", "-c", "sleep 1000")
        job.await_output("with --pmi=none its ranks are separate jobs")

    def test_no_ptrace(self, spawn, upmi, compile_c, need):
        need("libdw")
        argv = upmi, "start", "--wait-timeout=1h", "sh", "-c", "sleep 1000"
        job = spawn(compile_c("deny.c"), "ptrace", *argv)
        job.await_output("tracing is forbidden")
        assert "--wait-timeout may not end the job" in job.stderr

    def test_a_wrapper_may_run_anything(self, start, need):
        need("libdw")
        result = start.run("--wait-timeout=100ms", "env", "sleep", 0.5)
        assert (result.status, result.stderr) == (0, "")

    def test_a_sites_limit_is_no_concern_of_other_programs(self, run, upmi, compile_c):
        argv = compile_c("deny.c"), "ptrace", upmi, "start", "sleep", 0.5
        result = run(*argv, env={"UPMI_WAIT_TIMEOUT": "100ms", "UPMI_DEADLOCK_TIMEOUT": "100ms"})
        assert (result.status, result.stderr) == (0, "")


def test_a_bad_variable_is_named(start):
    result = start.run("true", env={"UPMI_DEADLOCK_TIMEOUT": "soon"})
    assert result.status == 2 and "UPMI_DEADLOCK_TIMEOUT" in result.stderr


@DEBIANS
class TestOtherVerdictsAndNotices:
    def test_a_barrier_timeout_names_the_call(self, start, program):
        late = ":", "-n", 1, "sleep", 1000
        result = start.run("--barrier-timeout=3s", "-n", 1, program, "all_receive", *late)
        assert result.status == 124
        places = {"rank 0": ["MPI_Init_thread", at("init")], "rank 1": ["sleeping", "sleep+0x"]}
        assert_places(result.stderr, places)

    def test_so_does_a_notice(self, start, program):
        late = ":", "-n", 1, "sleep", 1000
        job = start.spawn("--notice-after=200ms", "-n", 1, program, "all_receive", *late)
        job.await_output(f"MPI_Init_thread, called from main {at('init')}")

    def test_waiting_in_finalize_gets_no_notice(self, start, program):
        result = start.run("--notice-after=500ms", "-n", 3, program, "ends_late", 3)
        assert result.status == 0 and "MPI_Finalize" not in result.stderr
        assert ("upmi" in result.stderr) == ("MPI_Init" in result.stderr)


@pytest.mark.parametrize("mpi", ["openmpi"])
def test_brokers_under_a_launcher_keep_the_watch(start, upmi, program):
    result = start.run("-n", 2, upmi, "broker", DEADLOCK, "-n", 4, program, "mismatch")
    assert result.status == 124
    assert_places(result.stderr, HANGS["mismatch"][1])


class TestUnasked:
    """With no limit set, upmi stops no thread."""

    @pytest.mark.parametrize("perf", ["allowed", "denied"])
    def test_a_notice_changes_no_system_call(self, here, upmi, probe, compile_c, need, perf):
        need("libdw")
        deny = [compile_c("deny.c"), "perf"] if perf == "denied" else []
        waits = probe, "init", "barrier"
        late = "sh", "-c", f"{compile_c('long_calls.c')} && exec {' '.join(waits)} finalize"
        programs = *waits, "finalize", ":", *late
        job = here.spawn(*deny, upmi, "start", "--notice-after=10ms", *programs)
        job.await_output("has been open", 6)
        (here.folder / "go").touch()
        assert job.wait().status == 0

    @pytest.mark.parametrize("mpi", ["mpich"])
    def test_a_deadlock_is_announced_without_ptrace(self, spawn, upmi, program, compile_c):
        ranks = "-n", 2, program, "all_receive"
        job = spawn(compile_c("deny.c"), "ptrace", upmi, "start", *ranks)
        harness.eventually(lambda: "deadlock" in job.stderr, "the notice", 200)
        job.await_output(at("listen_to"))
