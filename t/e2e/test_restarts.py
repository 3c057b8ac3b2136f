"""--max-restarts: when a job starts again, and what each attempt gets."""

import json
import os
import re
import signal
import subprocess

import pytest

from harness import eventually
from messages import said, sorted_lines
import peers
from places import Launcher
from test_torch import MEET, PYTHON

RESTARTS = "--max-restarts=3", "--restart-interval=0"


def first_then(first, later="exit 0"):
    """A rank that runs one shell command in the first attempt, and another from then on."""
    return "sh", "-c", f'if [ "$UPMI_RESTART_COUNT" = 0 ]; then {first}; else {later}; fi'


def restarts(result):
    return [line for line in said(result) if line.startswith("upmi: restarting")]


@pytest.fixture(params=["one-host", "local-hosts"])
def anywhere(request, here, upmi):
    hosts = ["--launcher=local", "-H", "a,b"] if request.param == "local-hosts" else []
    return Launcher(here, upmi, "start", *hosts)


@pytest.mark.sanitized
@pytest.mark.parametrize("failure", ["exit=3", "abort=3", "signal=9", "exit=0", "send=nonsense"])
def test_a_failed_job_runs_again_with_fresh_keys(launcher, probe, failure):
    rank = first_then(
        f"exec {probe} init exchange 1:{failure} barrier",
        f"exec {probe} init exchange say=done finalize",
    )
    result = launcher.run(*RESTARTS, "-n", 4, *rank)
    assert (result.status, result.stderr.count("done\n")) == (0, 4)
    assert "rank 1" in said(result)[0]
    assert said(result)[-1] == "upmi: restarting (1 of 3)"


def test_a_key_of_a_failed_attempt_is_gone(anywhere, probe):
    ask = "'ask=cmd=get kvsname=x key=old'"
    put = "'ask=cmd=put kvsname=x key=old value=stale'"
    first = f"{probe} init {put} barrier {ask} barrier exit=3"
    rank = first_then(first, f"{probe} init {ask} finalize")
    result = anywhere.run(*RESTARTS, "-n", 2, *rank)
    assert result.status == 0
    assert (result.stdout.count("value=stale"), result.stdout.count("get_result")) == (2, 4)


@pytest.mark.parametrize("library", ["mpich", "openmpi", "openmpi5"])
def test_an_mpi_job_runs_again(anywhere, build_for, library):
    program = build_for(library, "mpi_steps.c")
    rank = first_then(f"exec {program} abort 7", f"exec {program}")
    result = anywhere.run(*RESTARTS, "-n", 4, *rank)
    assert (result.status, result.stdout) == (0, "last words\nsize=4 sum=6\n")
    assert "aborted with code 7" in said(result)[0]


def test_a_libupmi_job_runs_again(anywhere, upmi):
    rank = first_then(f"exec {upmi} pmi barrier --abort=2", f"exec {upmi} pmi exchange")
    result = anywhere.run(*RESTARTS, "-n", 4, *rank)
    assert (result.status, len(restarts(result))) == (0, 1)
    assert "among 4 ranks" in result.stdout


def test_each_torch_attempt_has_its_count_and_a_port_of_its_own(launcher):
    names = "RESTART_COUNT", "MAX_RESTARTS", "RUN_ID"
    show = "print(*(os.environ['TORCHELASTIC_' + name] for name in %r), address[1])" % (names,)
    fail = "exit(os.environ['RANK'] == '0' and os.environ['UPMI_RESTART_COUNT'] != '2')"
    program = f"{MEET}\nif os.environ['RANK'] == '0': {show}\n{fail}"
    result = launcher.run(*RESTARTS, "--torch", "-n", 2, PYTHON, "-c", program)
    counts, limits, ids, ports = zip(*(line.split() for line in result.stdout.splitlines()))
    assert (result.status, counts, set(limits)) == (0, ("0", "1", "2"), {"3"})
    assert len(set(ids)) == 1 and ports[0] != ports[1] != ports[2]


def test_a_range_of_one_port_serves_every_attempt(hosts, upmi):
    rank = first_then("echo $MASTER_PORT; exit 1", "echo $MASTER_PORT")
    result = hosts.run(upmi, "start", *RESTARTS, "--torch", "--port-range=29500-29500", *rank)
    assert (result.status, result.stdout) == (0, "29500\n29500\n")


