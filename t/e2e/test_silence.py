"""--silence-timeout. The exact times are tested in t/engine, which has no clock."""

import json
import os
import re

import pytest

from messages import cause, said
import peers
from test_restarts import RESTARTS, first_then, restarts

LIMIT = "--silence-timeout=5s"
# It outlives the limit, and a machine would have to stall it for most of the limit to end it.
CHATTER = "i=0; while [ $((i += 1)) -lt 70 ]; do printf . >&{}; sleep 0.1; done"


@pytest.mark.sanitized
@pytest.mark.parametrize("options", [[], ["--output-dir=logs"]])
def test_a_silent_job_is_ended_with_the_place_of_each_rank(launcher, tmp_path, options):
    rank = "sh", "-c", "echo hello; echo hello >&2; exec sleep 600"
    result = launcher.run("--silence-timeout=500ms", "--report=report", *options, "-n", 2, *rank)
    assert result.status == 124 and cause(result).endswith("for 500 ms (--silence-timeout)")
    report = json.loads((tmp_path / "report").read_text())
    assert report["verdict"]["cause"] == "silence_timeout"
    assert sum(place["count"] for place in report["places"]) >= 2


def test_it_finds_a_loop_that_no_other_limit_does(start, compile_mpi, tmp_path):
    peers.need("root", "libdw")
    (tmp_path / "polls.c").write_text(
        "#include <mpi.h>\n#include <stdio.h>\nint main(void) { int found = 0; MPI_Init(0, 0);\n"
        'puts("ready"); while (!found) MPI_Iprobe(0, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);'
        "\nreturn MPI_Finalize(); }"
    )
    program = compile_mpi("mpich", tmp_path / "polls.c", "-g")
    # Until the program is in its loop, its wrapper prints.
    feed = "(until grep -q ready out; do echo; sleep 0.05; done) & "
    rank = "sh", "-c", f": >out; {feed} exec stdbuf -oL {program} >out"
    # On a busy machine, the sample for a verdict may miss its deadline.
    for _ in range(4):
        result = start.run("--silence-timeout=2s", "-n", 1, *rank)
        assert result.status == 124
        if "polls.c:4" in result.stderr:
            break
    assert re.search(r"rank 0 .*polls\.c:4", "\n".join(said(result)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "stream, options",
    [(1, ""), (2, ""), (1, "--output-dir=logs"), (2, "--output-dir=logs")],
)
def test_one_rank_that_prints_keeps_the_job_alive(start, stream, options):
    quiet = "until [ -e done ]; do sleep 0.1; done"
    rank = f"if [ $UPMI_RANK = 2 ]; then {CHATTER.format(stream)}; >done; else {quiet}; fi"
    hosts = "--launcher=local", "--fanout=1", "-H", "a,b,c"
    assert start.run(LIMIT, *hosts, *options.split(), "-n", 3, "sh", "-c", rank).status == 0


@pytest.mark.slow
def test_also_when_its_log_has_been_renamed(start):
    rank = f"[ $UPMI_RANK != 0 ] || {{ mv logs old; {CHATTER.format(2)}; }}"
    assert start.run(LIMIT, "--output-dir=logs", "-n", 12, "sh", "-c", rank).status == 0


@pytest.mark.slow
def test_a_log_that_cannot_be_watched_ends_nothing(start, tmp_path):
    (tmp_path / "0.err").symlink_to(os.devnull)
    options = "--silence-timeout=3s", "--timeout=5s", "--output-dir=."
    first, second, *_ = said(start.run(*options, "-n", 1, "sleep", 600))
    assert "--silence-timeout cannot end this job" in first and "(--timeout)" in second


@pytest.mark.slow
def test_a_rank_that_waits_for_a_slow_reader_is_not_silent(start):
    reader, writer = os.pipe()
    options = LIMIT, "--timeout=7s", "--kill-after=0"
    job = start.spawn(*options, "-n", 1, "cat", "/dev/zero", stdout=writer)
    os.close(writer)
    job.await_output("upmi: ")
    os.close(reader)
    assert "(--timeout)" in cause(job.wait())


@pytest.mark.slow
def test_it_counts_as_a_hang_for_restarts(start):
    result = start.run(*RESTARTS, LIMIT, "-n", 2, *first_then("sleep 600"))
    assert (result.status, len(restarts(result))) == (0, 1)
