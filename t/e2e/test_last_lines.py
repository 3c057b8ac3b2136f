"""The verdict and the report repeat the end of the failed rank's standard error."""

import json
import os

import pytest

from messages import blamed


def rank_1(command, others="echo noise >&2; sleep 600"):
    return "-n", 3, "bash", "-c", f"if [ $UPMI_RANK = 1 ]; then {command}; else {others}; fi"


@pytest.mark.sanitized
@pytest.mark.parametrize(
    "options",
    ["", "--label", "--output-dir=logs", "--merge-stderr-to-stdout", "-errfile-pattern e%r"],
)
def test_they_are_the_failed_ranks_own(launcher, tmp_path, options):
    last = "echo first >&2; printf 'shard 17 is empty' >&2; exit 3"
    result = launcher.run("--report=report", *options.split(), *rank_1(last))
    verdict = json.loads((tmp_path / "report").read_text())["verdict"]
    assert result.repeated == verdict["stderr_tail"] == ["first", "shard 17 is empty"]


def test_a_rank_that_said_nothing_adds_no_line(start):
    assert "standard error" not in start.run(*rank_1("echo result; exit 3")).stderr


def test_a_job_that_is_told_to_end_repeats_nothing(start):
    result = start.run(*rank_1("echo busy >&2; kill -TERM $PPID; sleep 600"))
    assert (result.status, result.repeated) == (143, []) and "busy" in result.stderr


def test_a_failure_that_did_not_end_the_job(launcher, probe):
    rank = f"{probe} init finalize; echo said by $UPMI_RANK >&2; exit 3"
    result = launcher.run("-n", 6, "sh", "-c", rank)
    assert result.repeated == [f"said by {blamed(result)}"]


def test_lines_that_a_filter_still_held(start):
    last = "exec 2> >(exec tac >&2); until grep -q tac /proc/$!/comm; do sleep 0.01; done; "
    last += "echo last >&2; echo first >&2; exit 3"
    assert start.run(*rank_1(last)).repeated == ["first", "last"]


def test_each_attempt_has_only_its_own(start):
    options = "--max-restarts=1", "--output-dir=logs"
    result = start.run(*options, *rank_1("echo attempt $UPMI_RESTART_COUNT >&2; exit 3"))
    assert result.repeated == ["attempt 0", "attempt 1"]


def test_a_fifo_is_left_to_its_reader(start, tmp_path):
    os.mkfifo(tmp_path / "1.err")
    reader = os.open(tmp_path / "1.err", os.O_RDONLY | os.O_NONBLOCK)
    result = start.run("--output-dir=.", *rank_1("echo mine >&2; exit 3"))
    assert (result.repeated, os.read(reader, 99)) == ([], b"mine\n")
    os.close(reader)


@pytest.mark.parametrize("options", [[], ["--output-dir=logs"]])
@pytest.mark.parametrize(
    "written, shown",
    [
        (b"".join(b"%d\n" % n for n in range(100_000)), [str(n) for n in range(99_980, 100_000)]),
        (b"x" * 3_000_000, ["..." + "x" * 397 + "..."]),
        (b"10%\r50%\r90%\r\n\n  \n\tend\r\n", ["90%", " end"]),
        (b"\x1b[1;35mValueError\x1b[0m: bad\x1b[", ["ValueError: bad"]),
        (b"\x1b]0;title\x07 \xff\x00 \xc3\xa9", [r"\x1b]0;title\x07 \xff\x00 " + "\xe9"]),
    ],
    ids=["many", "long", "progress", "colours", "controls"],
)
def test_they_are_bounded_and_plain(start, tmp_path, options, written, shown):
    (tmp_path / "text").write_bytes(written)
    result = start.run("--report=report", *options, "-n", 1, "sh", "-c", "cat text >&2; exit 3")
    verdict = json.loads((tmp_path / "report").read_text())["verdict"]
    assert result.repeated == verdict["stderr_tail"] == shown