def test_the_count_is_zero_without_the_option_whatever_was_inherited(start):
    result = start.run("printenv", "UPMI_RESTART_COUNT", env={"UPMI_RESTART_COUNT": "5"})
    assert result.stdout == "0\n"


def test_the_last_attempt_gives_the_status_and_the_report_has_the_others(anywhere, tmp_path):
    rank = "sh", "-c", "[ $UPMI_RANK = 0 ] || exit $((10 + UPMI_RESTART_COUNT))"
    result = anywhere.run(*RESTARTS, "--report=report", "-n", 2, *rank)
    assert result.status == 13
    assert re.findall(r"exited with status (\d+)", result.stderr) == ["10", "11", "12", "13"]
    assert said(result)[-1] == "upmi: not restarting: the job has failed 4 times (--max-restarts 3)"
    report = json.loads((tmp_path / "report").read_text())
    earlier = report["earlier_attempts"]
    assert (report["version"], report["verdict"]["status"]) == (1, 13)
    assert [each["verdict"]["status"] for each in earlier] == [10, 11, 12]
    assert len({report["job"], *(each["job"] for each in earlier)}) == 4
    times = [each["times"][end] for each in earlier for end in ("start", "end")]
    assert times == sorted(times)


def test_a_hang_limit_leads_to_a_restart(anywhere, probe):
    rank = first_then(f"exec {probe} init 1:hold barrier")
    result = anywhere.run(*RESTARTS, "--barrier-timeout=100ms", "--timeout=1h", "-n", 2, *rank)
    assert (result.status, len(restarts(result))) == (0, 1)


@pytest.mark.parametrize("limit", ["--deadlock-timeout", "--wait-timeout"])
def test_a_deadlock_leads_to_a_restart(start, compile_mpi, tmp_path, limit):
    peers.need("root")
    (tmp_path / "stuck.c").write_text(
        "#include <mpi.h>\nint main(void) { int n; MPI_Init(0, 0);"
        "return MPI_Recv(&n, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }"
    )
    rank = first_then(f"exec {compile_mpi('mpich', tmp_path / 'stuck.c')}")
    result = start.run(*RESTARTS, f"{limit}=1s", "-n", 2, *rank, timeout=120)
    assert (result.status, len(restarts(result))) == (0, 1) and limit in said(result)[0]


def test_nothing_of_a_failed_attempt_is_left_and_it_gets_its_grace(anywhere, tmp_path):
    """The daemon holds a lock for as long as it lives."""
    daemon = "exec 9>lock; flock 9; setsid sleep 600 >/dev/null 2>&1 &"
    saver = f"{daemon} trap 'echo saved; exit' TERM; touch ready; while :; do sleep 0.05; done"
    failer = "until [ -e ready ]; do sleep 0.02; done; exit 3"
    ranks = *first_then(saver, "flock -n lock echo free"), ":", "-n", 1, *first_then(failer)
    result = anywhere.run(*RESTARTS, "--grace=5m", "-n", 1, *ranks)
    assert (result.status, result.stdout) == (0, "saved\nfree\n")


