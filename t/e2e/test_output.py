"""The ranks' standard streams."""

import fcntl
import gzip
import os
import random
import signal
import subprocess
import sys

import pytest

from harness import eventually, poll
from messages import sorted_lines

pytestmark = pytest.mark.sanitized
MIB = 1 << 20


@pytest.fixture
def pipe():
    """The reading end as a file, and the writing end, which the test closes, as a descriptor."""
    read_end, write_end = os.pipe()
    with open(read_end, "rb", buffering=0) as reader:
        yield reader, write_end


def noise(size):
    return random.Random(size).randbytes(size)


def test_the_two_streams_stay_apart(launcher):
    result = launcher.run("-n", 2, "sh", "-c", "echo out; echo err >&2")
    assert (result.stdout, result.stderr) == ("out\n" * 2, "err\n" * 2)


def test_any_bytes_pass_unchanged(launcher, tmp_path):
    data = noise(3 * MIB) + b"\r\n\0\xff no final newline"
    (tmp_path / "data").write_bytes(data)
    result = launcher.run("-n", 2, "sh", "-c", '[ "$UPMI_RANK" = 0 ] || cat data')
    assert result.status == 0
    assert result.raw_stdout == data


def test_each_ranks_lines_stay_whole_and_in_order(launcher, probe):
    lines = launcher.run("-n", 6, probe, "lines=3000").stdout.splitlines()
    assert len(lines) == 6 * 3000
    for rank in range(6):
        own = [line for line in lines if line.endswith(f" of {rank}")]
        assert own == [f"line {i} of {rank}" for i in range(3000)]


def test_lines_of_nearly_a_mebibyte_are_not_cut(launcher):
    line = 'head -c 1000000 /dev/zero | tr "\\0" "$UPMI_RANK"; echo'
    result = launcher.run("-n", 4, "sh", "-c", f"{line}; {line}")
    shapes = [(set(line), len(line)) for line in sorted_lines(result)]
    assert shapes == [({digit}, 1000000) for digit in "00112233"]


@pytest.mark.slow
def test_a_long_line_that_takes_seconds_to_write_is_not_cut(start):
    slowly = "[(os.write(1, b'x' * 2001), time.sleep(0.01)) for _ in range(200)]"
    code = f"import os, time; {slowly}; os.write(1, b'\\n')"
    result = start.run("-n", 2, sys.executable, "-c", code)
    assert list(map(len, sorted_lines(result))) == [200 * 2001] * 2


def test_lines_stay_whole_when_both_streams_share_a_pipe(start, pipe):
    reader, writer = pipe
    script = "for i in $(seq 40); do printf '%020000d\\n' 0; printf '%20000s\\n' x >&2; done"
    job = start.spawn("-n", 4, "sh", "-c", script, stdout=writer, stderr=subprocess.STDOUT)
    os.close(writer)
    lines = reader.readall().splitlines()
    assert job.wait().status == 0
    assert len(lines) == 320
    assert set(lines) == {b"0" * 20000, b"x".rjust(20000)}


def test_a_line_without_end_is_passed_on_in_pieces(launcher):
    job = launcher.spawn("-n", 1, "sh", "-c", f"head -c {3 * MIB} /dev/zero; sleep 600")
    eventually(lambda: len(job.stdout) >= 2 * MIB, "the start of the line")


