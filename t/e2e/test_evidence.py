"""What a job leaves behind to show what happened: its last output, its core files, its state."""

import os
from pathlib import Path
import resource
import signal
import sys

import pytest

from messages import blamed, cause, said, sorted_lines

SLOW_FILTER = "exec > >(sleep 0.2; cat)"


@pytest.mark.sanitized
class TestFilters:
    def test_all_output_comes_through_tee(self, launcher):
        result = launcher.run("-n", 4, "bash", "-c", "exec > >(tee /dev/null); seq 20000")
        assert (result.status, result.stdout.count("\n"), result.stderr) == (0, 80000, "")

    @pytest.mark.parametrize("status", [0, 3])
    def test_a_slow_one_is_waited_for(self, launcher, status):
        result = launcher.run("-n", 1, "bash", "-c", f"{SLOW_FILTER}; echo last; exit {status}")
        assert (result.status, result.stdout) == (status, "last\n")

    def test_a_killed_ranks_filter_is_not_killed_with_it(self, launcher, probe):
        program = f"{probe} await=up$UPMI_RANK init say=last barrier 1:abort=7 hold"
        script = program + " 2>&1 | { >up$UPMI_RANK; exec sort; }"
        result = launcher.run("-n", 2, "sh", "-c", script)
        assert (result.status, result.stdout.count("last")) == (7, 2)

    def test_one_that_never_ends_is_killed(self, launcher):
        result = launcher.run("-n", 1, "sh", "-c", "echo | sleep 600 & exit 3")
        assert result.status == 3
        assert "any output that it held is lost" in result.stderr

    def test_a_loop_that_reads_its_tasks_from_a_pipe_does_not_go_on(self, start, probe, tmp_path):
        loop = f"seq 99 | while read -r x; do {probe} init 1:abort=7 hold; touch done; done"
        assert start.run("-n", 2, "bash", "-c", loop).status == 7
        assert not (tmp_path / "done").exists()

    @pytest.mark.parametrize("status", [0, 3])
    def test_one_that_a_slow_reader_holds_back_loses_nothing(self, run, upmi, status):
        rank = f"exec > >(tac); seq 300000; exit {status}"
        result = run("sh", "-c", f"{upmi} start bash -c '{rank}' | {{ sleep 4; wc -l; }}")
        assert result.stdout == "300000\n"

    def test_a_program_that_reads_a_pipe_is_no_filter(self, start):
        talks = "yes | { touch up; exec sh -c 'while echo x; do sleep 0.05; done'; }"
        fails = "until [ -e up ]; do sleep 0.02; done; exit 3"
        assert start.run("sh", "-c", talks, ":", "sh", "-c", fails, timeout=25).status == 3


@pytest.mark.sanitized
class TestBackgroundJobs:
    LATE = "(until [ -e go ]; do sleep 0.05; done; echo result) &"

    def test_their_output_is_waited_for(self, launcher, tmp_path):
        job = launcher.spawn("-n", 2, "sh", "-c", self.LATE)
        job.await_output("holds the output of rank")
        (tmp_path / "go").touch()
        result = job.wait()
        assert (result.status, result.stdout, len(said(result))) == (0, "result\n" * 2, 1)

    @pytest.mark.parametrize("option, status", [("--exit-timeout=1s", 0), ("--timeout=2s", 124)])
    def test_a_limit_ends_the_wait(self, launcher, option, status):
        result = launcher.run(option, "-n", 2, "sh", "-c", self.LATE, may_leave=status == 0)
        assert result.status == status
        assert ("stopped reading the output" in result.stderr) == (status == 0)

    @pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
    def test_a_signal_ends_the_wait_and_leaves_nothing(self, launcher, number):
        job = launcher.spawn("-n", 2, "sh", "-c", self.LATE)
        job.await_output("holds the output of rank")
        os.kill(job.pid, number)
        assert job.wait().status != 0

    def test_a_job_that_is_slow_to_exit_is_waited_for(self, start):
        """Its descriptors leave /proc before the kernel has freed its file and closed its output.

        Each SIGCHLD makes the supervisor look for background jobs again.
        """
        job = "import os, time; os.posix_fallocate(os.memfd_create('m'), 0, 2**28); time.sleep(0.3)"
        looks = "exec >/dev/null 2>&1; while kill -0 $job && kill -CHLD $PPID; do :; done"
        result = start.run("sh", "-c", f'/usr/bin/python3 -c "{job}" & job=$!; ({looks}) &')
        assert (result.status, "stopped reading" in result.stderr) == (0, False)

    def test_there_is_no_wait_after_a_failure(self, start):
        assert start.run("--keep-going", "sh", "-c", self.LATE + " exit 3").status == 3

    def test_there_is_no_wait_for_output_that_goes_elsewhere(self, start):
        result = start.run("sh", "-c", "exec >log 2>&1; sleep 600 &", may_leave=True)
        assert (result.status, result.stderr) == (0, "")

    def test_a_flooding_daemon_and_a_slow_reader_keep_no_job_alive(self, run, upmi):
        reader = "while [ $(head -c 65536 | wc -c) != 0 ]; do sleep 0.01; done"
        result = run("sh", "-c", f"{upmi} start sh -c 'setsid yes &' | {reader}")
        assert "stopped reading" in result.stderr

    def test_giving_up_on_a_daemon_is_said_once(self, launcher):
        result = launcher.run("-n", 2, "sh", "-c", "setsid sleep 600 &", may_leave=True)
        (notice,) = said(result)
        assert result.status == 0 and "stopped reading the output of rank" in notice