class TestNoRestart:
    def test_after_a_success(self, anywhere):
        result = anywhere.run(*RESTARTS, "-n", 2, "echo", "ran")
        assert (result.status, result.stdout, result.stderr) == (0, "ran\nran\n", "")

    def test_after_an_abort_with_code_0(self, start, probe):
        result = start.run(*RESTARTS, "-n", 2, probe, "init", "0:abort=0", "barrier")
        assert (result.status, restarts(result)) == (0, [])

    def test_of_a_program_that_cannot_be_started(self, anywhere):
        result = anywhere.run(*RESTARTS, "-n", 2, "./missing")
        assert (result.status, len(said(result))) == (127, 1)

    @pytest.mark.parametrize("status, attempts", [(2, 1), (64, 1), (78, 1), (79, 4)])
    def test_for_a_final_status(self, start, status, attempts):
        finals = "--no-restart-on=2", "--no-restart-on", "5, 64-78"
        result = start.run(*RESTARTS, *finals, "sh", "-c", f"echo ran; exit {status}")
        assert (result.status, result.stdout.count("ran")) == (status, attempts)
        assert ("is final (--no-restart-on)" in result.stderr) == (attempts == 1)

    @pytest.mark.parametrize("name", ["TERM", "INT", "USR1"])
    def test_after_a_signal_that_the_ranks_answer_with_a_failure(self, anywhere, name):
        rank = f"trap 'exit 3' {name}; echo ready; while :; do sleep 0.05; done"
        job = anywhere.spawn(*RESTARTS, "-n", 2, "bash", "-c", rank)
        job.await_output("ready", 2)
        os.kill(job.pid, signal.Signals["SIG" + name])
        result = job.wait()
        assert (result.status, restarts(result)) == (3, [])

    def test_after_a_signal_during_the_grace_of_a_failure(self, anywhere, tmp_path):
        saver = "trap 'echo saving' TERM; touch ready; until [ -e go ]; do sleep 0.05; done"
        failer = "until [ -e ready ]; do sleep 0.02; done; exit 3"
        ranks = "-n", 1, "bash", "-c", saver, ":", "-n", 1, "sh", "-c", failer
        job = anywhere.spawn(*RESTARTS, "--grace=5m", *ranks)
        job.await_output("saving")
        os.kill(job.pid, signal.SIGINT)
        job.await_output("press Ctrl-C again")
        (tmp_path / "go").touch()
        result = job.wait()
        assert (result.status, restarts(result)) == (3, [])

    @pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGKILL])
    def test_after_a_signal_between_attempts(self, anywhere, tmp_path, number):
        options = "--max-restarts=9", "--restart-interval=1h", "--report=report"
        job = anywhere.spawn(*options, "sh", "-c", "echo ran; exit 3")
        job.await_output("restarting (2 of 9)")
        os.kill(job.pid, number)
        eventually(lambda: not job.members(), "the launcher to end")
        result = job.wait()
        assert result.status == (-number if number == signal.SIGKILL else 128 + number)
        report = json.loads((tmp_path / "report").read_text())
        assert len(report["earlier_attempts"]) == 2 and report["verdict"]["status"] != 3

    def test_after_the_timeout_which_covers_all_attempts(self, anywhere):
        """No attempt runs for as long as the limit."""
        options = "--max-restarts=1000", "--timeout=1s"
        result = anywhere.run(*options, "sh", "-c", "sleep 0.3; exit 3")
        assert "timed out after 1 s (--timeout)" in result.stderr
        assert len(restarts(result)) <= 3 and result.status in (3, 124)

    def test_after_the_timeout_has_passed_between_attempts(self, start):
        options = "--max-restarts=9", "--restart-interval=1h", "--timeout=2s"
        result = start.run(*options, "false")
        assert "timed out after 2 s (--timeout)" in result.stderr and len(restarts(result)) <= 2

    def test_when_the_reader_has_gone(self, run, upmi):
        line = f"{upmi} start --max-restarts=3 yes | head -1; exit ${{PIPESTATUS[0]}}"
        result = run("bash", "-c", line)
        assert (result.status, result.stderr) == (141, "")


def test_a_crash_after_a_warning_is_still_a_failure(start, tmp_path):
    first = "trap 'kill -KILL $$' USR1; echo ready; while :; do sleep 0.05; done"
    job = start.spawn(*RESTARTS, *first_then(first))
    job.await_output("ready")
    os.kill(job.pid, signal.SIGUSR1)
    result = job.wait()
    assert (result.status, len(restarts(result))) == (0, 1)


def test_the_job_is_listed_between_attempts(start, run, upmi):
    job = start.spawn("--max-restarts=9", "--restart-interval=1h", "false")
    job.await_output("since attempts keep failing at once (--restart-interval)")
    assert str(job.pid) in run(upmi, "jobs").stdout.split()
    assert "restarting" in run(upmi, "where", job.pid).stderr
    os.kill(job.pid, signal.SIGTERM)
    job.wait()


def test_quiet_does_not_explain_the_pause(start):
    job = start.spawn("--quiet", "--max-restarts=9", "--restart-interval=1h", "false")
    job.await_output("restarting (2 of 9)")
    os.kill(job.pid, signal.SIGTERM)
    assert "waiting" not in job.wait().stderr


