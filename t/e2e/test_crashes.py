"""The verdict on a crash has its line: from the core file, or under --trace-crashes with none."""

import json
import os
from pathlib import Path
import re
import shutil
import signal

import pytest

from hangs import FLAGS, OTHERS, assert_places, at
import harness
from messages import blamed, said
from peers import need_core_files

TRACE = "--trace-crashes"
NO_CORES = "prlimit", "--core=0"
SEGV, ABRT = 128 + signal.SIGSEGV, 128 + signal.SIGABRT
PYTHON = "/usr/bin/python3"
CRASH_ELSEWHERE = "mkdir away; cd away; kill -SEGV $$"
# The status, the mark of the line, and what that line has called.
SCENES = {
    "load": (SEGV, "fetch", None),
    "in_libc": (SEGV, "in_libc", "strlen|libc"),
    "aborts": (ABRT, "aborts", "abort"),
    "asserts": (ABRT, "asserts", "assert"),
    "null_call": (SEGV, "null_call", "null function pointer"),
    "overflow": (SEGV, "overflow", None),
    "thread": (SEGV, "thread", None),
}


@pytest.fixture(autouse=True)
def libdw(need):
    need("libdw")


@pytest.fixture
def crashes(compile_c):
    return compile_c("crashes.c", "-g", "-O2", "-pthread")


@pytest.fixture
def verdict(tmp_path):
    return lambda: json.loads((tmp_path / "report.json").read_text())["verdict"]


@pytest.fixture
def with_cores(run, upmi, tmp_path):
    need_core_files()

    def launch(*argv, size="unlimited", **options):
        start = upmi, "start", "--report=report.json"
        return run("prlimit", f"--core={size}", *start, *argv, **options)

    yield launch
    for path in tmp_path.iterdir():
        if path.is_file() and path.stat().st_size > 2**20:
            path.unlink()


@pytest.fixture
def traced(run, upmi):
    def launch(*argv, **options):
        return run(*NO_CORES, upmi, "start", TRACE, "--report=report.json", *argv, **options)

    return launch


@pytest.fixture(params=["with_cores", "traced"])
def either(request):
    return request.getfixturevalue(request.param)


def first_line(result):
    """The first place in a source file that the verdict names."""
    found = re.search(r"\(\S+:\d+\)", "\n".join(said(result)))
    assert found, result.stderr
    return found[0]


def check_scene(result, verdict, scene):
    status, mark, call = SCENES[scene]
    assert (result.status, first_line(result)) == (status, at(mark, "crashes.c")), result.stderr
    assert TRACE not in result.stderr
    innermost = verdict["frames"][0]
    assert f"({Path(innermost['file']).name}:{innermost['line']})" == at(mark, "crashes.c")
    assert re.search(call, verdict["call"]) if call else verdict["call"] is None


@pytest.mark.parametrize("handlers", [{}, {"WITH_HANDLERS": "1"}], ids=["plain", "raised-again"])
@pytest.mark.parametrize("scene", SCENES)
def test_the_place_is_the_users_line(either, crashes, verdict, scene, handlers):
    check_scene(either(crashes, scene, env=handlers), verdict(), scene)


def test_its_callers_follow(either, crashes):
    callers = ("crashed in fetch", "fetch"), ("  called from load", "load"), ("from main", "main")
    lines = said(either(crashes, "load"))[2:]
    assert len(lines) == len(callers), lines
    for line, (words, mark) in zip(lines, callers):
        assert line.endswith(f"{words} {at(mark, 'crashes.c')}")


def test_a_handler_may_have_a_bug_of_its_own(either, crashes):
    assert first_line(either(crashes, "in_handler")) == at("in_handler", "crashes.c")


def test_a_static_program(either, compile_c, verdict):
    program = compile_c("crashes.c", "-g", "-O2", "-pthread", "-static")
    check_scene(either(program, "asserts", env={"WITH_HANDLERS": "1"}), verdict(), "asserts")


def test_an_uncaught_exception(either, compile_c):
    result = either(compile_c("crashes.cpp", "-g", "-O0", compiler="c++"))
    assert (result.status, first_line(result)) == (ABRT, at("throws", "crashes.cpp"))


def test_fortran(either, compile_c, need):
    need("gfortran")
    result = either(compile_c("crashes.f90", "-g", "-O0", compiler="gfortran"))
    assert "Backtrace" in result.stderr and first_line(result) == at("store", "crashes.f90")


@pytest.mark.parametrize("mpi, scene", [("mpich", "load"), ("openmpi", "asserts")])
def test_below_the_handler_of_an_mpi(either, compile_mpi, verdict, mpi, scene):
    program = compile_mpi(mpi, "crashes.c", "-g", "-pthread", "-DWITH_MPI")
    result = either("-n", 2, program, scene, 1)
    assert blamed(result) == 1
    check_scene(result, verdict(), scene)


