"""A job touches no process and no file that is not its own."""

import os
import signal

import pytest

from harness import alive, eventually

PRIVATE_SHM = "unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /dev/shm; "$@"; ls /dev/shm'


@pytest.mark.parametrize("ending", ["exit 3", "kill -KILL $PPID; sleep 600"])
def test_what_a_script_started_before_exec_lives_on(spawn, upmi, tmp_path, ending):
    """The orphan comes to the launcher while the job runs."""
    starter = "until [ -e up ]; do sleep 0.02; done; (sleep 600 & echo $! >new); mv new pid"
    rank = f"sleep 601 & touch up; until [ -e pid ]; do sleep 0.02; done; {ending}"
    job = spawn("bash", "-c", f'({starter}) &>/dev/null & exec "$@"', "-", upmi, "start",
                "sh", "-c", rank)
    assert job.process.wait(60) != 0
    orphan = int((tmp_path / "pid").read_text())
    eventually(lambda: job.members() == [orphan], "all of the job's own processes to go")
    assert alive(orphan)
    os.kill(orphan, signal.SIGKILL)


def test_only_the_segments_that_ranks_had_open_are_removed(run, need, upmi):
    need("root", "namespaces")
    holds = "cd /dev/shm; exec 5>Intel_MPI_ours 6>results; touch mpich_shm_of_another; sleep 600"
    fails = "until [ -e /dev/shm/mpich_shm_of_another ]; do sleep 0.02; done; exit 3"
    result = run(*PRIVATE_SHM, "sh", upmi, "start", "sh", "-c", holds, ":", "sh", "-c", fails)
    assert result.stdout.split() == ["mpich_shm_of_another", "results"]


@pytest.mark.parametrize(
    "words",
    [
        "--report 0.out cat 0.out",
        "--report link cat ./0.out",
        "--report 0.out cat --input=0.out",
        "--report 0.out -wdir folder cat ../0.out",
        "--report 0.out -f 0.out true",
        "-outfile-pattern 0.out cat 0.out",
        "--report 0.out -outfile-pattern link true",
        "-errfile-pattern %r.out cat 0.out",
        "--output-dir . cat 0.out",
        "--output-dir . --launcher local -H a sh -c cat<0.out",
    ],
)
def test_no_file_that_the_command_line_names_is_overwritten(start, tmp_path, words):
    (tmp_path / "0.out").write_text("localhost\n")
    (tmp_path / "link").symlink_to("0.out")
    (tmp_path / "folder").mkdir()
    result = start.run(*words.split())
    assert (result.status, (tmp_path / "0.out").read_text()) == (2, "localhost\n")
    assert "would overwrite" in result.stderr


def test_the_file_of_standard_input_is_not_overwritten(start, tmp_path):
    (tmp_path / "data").write_text("precious")
    with open(tmp_path / "data") as data:
        assert start.run("--report=data", "cat", stdin=data).status == 2
    assert (tmp_path / "data").read_text() == "precious"


def test_an_earlier_report_and_a_device_may_be_written(start, tmp_path):
    for _ in range(2):
        assert start.run("--report=report", "-outfile-pattern", "log", "true").status == 0
    assert start.run("--report=/dev/null", "cat", "/dev/null").status == 0