def test_attempts_that_fail_at_once_are_spaced_out(start, tmp_path):
    """The times are lower bounds, which no load can break. The interval is long for that reason."""
    job = start.spawn("--max-restarts=9", "--restart-interval=8s", "--report=report", "false")
    job.await_output("restarting (3 of 9)")
    os.kill(job.pid, signal.SIGTERM)
    job.wait()
    earlier = json.loads((tmp_path / "report").read_text())["earlier_attempts"]
    assert earlier[2]["times"]["start"] - earlier[1]["times"]["start"] >= 2


@pytest.mark.parametrize(
    "option, files",
    [
        ("--output-dir=logs", ["logs/0.out"]),
        ("--no-pty --output-dir=logs", ["logs/0.out"]),
        ("-outfile-pattern=%r.log", ["0.log"]),
        ("-outfile-pattern=%h.log", ["*.log"]),
        ("-outfile-pattern=all.log", ["all.log"]),
    ],
)
def test_no_attempt_overwrites_the_output_of_another(anywhere, tmp_path, option, files):
    rank = first_then("echo first attempt; exit 3", "echo second")
    for _ in "a job", "the next job, which replaces the file":
        assert anywhere.run(*RESTARTS, *option.split(), "-n", 1, *rank).status == 0
        (file,) = (path for pattern in files for path in tmp_path.glob(pattern))
        assert file.read_text() == "first attempt\nsecond\n"


def test_an_attempt_does_not_continue_the_last_line_of_another(anywhere):
    result = anywhere.run(*RESTARTS, "-n", 1, *first_then("printf unfinished; exit 3", "echo new"))
    assert result.stdout == "unfinished\nnew\n"


class TestStandardInput:
    TEXT = "".join(f"{number}\n" for number in range(200_000))

    @pytest.mark.sanitized
    @pytest.mark.parametrize("source", ["<input", "< <(cat input)"], ids=["file", "pipe"])
    @pytest.mark.parametrize("reader", ["0", "all"])
    @pytest.mark.parametrize("taken", ["true", "head -c 300000", "cat"])
    def test_each_attempt_gets_all_of_it(self, anywhere, tmp_path, source, reader, taken):
        (tmp_path / "input").write_text(self.TEXT)
        rank = first_then(f"{taken} >/dev/null; exit 3", "wc -l")
        argv = *anywhere.words, *RESTARTS, f"--stdin={reader}", "-n", 2, *rank
        # The script keeps the first line for itself.
        result = anywhere.place.run("bash", "-c", f'{{ read -r; "$@"; }} {source}', "-", *argv)
        assert sorted_lines(result) == ["199999" if reader == "all" else "0", "199999"]

    def test_what_comes_between_attempts_is_not_lost(self, anywhere):
        rank = first_then("read -r line; exit 3", "echo up; cat")
        job = anywhere.spawn(*RESTARTS, "-n", 1, *rank, stdin=subprocess.PIPE, bufsize=0)
        job.process.stdin.write(b"early\n")
        job.await_output("up")
        job.process.stdin.write(b"late\n")
        job.process.stdin.close()
        assert job.wait().stdout == "up\nearly\nlate\n"

    def test_too_much_from_a_pipe_rules_a_restart_out(self, run, upmi):
        line = f"head -c 70M /dev/zero | {upmi} start --max-restarts=1 sh -c 'wc -c; exit 3'"
        result = run("bash", "-c", line)
        assert (result.status, result.stdout) == (3, f"{70 << 20}\n")
        assert "redirect the input from a file" in said(result)[-1]


@pytest.mark.parametrize(
    "option",
    ["--max-restarts=-1", "--max-restarts=many", "--no-restart-on=0", "--no-restart-on=256"]
    + ["--no-restart-on=9-3", "--no-restart-on=1,,2", "--no-restart-on=", "--health-check="],
)
def test_a_bad_value_is_refused(start, option):
    result = start.run(option, "echo", "ran")
    assert (result.status, result.stdout) == (2, "")
    assert option.partition("=")[0] in result.stderr