def test_a_file_never_gets_half_a_line_from_a_running_rank(launcher):
    script = """
        if [ $UPMI_RANK = 0 ]; then printf first-; touch go; sleep 0.7; echo half
        else until [ -e go ]; do sleep 0.01; done; sleep 0.3; echo other; fi"""
    assert sorted_lines(launcher.run("-n", 2, "sh", "-c", script)) == ["first-half", "other"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_prompt_reaches_a_file(launcher, ranks):
    script = '[ "$UPMI_RANK" != 0 ] || { printf "name? "; read -r name; echo "hello $name"; }'
    job = launcher.spawn("-n", ranks, "sh", "-c", script, stdin=subprocess.PIPE)
    job.await_output("name? ")
    job.process.stdin.write(b"Ada\n")
    job.process.stdin.close()
    assert job.wait().stdout == "name? hello Ada\n"


def test_a_line_is_not_cut_where_stdio_has_flushed_a_full_buffer(start):
    script = """
        if [ $UPMI_RANK = 0 ]; then printf %04096d 0; sleep 1.5; touch go; sleep 0.3; echo
        else until [ -e go ]; do sleep 0.01; done; echo other; fi"""
    assert sorted_lines(start.run("-n", 2, "sh", "-c", script)) == ["0" * 4096, "other"]


def test_a_tool_that_refuses_a_terminal_gets_none(launcher, tmp_path):
    (tmp_path / "data").write_bytes(noise(MIB))
    assert gzip.decompress(launcher.run("-n", 1, "gzip", "-c", "data").raw_stdout) == noise(MIB)


def test_nohup_leaves_the_output_where_it_belongs(start, tmp_path):
    assert start.run("-n", 2, "env", "nohup", "echo", "up").stdout == "up\nup\n"
    assert not (tmp_path / "nohup.out").exists()


def test_a_users_program_that_asks_for_a_terminal_loses_no_line_in_a_crash(start, compile_c):
    assert start.run(compile_c("asks_for_terminal.c")).stdout == "result\n"


def test_with_no_pty_no_rank_gets_a_terminal(launcher):
    script = "test -t 1 || echo $TERM"
    result = launcher.run("--no-pty", "-n", 1, "sh", "-c", script, env={"TERM": "xterm"})
    assert result.stdout == "xterm\n"


def test_tar_gets_no_terminal(start, tmp_path):
    (tmp_path / "data").write_text("content")
    result = start.run("tar", "cf", "-", "data")
    assert (result.status, result.raw_stdout.count(b"content")) == (0, 1)


def test_git_in_a_script_starts_no_pager_and_uses_no_colour(start, need):
    need("git")
    script = "seq 100 >numbers; git diff --no-index /dev/null numbers; true"
    result = start.run("sh", "-c", script, env={"TERM": "xterm", "PAGER": "false"})
    assert result.stdout.endswith("+99\n+100\n")


def test_a_signal_in_mid_write_costs_python_no_output(run, upmi):
    code = (
        "import signal, sys; signal.signal(signal.SIGALRM, lambda *_: None);"
        "signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01);"
        'sys.stdout.write("line\\n" * 2_000_000); sys.stdout.flush();'
        "signal.setitimer(signal.ITIMER_REAL, 0)"
    )
    pipeline = '"$@" | { sleep 0.5; wc -l; }'
    result = run("sh", "-c", pipeline, "-", upmi, "start", sys.executable, "-c", code)
    assert result.stdout == "2000000\n"


@pytest.mark.parametrize("launcher", ["one-host", "ssh"], indirect=True)
@pytest.mark.parametrize("target", ["full", "closed"])
def test_a_notice_that_cannot_be_written_ends_nothing(launcher, probe, pipe, target):
    reader, writer = pipe
    reader.close()
    with open("/dev/full" if target == "full" else writer, "wb") as broken:
        result = launcher.run("-v", "-n", 2, probe, "init", "sleep=300", "finalize", stderr=broken)
    assert result.status == 0


def test_lines_appear_while_the_job_runs(launcher):
    launcher.spawn("-n", 2, "sh", "-c", "echo early; sleep 600").await_output("early", 2)


def test_label_prefixes_every_line_of_both_streams(launcher):
    result = launcher.run("--label", "-n", 2, "sh", "-c", "printf 'a\\n\\nb\\n'; echo c >&2")
    assert sorted_lines(result) == ["0: ", "0: a", "0: b", "1: ", "1: a", "1: b"]
    assert sorted(result.stderr.splitlines()) == ["0: c", "1: c"]


def test_the_launcher_does_not_wait_for_a_daemon_that_holds_the_pipes(launcher):
    result = launcher.run("-n", 2, "sh", "-c", "setsid sleep 600 & printf bye", may_leave=True)
    assert (result.status, result.stdout.count("bye")) == (0, 2)


def test_a_slow_reader_loses_nothing(launcher, pipe):
    reader, writer = pipe
    job = launcher.spawn("-n", 4, "sh", "-c", f"yes 1234567 | head -c {8 * MIB}", stdout=writer)
    os.close(writer)
    assert not poll(lambda: job.process.poll() is not None, 1)
    assert reader.readall() == b"1234567\n" * (4 * MIB)
    assert job.wait().status == 0


def test_a_stalled_reader_does_not_delay_a_signal(launcher, probe, pipe, tmp_path):
    reader, writer = pipe
    job = launcher.spawn("-n", 4, probe, "init", "barrier", "stamp=up", "flood", stdout=writer)
    os.close(writer)
    eventually((tmp_path / "up").exists, "the ranks to start")
    reader.read(1)
    os.kill(job.pid, signal.SIGTERM)
    eventually(lambda: not job.running(probe), "the ranks to die")
    reader.readall()
    assert job.wait().status == 143


def test_a_stalled_reader_does_not_delay_a_barrier(launcher, probe, pipe, tmp_path):
    script = f"yes & sleep 0.3; {probe} init barrier=50 stamp=through hold"
    launcher.spawn("-n", 4, "sh", "-c", script, stdout=pipe[1])
    os.close(pipe[1])
    eventually((tmp_path / "through").exists, "the barriers to complete")


def test_head_ends_the_job_quietly(launcher):
    pipeline = '"$@" | head -n 1; exit "${PIPESTATUS[0]}"'
    result = launcher.place.run("bash", "-c", pipeline, "-", *launcher.words, "-n", 4, "yes")
    assert (result.status, result.stdout) == (141, "y\n")
    # Under another launcher, a broker may report the death of its front before it is killed too.
    allowed = ("upmi:",) if "broker" in launcher.words else ()
    assert all(line.startswith(allowed) for line in result.stderr.splitlines())


def test_output_that_cannot_be_written_fails_the_job(start):
    with open("/dev/full", "wb") as full:
        result = start.run("-n", 2, "echo", "lost", stdout=full.fileno())
    assert result.status != 0
    assert "No space left" in result.stderr


def test_closed_standard_streams_are_harmless(run, upmi, probe):
    argv = upmi, "start", "-n", 2, probe, "init", "say=hello", "exchange", "finalize"
    assert run("sh", "-c", 'exec "$@" <&- >&- 2>&-', "-", *argv).status == 0


@pytest.mark.parametrize("blocking", [True, False])
def test_the_flags_of_inherited_pipes_are_left_alone(start, pipe, blocking):
    reader, writer = pipe
    stdin, feeder = os.pipe()
    for end in (stdin, writer):
        os.set_blocking(end, blocking)

    def flags():
        return [fcntl.fcntl(end, fcntl.F_GETFL) for end in (stdin, writer)]

    before = flags()
    size = 8 * MIB  # more than upmi holds, so that cat starts only once its input has ended
    script = f'read -r word; echo "$word"; head -c {size} /dev/zero; cat'
    os.write(feeder, b"ping\n")  # first, since a read that cannot block would not wait for it
    job = start.spawn("-n", 1, "sh", "-c", script, stdin=stdin, stdout=writer, stderr=writer)
    assert reader.read(5) == b"ping\n"
    assert flags() == before
    os.close(feeder)
    left = size
    while left:
        left -= len(reader.read(left))
    assert job.wait().status == 0
    assert flags() == before
    os.close(stdin)
    os.close(writer)


class TestStandardInput:
    SAVE = "sh", "-c", "cat > in.$UPMI_RANK"

    @pytest.mark.parametrize(
        "options, reader", [((), 0), (("--stdin", 3), 3), (("--stdin", "none"), None)]
    )
    def test_one_rank_gets_it_byte_for_byte(self, launcher, tmp_path, options, reader):
        data = noise(5 * MIB)
        assert launcher.run(*options, "-n", 4, *self.SAVE, input=data).status == 0
        for rank in range(4):
            assert (tmp_path / f"in.{rank}").read_bytes() == (data if rank == reader else b"")

    def test_it_flows_as_it_is_written(self, launcher):
        job = launcher.spawn("-n", 2, "cat", stdin=subprocess.PIPE, bufsize=0)
        for word in ("one\n", "two\n"):
            job.process.stdin.write(word.encode())
            job.await_output(word)
        job.process.stdin.close()
        assert job.wait().status == 0

    def test_the_job_ends_though_it_is_still_open(self, launcher):
        job = launcher.spawn("-n", 2, "true", stdin=subprocess.PIPE)
        assert job.wait().status == 0
        job.process.stdin.close()

    def test_rank_0_may_stop_reading(self, launcher):
        with open("/dev/zero", "rb") as endless:
            result = launcher.run(
                "-n", 2, "sh", "-c", "head -c 5; exec <&-; sleep 0.3", stdin=endless
            )
        assert (result.status, result.stdout, result.stderr) == (0, "\0" * 5, "")


class TestOutputDir:
    def test_each_stream_of_each_rank_has_a_file(self, launcher, tmp_path):
        script = "echo out $UPMI_RANK; printf 'err %s' $UPMI_RANK >&2"
        assert launcher.run("--output-dir", "new/logs", "-n", 3, "sh", "-c", script).status == 0
        kept = {file.name: file.read_text() for file in (tmp_path / "new/logs").iterdir()}
        assert len(kept) == 6
        for rank in range(3):
            assert (kept[f"{rank}.out"], kept[f"{rank}.err"]) == (f"out {rank}\n", f"err {rank}")

    def test_it_survives_an_abort(self, launcher, probe, tmp_path):
        steps = "init", "lines=500", "barrier", "1:abort=7", "hold"
        result = launcher.run("--output-dir=logs", "-n", 2, probe, *steps)
        assert result.status == 7
        assert "rank 1" in result.stderr
        assert sum(f.read_text().count("line") for f in (tmp_path / "logs").iterdir()) == 1000

    def test_a_folder_that_cannot_be_made_starts_nothing(self, start, tmp_path):
        (tmp_path / "file").touch()
        result = start.run("--output-dir=file/logs", "-n", 2, "touch", "started")
        assert result.status == 2
        assert "file/logs" in result.stderr
        assert not (tmp_path / "started").exists()
