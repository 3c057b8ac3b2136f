"""What tools and scripts that drive a launcher rely on: its formats, its input and its status."""

import hashlib
import os
import re

import pytest

from messages import cause, said, sorted_lines
import peers

BOTH_STREAMS = "sh", "-c", "echo out; echo err >&2"


def shape(result):
    """The lines of each stream, with any date and time made the same."""
    times = r"\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}"
    streams = result.stdout, result.stderr
    return [sorted(re.sub(times, "T", text).splitlines()) for text in streams]


@pytest.mark.parametrize(
    "peer, options",
    [
        ("openmpi", "--oversubscribe --tag-output -q"),
        ("openmpi", "--timestamp-output"),
        ("openmpi", "--tag-output --timestamp-output"),
        ("openmpi5", "--oversubscribe --output TAG"),
        ("openmpi5", "--output timestamp"),
        ("openmpi5", "--output tag,timestamp"),
        ("hydra", "-prepend-rank"),
        ("hydra", "-l"),
    ],
)
def test_labels_look_like_those_of_the_options_launcher(run, need, upmi, tmp_path, peer, options):
    if peer == "hydra":
        need(peer)
        theirs = "mpiexec.hydra"
    else:
        theirs = peers.mpirun_of(5 if peer == "openmpi5" else 4)
    (tmp_path / "mpirun").symlink_to(upmi)
    argv = *options.split(), "-host", "localhost:2", "-n", 2, *BOTH_STREAMS
    assert shape(run("./mpirun", *argv)) == shape(run(theirs, *argv))


def test_intels_options_for_output(start):
    result = start.run("-ordered-output", "-prepend-timestamp", "echo", "up")
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d : up\n", result.stdout)


def test_every_rank_can_read_all_of_the_input(launcher):
    data = os.urandom(3 << 20)
    result = launcher.run("--stdin", "all", "-n", 4, "md5sum", input=data)
    assert result.stdout == f"{hashlib.md5(data).hexdigest()}  -\n" * 4


def test_a_rank_that_reads_late_or_never_holds_up_no_other(launcher):
    wait = "until [ -e done ]; do sleep 0.02; done"
    roles = f"0) {wait};; 1) exec <&-;; 2) {wait}; wc -c;; 3) wc -c; touch done;;"
    argv = "-s", "all", "-n", 4, "sh", "-c", f"case $UPMI_RANK in {roles} esac"
    assert launcher.run(*argv, input=bytes(3 << 20)).stdout == f"{3 << 20}\n" * 2


@pytest.mark.parametrize("fault", ["-wdir absent", "-outfile-pattern absent/out", "-c 60000"])
def test_status_2_means_that_nothing_was_started(launcher, tmp_path, fault):
    first = "-n", 1, "touch", "started"
    result = launcher.run(*first, ":", *fault.split(), "-n", 1, "true")
    assert said(result) and result.status in (1, 2)
    assert result.status == 1 or not (tmp_path / "started").exists()


@pytest.mark.parametrize("fault", ["-wdir absent", "-outfile-pattern .", "-errfile-pattern no/e"])
def test_a_fault_that_all_ranks_have_gives_status_2(launcher, fault):
    assert launcher.run(*fault.split(), "-n", 2, "true").status == 2


def test_a_fault_that_shows_after_a_rank_has_started_gives_status_1(start, tmp_path):
    os.mkfifo(tmp_path / "out.299")
    result = start.run("-outfile-pattern", "out.%r", "-n", 300, "sleep", 600)
    assert result.status == 1 and "is a pipe" in cause(result)


def test_a_file_of_programs_is_read_in_linear_time(run, upmi, tmp_path):
    """A limit on processor time, which a quadratic reading exceeds a hundredfold."""
    (tmp_path / "apps").write_text("-n 1 -host a --mca A b app\n" * 60_000)
    argv = upmi, "start", "--dry-run", "--app", "apps"
    result = run("prlimit", "--cpu=30", *argv, env={"HYDRA_BINDING": "none"})
    assert (result.status, len(result.stdout.splitlines())) == (0, 60_000)


@pytest.fixture(params=["srun", "mpirun", "hydra", "upmi"])
def outer(request, need, upmi):
    """outer(*argv) runs two ranks of a command under each launcher in turn."""
    if request.param == "srun":
        place, words = request.getfixturevalue("slurm"), ["srun", "-N1"]
    else:
        place = request.getfixturevalue("here")
        need(*{"mpirun": ["openmpi"], "hydra": ["hydra"], "upmi": []}[request.param])
        commands = {"mpirun": "mpirun.openmpi --oversubscribe", "hydra": "mpiexec.hydra"}
        words = commands.get(request.param, f"{upmi} start").split()
    return lambda *argv: place.run(*words, "-n", 2, *argv)


def test_a_launcher_under_another_does_not_run_jobs_of_one(outer, upmi):
    size = "sh", "-c", "echo $UPMI_SIZE"
    result = outer(upmi, "start", *size)
    assert result.status != 0 and "a job of one rank" in result.stderr
    assert "1" not in result.stdout.splitlines()
    assert outer(upmi, "broker", *size).stdout == "2\n2\n"
    result = outer(upmi, "start", "--launcher", "local", *size)
    assert (result.stdout, said(result)) == ("1\n1\n", [])


@pytest.mark.parametrize("outer", ["srun", "mpirun", "hydra"], indirect=True)
def test_a_launcher_under_another_says_when_it_runs_a_job_twice(outer, upmi):
    direct = [(upmi, "start", *options, "true") for options in (["-n", 2], ["-H", "localhost:2"])]
    scripts = [("sh", "-c", f"{upmi} start {hosts} true; exit") for hosts in ("", "-H localhost")]
    for argv in direct + scripts:
        result = outer(*argv)
        assert result.status == 0 and len(said(result)) == 1 and "upmi broker" in cause(result)
    assert sorted_lines(outer("sh", "-c", f"{upmi} start -n 1 echo up 2>&1; exit")) == ["up", "up"]