@pytest.mark.parametrize("mpi", ["mpich", "openmpi", "mpich5", "openmpi5", "mvapich", "intel"])
@pytest.mark.parametrize("way", ["bare", "wrapped", "filed"])
def test_what_c_printed_before_a_crash_arrives(start, build_for, tmp_path, mpi, way):
    program = build_for(mpi, "mpi_crash.c")
    before = {"bare": [], "wrapped": ["env", "A=b"], "filed": ["--output-dir=."]}[way]
    result = start.run("-n", 2, *before, program)
    text = result.stdout + "".join(file.read_text() for file in tmp_path.glob("?.out"))
    assert (result.status != 0, text.count("before init"), text.count("after init")) == (True, 2, 2)


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_a_crash_that_a_wrapper_hides_fails_a_job_of_one(start, compile_mpi, mpi):
    result = start.run("sh", "-c", "$0 | cat", compile_mpi(mpi, "mpi_crash.c"))
    assert result.status == 1 and "died inside its wrapper" in cause(result)


def test_what_python_printed_before_a_crash_arrives(launcher):
    code = "import os; print('reason'); os.abort()"
    result = launcher.run("-n", 1, sys.executable, "-c", code)
    assert (result.status, result.stdout) == (134, "reason\n")
    launcher.run("-n", 1, "--output-dir=.", "--label", sys.executable, "-c", code)
    assert (launcher.place.folder / "0.out").read_text() == "reason\n"


def test_what_fortran_printed_before_a_crash_arrives(start, need, compile_c, tmp_path):
    need("gfortran")
    (tmp_path / "crash.f90").write_text("print '(a)', 'reason'\ncall kill(getpid(), 9)\nend\n")
    program = compile_c(tmp_path / "crash.f90", compiler="gfortran")
    assert start.run("--output-dir=.", program).status == 137
    assert (tmp_path / "0.out").read_text() == "reason\n"


@pytest.mark.parametrize("launcher", ["one-host", "ssh"], indirect=True)
def test_a_ranks_terminal_has_the_size_of_the_launchers(launcher):
    script = "for fd in 1 2; do test -t $fd && echo $fd $(stty size <&3) >>seen; done 3>&1"
    show = "sh", "-c", script
    seen = launcher.place.folder / "seen"
    launcher.run("-n", 1, *show)
    assert seen.read_text() == "1 0 0\n"
    seen.unlink()
    master, terminal = os.openpty()
    launcher.place.control("stty", "-F", os.ttyname(terminal), "rows", 33, "columns", 111)
    launcher.run("-n", 1, *show, stdout=terminal)
    assert seen.read_text() == "1 33 111\n"
    os.close(master)
    os.close(terminal)


def test_a_progress_bar_shows_in_a_log(launcher, probe):
    job = launcher.spawn("-n", 1, "sh", "-c", f"printf '\\r1%%\\r2%%' >&2; exec {probe} hold")
    job.await_output("2%")


def test_each_redraw_has_its_label(start):
    result = start.run("-l", "printf", r"\r1\r2\r\n")
    assert result.raw_stdout == b"0: \r0: 1\r0: 2\r\n"


def test_open_lines_of_two_hosts_leave_no_empty_one_between_them(start, tmp_path):
    rank = "until [ -e go$UPMI_RANK ]; do sleep 0.01; done; printf r$UPMI_RANK"
    job = start.spawn("--launcher=local", "--hosts=a,b", "-n", 4, "sh", "-c", rank)
    for number in 2, 0, 3, 1:
        (tmp_path / f"go{number}").touch()
        job.await_output(f"r{number}")
    assert job.wait().stdout == "r2\nr0\nr3\nr1"


def test_an_unfinished_last_line_stands_alone(launcher):
    result = launcher.run("-n", 4, "sh", "-c", "printf $UPMI_RANK")
    assert sorted_lines(result) == ["0", "1", "2", "3"]
    result = launcher.run("-n", 2, "sh", "-c", r'printf "\r$UPMI_RANK"')
    assert sorted(result.raw_stdout.split(b"\n")) == [b"\r0", b"\r1"]
    assert launcher.run("-n", 1, "printf", "x").stdout == "x"