def test_below_pythons_handler(either, compile_c):
    library = compile_c("crashes.c", "-g", "-pthread", "-shared", "-fPIC")
    call = f"import ctypes as c; c.CDLL('{library}').main(2, (c.c_char_p * 2)(b'', b'load'))"
    result = either("--torch", PYTHON, "-c", call)
    assert 'File "<string>", line 1' in "".join(result.repeated)
    assert first_line(result) == at("fetch", "crashes.c")


def test_a_crash_that_the_job_outlives(either, crashes):
    result = either("--keep-going", "-n", 2, crashes, "load", 1)
    assert (result.status, first_line(result)) == (SEGV, at("fetch", "crashes.c"))


def test_a_program_without_lines_is_told_to_have_them(either, compile_c):
    result = either(compile_c("crashes.c", "-pthread"), "load")
    assert "crashed in load" in result.stderr and "with -g" in result.stderr


@pytest.fixture
def lines_in_a_fifo(run, crashes, tmp_path):
    """Makes the program ./bare, and returns the path at which upmi will look for its lines."""
    run("objcopy", "--only-keep-debug", crashes, "lines.debug")
    run("objcopy", "--strip-debug", "--add-gnu-debuglink=lines.debug", crashes, "bare")
    (tmp_path / "lines.debug").unlink()
    os.mkfifo(tmp_path / "lines.debug")
    return tmp_path / "lines.debug"


def test_a_file_that_hangs_does_not_keep_the_verdict(with_cores, lines_in_a_fifo):
    result = with_cores("./bare", "load")
    assert result.status == SEGV and "cannot tell the line" in said(result)[1]


@pytest.mark.parametrize(
    "crash, expected", [("exec ./bare load", (SEGV, 1)), ("./bare load; exec sleep 600", (3, 0))]
)
def test_a_held_crash_outranks_a_later_failure_unless_it_is_a_helpers(
    traced, lines_in_a_fifo, crash, expected
):
    """Rank 0 fails once upmi has opened the FIFO, and so while the crash is being read."""
    rank = f"[ $UPMI_RANK = 0 ] || {{ {crash}; }}; exec 3>{lines_in_a_fifo}; "
    rank += f"mv {lines_in_a_fifo} gone; exit 3"
    result = traced("-n", 2, "sh", "-c", rank)
    assert (result.status, blamed(result)) == expected and "dumped core" not in result.stderr


@pytest.mark.parametrize("wrapper", [(), ("bash", "-c", '"$@"; exit', "-")])
def test_a_verdict_without_a_place_suggests_the_option(run, upmi, crashes, verdict, wrapper):
    result = run(*NO_CORES, upmi, "start", "--report=report.json", *wrapper, crashes, "load")
    assert result.status == SEGV and TRACE in said(result)[1]
    assert (verdict()["call"], verdict()["frames"]) == (None, [])


class TestCoreFiles:
    def test_that_of_another_process_is_not_read(self, with_cores, crashes, script, verdict):
        if need_core_files() != "core":
            pytest.skip("needs core files that replace each other")
        # The rank's own core file goes elsewhere, and its child's has the name that upmi expects.
        body = '"$@"; cat core* >kept; tee core core.$$ <kept >/dev/null; ' + CRASH_ELSEWHERE
        result = with_cores(script("wrapper", body), crashes, "load")
        assert result.status == SEGV and "crashes.c" not in result.stderr
        assert verdict()["core_file"] is None and TRACE in result.stderr

    @pytest.mark.parametrize("size", [8192, 65536])
    def test_one_that_is_cut_short(self, with_cores, crashes, verdict, size):
        result = with_cores(crashes, "aborts", size=size)
        assert result.status == ABRT and verdict()["core_file"] in said(result)[1]
        assert TRACE in said(result)[1]

    def test_one_that_is_damaged(self, with_cores, crashes, script, verdict):
        if need_core_files() != "core":
            pytest.skip("needs to know the name of a core file")
        body = "yes | head -c 99999 | tee core >core.$$; " + CRASH_ELSEWHERE
        result = with_cores(script("wrapper", body))
        assert result.status == SEGV and verdict()["frames"] == [] and TRACE in result.stderr

    def test_many_at_once(self, with_cores, crashes, tmp_path):
        argv = []
        for rank in range(8):
            (tmp_path / str(rank)).mkdir()
            argv += [":", "-n", 1, "-wdir", rank, crashes, "load"]
        assert first_line(with_cores(*argv[1:])) == at("fetch", "crashes.c")