@pytest.mark.slow
@pytest.mark.parametrize(
    "script", [None, '"$0"; exit $?', '"$0"; [ $? = 3 ] && exit 3; sleep 600'],
    ids=["bare", "wrapped", "in a wrapper that goes on"])
def test_a_rank_that_dumps_core_finishes_and_is_blamed(run, upmi, compile_c, tmp_path, script):
    settings = "core_pattern", "core_uses_pid"
    kernel = [Path("/proc/sys/kernel", name).read_text() for name in settings]
    if kernel != ["core\n", "0\n"] or resource.getrlimit(resource.RLIMIT_CORE)[1] >= 0:
        pytest.skip("needs plain core files")
    if script and "sleep" in script and tuple(map(int, os.uname().release.split(".")[:2])) < (6, 0):
        pytest.skip("needs a kernel that tells a core dump's signal")
    wrapper = ("sh", "-c", script) if script else ()
    argv = upmi, "start", "-n", 2, *wrapper, compile_c("big_crash.c")
    result = run("prlimit", "--core=unlimited", *argv, timeout=200)
    size = (tmp_path / "core").stat().st_size
    (tmp_path / "core").unlink()
    assert (result.status, blamed(result), size > 300 << 20) == (134, 1, True)


@pytest.mark.sanitized
class TestGrace:
    @pytest.fixture
    def survivor(self, probe):
        """A job whose rank 0 fails once rank 1, which runs this, has made the file `ready`."""
        fails = "[ $UPMI_RANK = 1 ] || { until [ -e ready ]; do sleep 0.02; done; exit 3; }"
        stubborn = f"exec {probe} catch=15 stamp=ready hold"
        return lambda command=stubborn: ("-n", 2, "sh", "-c", f"{fails}; {command}")

    def test_survivors_save_their_state_even_behind_a_wrapper(self, launcher, survivor, script):
        trap = "trap 'sleep 0.2; echo saved; exit 9' TERM"
        saves = script("saves", f"{trap}; >ready; while :; do sleep 0.05 & wait; done")
        result = launcher.run("--grace=60m", *survivor(f"{saves}; true"))
        assert (result.status, blamed(result), result.stdout) == (3, 0, "saved\n")

    def test_tee_outlives_the_handler(self, launcher, survivor, script):
        trap = "trap 'sleep 0.1; echo saving; echo saved; exit' TERM"
        saves = script("saves", f"{trap}; echo up; while :; do sleep 0.05 & wait; done")
        job = launcher.spawn("--grace=60m", *survivor(f"{saves} | tee log"))
        job.await_output("up")
        (launcher.place.folder / "ready").touch()
        result = job.wait()
        assert result.stdout == "up\nsaving\nsaved\n"
        assert "exited within --grace" in result.stderr

    def test_then_they_are_killed(self, launcher, survivor):
        result = launcher.run("--grace=1s", *survivor())
        assert (result.status, result.stdout.count("caught 15")) == (3, 1)

    def test_a_second_ctrl_c_ends_it(self, launcher, survivor):
        job = launcher.spawn("--grace=60m", *survivor())
        job.await_output("caught 15")
        os.kill(job.pid, signal.SIGINT)
        job.await_output("press Ctrl-C again")
        os.kill(job.pid, signal.SIGINT)
        # An outer launcher has a status of its own for the signal.
        assert job.wait().status == (130 if "broker" in launcher.words else 3)

    def test_there_is_none_by_default(self, launcher, survivor):
        result = launcher.run(*survivor())
        assert (result.status, result.stdout) == (3, "")


@pytest.mark.parametrize("others", ["hold", "barrier"])
@pytest.mark.parametrize("kind", ["probe", "probe_pmix"])
def test_a_death_inside_a_wrapper_that_exits_0_is_called_that(request, start, kind, others):
    steps = f"init barrier 1:signal=9 {others}"
    result = start.run("-n", 2, "sh", "-c", f"{request.getfixturevalue(kind)} {steps}; exit 0")
    assert (result.status, blamed(result)) == (1, 1)
    assert "died inside its wrapper" in cause(result)
    assert "--keep-going" not in result.stderr


def test_the_users_own_pmi_settings_reach_the_ranks(launcher):
    own = {"PMI_DEBUG": "1", "PMIX_INSTALL_PREFIX": "/opt/pmix", "PMIX_MCA_ptl_base_verbose": "0"}
    outer = {"PMI_JOBID": "7", "PMIX_DSTORE_21_BASE_PATH": "/tmp"}
    lines = launcher.run("-n", 1, "sh", "-c", "env", env=own | outer).stdout.splitlines()
    seen = dict(line.split("=", 1) for line in lines if "=" in line)
    assert own.items() <= seen.items()
    assert not outer.keys() & seen.keys()