class TestTracing:
    @pytest.mark.parametrize(
        "wrapper", ['env "$@"; exit', 'timeout 1000 "$@"', '"$1" aborts; exec "$@"']
    )
    def test_behind_a_wrapper(self, traced, crashes, script, verdict, wrapper):
        check_scene(traced(script("wrapper", wrapper), crashes, "load"), verdict(), "load")

    @pytest.mark.parametrize("mpi", ["mpich"])
    def test_behind_one_that_hides_the_status(self, traced, compile_mpi, script, mpi):
        program = compile_mpi(mpi, "crashes.c", "-g", "-pthread", "-DWITH_MPI")
        result = traced("-n", 2, script("wrapper", '"$@" | cat'), program, "load", 1)
        assert blamed(result) == 1 and first_line(result) == at("fetch", "crashes.c")

    def test_a_helpers_crash_is_told_only_if_the_rank_fails(self, traced, crashes, script):
        result = traced(script("wrapper", '"$@"; exit 3'), crashes, "load")
        assert result.status == 3 and "a process that it had started" in said(result)[1]
        assert first_line(result) == at("fetch", "crashes.c")
        result = traced(script("wrapper", '"$@"; exit 0'), crashes, "load")
        assert (result.status, said(result)) == (0, [])

    def test_on_other_hosts(self, hosts, upmi, crashes):
        result = hosts.run(*NO_CORES, upmi, "start", TRACE, "-H", "node1,node2", crashes, "load", 1)
        assert "on node2" in said(result)[0] and first_line(result) == at("fetch", "crashes.c")

    def test_many_at_once(self, traced, crashes):
        assert first_line(traced("-n", 32, crashes, "load")) == at("fetch", "crashes.c")

    def test_after_a_restart(self, traced, crashes, verdict):
        result = traced("--max-restarts=1", crashes, "load")
        assert result.status == SEGV and verdict()["frames"][0]["function"] == "fetch"

    @pytest.mark.parametrize(
        "scene",
        "recovers waits times_out is_interrupted writes controls_children execs_in_thread".split(),
    )
    def test_a_healthy_program_notices_nothing(self, traced, compile_c, scene):
        result = traced(compile_c("under_tracer.c", "-pthread"), scene)
        assert (result.status, result.stderr) == (0, "")

    def test_nor_does_one_with_a_leak_checker(self, traced, compile_c):
        result = traced(compile_c("under_tracer.c", "-pthread", "-fsanitize=leak"), "recovers")
        assert (result.status, result.stderr) == (0, "")

    def test_a_program_that_is_set_user_id_has_its_privileges(self, run, unprivileged):
        program = shutil.copy(shutil.which("id"), unprivileged.folder)
        os.chown(program, 999_999, -1)
        os.chmod(program, 0o4755)
        start = *unprivileged.prefix, unprivileged.upmi, "start"
        command = "sh", "-c", "./id -u; exit"
        result = run(*start, TRACE, *command)
        assert (result.status, result.stdout) == (0, run(*start, *command).stdout)

    def test_a_daemon_is_let_go(self, run, upmi, script):
        has_left = "until grep -q sleep /proc/$!/comm; do sleep 0.01; done"
        rank = script("rank", f"setsid sleep 1000 &>/dev/null </dev/null & {has_left}; echo $!")
        look = 'daemon=$("$@") && grep TracerPid /proc/$daemon/status && kill $daemon'
        result = run(script("look", look), upmi, "start", TRACE, rank, may_leave=True)
        assert (result.status, result.stdout.split()) == (0, ["TracerPid:", "0"])

    def test_where_tells_a_stopped_rank(self, spawn, run, upmi):
        job = spawn(upmi, "start", TRACE, "bash", "-c", "echo $$ up; exec sleep 1000")
        job.await_output("up")
        rank = int(job.stdout.split()[0])

        def is_shown(words):
            return words in run(upmi, "where", job.pid).stdout

        for sent, state in (signal.SIGSTOP, ": stopped"), (signal.SIGCONT, ": sleeping"):
            os.kill(rank, sent)
            harness.eventually(lambda: is_shown(state), state)
        job.process.terminate()
        assert job.wait().status == 128 + signal.SIGTERM

    @pytest.mark.parametrize("mpi", ["mpich"])
    @pytest.mark.parametrize("scene, status", [("mismatch", 124), ("collectives", 0)])
    def test_the_limits_work_with_breakpoints_from_ptrace(
        self, run, upmi, compile_c, compile_mpi, mpi, scene, status
    ):
        start = compile_c("deny.c"), "perf", upmi, "start", TRACE, "--deadlock-timeout=500ms"
        result = run(*start, "-n", 4, compile_mpi(mpi, "mpi_hangs.c", *FLAGS), scene, 1)
        assert result.status == status
        if status != 0:
            assert_places(result.stderr, {OTHERS: [at("vote")]})

    def test_where_it_is_forbidden_it_says_so(self, run, upmi, compile_c, crashes):
        forbidding = *NO_CORES, compile_c("deny.c"), "ptrace"
        result = run(*forbidding, upmi, "start", TRACE, crashes, "load")
        assert result.status == SEGV and f"{TRACE} cannot work" in result.stderr
        assert result.stderr.count(TRACE) == 1


@pytest.mark.parametrize("setting, is_on", [({}, True), ({"PYTHONFAULTHANDLER": ""}, False)])
def test_torch_turns_pythons_handler_on_unless_the_user_has_chosen(start, job_env, setting, is_on):
    job_env.pop("PYTHONFAULTHANDLER", None)
    ask = "import faulthandler; print(faulthandler.is_enabled())"
    result = start.run("--torch", PYTHON, "-c", ask, env=setting)
    assert (result.status, result.stdout, result.stderr) == (0, f"{is_on}\n", "")
