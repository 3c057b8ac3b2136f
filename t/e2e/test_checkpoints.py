"""A program that saves its work on a signal gets that signal once, and the time that it needs."""

import gzip
import os
from pathlib import Path
import signal
import sys

import pytest

from harness import eventually, is_idle, poll
from messages import blamed
import peers
from places import children, descendants

SAVED = "saved after 1 signal, worker alive"
LOGGER = f"{sys.executable} -uc 'import sys\nfor line in sys.stdin: print(line, end=\"\")'"
# Shell scripts around the program, which is "$@".
WRAPPERS = {
    "exec": 'exec "$@"',
    "script": '"$@"; exit $?',
    "timeout": 'exec timeout 600 "$@"',
    "timeout-in-a-script": 'timeout 600 "$@"; exit $?',
    "background": '"$@" & wait $!',
    "deferred-trap": 'trap : TERM USR1; "$@"; exit $?',
    "deaf-to-ctrl-c": 'trap "" INT; trap : TERM USR1; "$@"; exit $?',
    "exit-trap": 'trap : EXIT; "$@"; exit $?',
    "forwarding-trap": "trap 'kill $!' TERM; trap 'kill -USR1 $!' USR1; \"$@\" & wait; wait $!",
    "forwarding-to-fortran": "trap 'kill $!' TERM; trap 'kill -USR1 $!' USR1; "
    + 'CATCH_QUIT=1 "$@" & wait; wait $!',
    "monitored": 'sh -c "trap \\"exit 1\\" TERM; sleep 600 & wait" & "$@"; exit $?',
    "tee": 'set -o pipefail; "$@" | tee log',
    "compressor": 'set -o pipefail; "$@" | tee /dev/stderr | gzip >log.$UPMI_RANK.gz',
    "own-filter": f'set -o pipefail; "$@" | {LOGGER}',
    "shell-filter": 'set -o pipefail; "$@" | while read -r line; do echo "$line"; done',
    "fed": 'yes | "$@"',
    "driver": f"exec {sys.executable} -c 'import subprocess as s, sys; "
    + "sys.exit(s.call(sys.argv[1:]))' \"$@\"",
}


@pytest.fixture
def saves(compile_c):
    return compile_c("saves.c")


def is_asleep(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("S")


def let_them_save(job, folder, ranks=2):
    """Once they are saving: gives a wrong signal time to arrive, and then lets them finish."""
    job.await_output("saving", ranks)
    assert not poll(lambda: job.process.poll() is not None, 0.7)
    (folder / "go").touch()
    result = job.wait()
    assert (result.stdout + result.stderr).count(SAVED) == ranks
    return result


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_program_gets_the_signal_once(start, saves, tmp_path, wrapper, number):
    job = start.spawn("-n", 2, "bash", "-c", WRAPPERS[wrapper], "-", saves, int(number))
    job.await_output("ready", 2)
    eventually(lambda: all(map(is_idle, descendants(job.pid))), "the wrapper to wait")
    os.kill(job.pid, number)
    assert let_them_save(job, tmp_path).status == 85


def test_a_trap_that_does_not_pass_the_signal_on_loses_nothing(start, saves, tmp_path):
    job = start.spawn("-n", 2, "bash", "-c", "trap exit TERM; $0 & wait", saves)
    job.await_output("ready", 2)
    os.kill(job.pid, signal.SIGTERM)
    let_them_save(job, tmp_path)


def test_a_trap_on_exit_runs_after_the_program_has_saved(start, saves, tmp_path):
    job = start.spawn("-l", "-n", 2, "bash", "-c", "trap 'echo cleaned' EXIT; $0; echo on", saves)
    job.await_output("ready", 2)
    os.kill(job.pid, signal.SIGTERM)
    lines = let_them_save(job, tmp_path).stdout.splitlines()
    assert [line for line in lines if line.startswith("1: ")][-2:] == [f"1: {SAVED}", "1: cleaned"]


def test_a_trap_on_exit_runs_although_a_helper_lives_on(start, saves, tmp_path):
    helper = f"{sys.executable} -c 'import signal as s, time; s.signal(15, lambda *_: 0); "
    helper += "print(\"ready\"); time.sleep(600)'"
    script = f"trap 'echo cleaned; kill -9 $!' EXIT; {helper} & $0"
    job = start.spawn("--kill-after=60m", "bash", "-c", script, saves)
    job.await_output("ready", 2)
    os.kill(job.pid, signal.SIGTERM)
    assert "cleaned" in let_them_save(job, tmp_path, 1).stdout


def test_a_trap_on_term_beside_one_on_exit_may_stop_the_program_in_its_own_way(start):
    program = "sh -c 'echo ready; until [ -e stop ]; do sleep 0.05; done; echo saved'"
    script = f"trap : EXIT; trap 'touch stop; wait; exit 85' TERM; {program} & wait"
    job = start.spawn("bash", "-c", script)
    job.await_output("ready")
    os.kill(job.pid, signal.SIGTERM)
    result = job.wait()
    assert (result.status, result.stdout) == (85, "ready\nsaved\n")


def test_a_filter_has_as_long_as_its_program(start, saves, tmp_path):
    job = start.spawn("-n", 2, "sh", "-c", "$0 | { cat; sleep 2; echo uploaded; }", saves)
    job.await_output("ready", 2)
    os.kill(job.pid, signal.SIGTERM)
    assert let_them_save(job, tmp_path).stdout.count("uploaded") == 2


@pytest.mark.parametrize(
    "script",
    [
        "exec 5> >(gzip >saved.gz); CHECKPOINT=/dev/fd/5 $0; exit $?",
        "mkfifo pipe; gzip <pipe >saved.gz & CHECKPOINT=pipe $0; exit $?",
        "mkfifo pipe; cat pipe | gzip >saved.gz & CHECKPOINT=pipe $0; exit $?",
    ],
)
def test_a_checkpoint_may_go_through_a_compressor(start, saves, tmp_path, script):
    job = start.spawn("bash", "-c", script, saves)
    job.await_output("ready")
    eventually(lambda: all(map(is_asleep, descendants(job.pid))), "the compressor to wait")
    os.kill(job.pid, signal.SIGTERM)
    assert let_them_save(job, tmp_path, 1).status == 85
    assert gzip.decompress((tmp_path / "saved.gz").read_bytes()) == b"state"


def test_a_named_pipe_that_is_never_opened_is_not_waited_for(start, saves, tmp_path):
    job = start.spawn("--kill-after=60m", "bash", "-c", "mkfifo pipe; cat pipe & $0; true", saves)
    job.await_output("ready")
    eventually(lambda: all(map(is_asleep, descendants(job.pid))), "cat to wait")
    os.kill(job.pid, signal.SIGTERM)
    assert let_them_save(job, tmp_path, 1).status == 85


def test_a_script_that_waits_for_a_named_pipe_gets_the_signal(start, saves, tmp_path):
    script = "trap 'kill $!; wait $!; exit $?' TERM; mkfifo pipe; $0 & read command <pipe"
    job = start.spawn("bash", "-c", script, saves)
    job.await_output("ready")
    eventually(lambda: all(map(is_asleep, descendants(job.pid))), "the script to wait")
    os.kill(job.pid, signal.SIGTERM)
    assert let_them_save(job, tmp_path, 1).status == 85


def test_a_child_that_leaves_its_parents_pipe_unread_is_no_filter(start):
    driver = "import subprocess as s; child = s.Popen(['sleep', '600'], stdin=s.PIPE)\n"
    driver += "print('ready'); child.wait()"
    job = start.spawn("--kill-after=60m", sys.executable, "-c", driver)
    job.await_output("ready")
    os.kill(job.pid, signal.SIGINT)
    assert job.wait().status == 130


def test_a_monitors_latest_child_ends_with_the_monitor(start, saves, tmp_path):
    monitor = "(until [ -e signalled ]; do sleep 0.02; done; sleep 600; true) &"
    script = f"trap 'touch signalled; kill $!; wait $!; exit $?' TERM; {monitor} $0 & wait"
    job = start.spawn("--kill-after=60m", "bash", "-c", script, saves)
    job.await_output("ready")
    os.kill(job.pid, signal.SIGTERM)
    assert let_them_save(job, tmp_path, 1).status == 85


def test_a_programs_own_alarm_is_no_warning(start, saves):
    script = "$0 >log & until [ -s log ]; do sleep 0.02; done; sh -c 'kill -ALRM $$'; exit $?"
    assert start.run("--kill-after=60m", "sh", "-c", script, saves).status == 128 + signal.SIGALRM


def test_what_a_script_starts_after_the_signal_gets_to_finish(start, saves, tmp_path):
    script = "trap : TERM; $0; (sleep 1; echo copied) & exit 85"
    job = start.spawn("bash", "-c", script, saves)
    job.await_output("ready")
    os.kill(job.pid, signal.SIGTERM)
    assert "copied" in let_them_save(job, tmp_path, 1).stdout


@pytest.mark.parametrize("trap", ["kill $!", "kill $!; exit 85"])
def test_a_script_may_pass_a_warning_on_and_exit_without_waiting(start, saves, tmp_path, trap):
    job = start.spawn("-n", 2, "bash", "-c", f"trap '{trap}' USR1; $0 & wait $!", saves)
    job.await_output("ready", 2)
    os.kill(job.pid, signal.SIGUSR1)
    assert let_them_save(job, tmp_path).status == 85


def test_kill_after_limits_a_program_that_outlives_its_warned_script(start, saves):
    job = start.spawn("--kill-after=1s", "bash", "-c", "trap 'exit 3' USR1; $0 & wait", saves)
    job.await_output("ready")
    os.kill(job.pid, signal.SIGUSR1)
    assert job.wait().status == 3


def test_a_warning_reaches_a_script_with_two_traps_below_timeout(start):
    script = "trap : EXIT; trap 'kill $!; exit 85' USR1; sleep 600 & echo ready; wait"
    job = start.spawn("timeout", 600, "bash", "-c", script)
    job.await_output("ready")
    os.kill(job.pid, signal.SIGUSR1)
    assert job.wait().status == 85


def test_a_program_in_the_background_of_a_rank_that_is_gone_saves_too(start, saves, tmp_path):
    job = start.spawn("-n", 2, "sh", "-c", "timeout 600 $0 &", saves)
    job.await_output("waiting for process")
    os.kill(job.pid, signal.SIGTERM)
    assert let_them_save(job, tmp_path).status == 143


@pytest.mark.parametrize("again", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_further_signal_shortens_nothing(launcher, saves, tmp_path, again):
    job = launcher.spawn("-n", 2, saves)
    job.await_output("ready", 2)
    os.kill(job.pid, signal.SIGTERM)
    job.await_output("saving", 2)
    os.kill(job.pid, again)
    assert let_them_save(job, tmp_path).status == 85


def test_a_first_sigterm_still_reaches_a_program_that_has_ignored_ctrl_c(start, saves, tmp_path):
    job = start.spawn("-n", 2, "sh", "-c", "trap '' INT; exec $0", saves)
    job.await_output("ready", 2)
    os.kill(job.pid, signal.SIGINT)
    job.await_output("press Ctrl-C again")
    os.kill(job.pid, signal.SIGTERM)
    assert let_them_save(job, tmp_path).status == 85


@pytest.mark.parametrize("wrapper", ["exec", "timeout-in-a-script"])
def test_a_manager_that_signals_every_process_is_not_echoed(start, saves, tmp_path, wrapper):
    job = start.spawn("-n", 2, "bash", "-c", WRAPPERS[wrapper], "-", saves, env={"PBS_JOBID": 1})
    job.await_output("ready", 2)
    spared = set(job.running(saves)) - {p for p in job.running(saves) if children(p)}
    spared |= set(job.running("/usr/bin/timeout"))
    for pid in [job.pid, *descendants(job.pid)]:
        if pid not in spared:
            os.kill(pid, signal.SIGTERM)
    let_them_save(job, tmp_path)


def test_a_signal_to_both_of_upmis_processes_reaches_each_rank_once(start, saves, tmp_path):
    job = start.spawn("-n", 2, saves)
    job.await_output("ready", 2)
    start.place.control("kill", "-TERM", job.pid, *children(job.pid))
    let_them_save(job, tmp_path)


def test_ctrl_c_does_not_wait_for_a_background_job_that_ignores_it(start):
    job = start.spawn("--kill-after=60m", "sh", "-c", "sh -c 'echo up; exec sleep 600' & wait")
    job.await_output("up")
    os.kill(job.pid, signal.SIGINT)
    assert job.wait().status == 130


@pytest.mark.slow
def test_a_data_loaders_workers_live_on(start, tmp_path):
    peers.need_extra("torch")
    (tmp_path / "train.py").write_text(
        "import signal, torch\n"
        "stop = []\n"
        "signal.signal(signal.SIGTERM, lambda *_: stop.append(True))\n"
        "batches = iter(torch.utils.data.DataLoader(range(10**9), num_workers=1))\n"
        "print('ready', next(batches))\n"
        "while not stop: next(batches)\n"
        "print('saved', len([next(batches) for _ in range(100)]))\n"
    )
    job = start.spawn("--torch", "-n", 2, "/usr/bin/python3", "train.py")
    job.await_output("ready", 2)
    os.kill(job.pid, signal.SIGTERM)
    assert job.wait().stdout.count("saved 100") == 2


@pytest.mark.parametrize("mpi", ["mpich", "openmpi", "mpich5", "openmpi5", "mvapich", "intel"])
class TestSurvivorsThatFinalize:
    @pytest.mark.parametrize("hosts_", [(), ("--launcher=local", "-H", "a,b")], ids=["one", "two"])
    def test_do_not_sit_out_the_grace(self, start, build_for, mpi, tmp_path, hosts_):
        program = build_for(mpi, "mpi_checkpoint.c")
        wrapper = "bash", "-c", WRAPPERS["timeout-in-a-script"], "-"
        job = start.spawn("--grace=60m", *hosts_, "-n", 3, *wrapper, program, 1, "crash")
        job.await_output("ready", 3)
        (tmp_path / "crash").touch()
        result = job.wait()
        assert (result.status, blamed(result), result.stdout.count("saved")) == (3, 2, 2)


@pytest.mark.slow
def test_a_survivor_that_speaks_no_pmi_has_all_of_the_grace(start, saves, tmp_path):
    fails = "sh", "-c", "until [ -e fail ]; do sleep 0.02; done; exit 3"
    job = start.spawn("--grace=60m", *fails, ":", "sh", "-c", "$0; true", saves)
    job.await_output("ready")
    (tmp_path / "fail").touch()
    assert not poll(lambda: job.process.poll() is not None, 7), "a look has ended the grace"
    assert let_them_save(job, tmp_path, 1).status == 3


def test_a_survivor_that_outlives_its_wrapper_is_not_said_to_have_exited(start, probe):
    fails = "[ $UPMI_RANK = 1 ] || { until [ -e ready ]; do sleep 0.02; done; exit 3; }"
    script = f"{fails}; timeout 600 {probe} catch=15 stamp=ready hold; true"
    result = start.run("--grace=1s", "-n", 2, "bash", "-c", script)
    assert "killed rank 1" in result.stderr and "within --grace" not in result.stderr


class TestUnderSlurm:
    """proctrack/linuxproc signals every process. pgid, like cgroup, signals only the tasks."""

    @pytest.fixture(params=["linuxproc", "pgid"])
    def slurm(self, request, cluster):
        return cluster("with-slurm", "-N", 2, "-c", f"ProctrackType=proctrack/{request.param}")

    @pytest.fixture
    def submit(self, slurm, upmi, compile_mpi, tmp_path):
        def submit(nodes, script):
            program = compile_mpi("mpich", "mpi_checkpoint.c")
            (tmp_path / "job").write_text(f"#!/bin/bash\n{script.format(upmi, program)}\n")
            argv = "sbatch", "--parsable", f"-N{nodes}", "-n2", "--output=log", "job"
            job = slurm.control(*argv).strip()
            log = tmp_path / "log"
            eventually(lambda: log.exists() and log.read_text().count("ready") == 2, "the ranks")
            return job

        return submit

    @staticmethod
    def signals_seen(slurm):
        eventually(lambda: not slurm.control("squeue", "-h"), "the job to end", 60)
        return [(slurm.folder / f"state.{rank}").read_text().split()[1] for rank in (0, 1)]

    @pytest.mark.parametrize("nodes", [1, 2])
    def test_a_warning_reaches_each_rank_once(self, slurm, submit, nodes):
        slurm.control("scancel", "--signal=USR1", submit(nodes, "{} start {} 2"))
        assert self.signals_seen(slurm) == ["1", "1"]

    @pytest.mark.parametrize("nodes", [1, 2])
    def test_a_warning_spares_a_program_in_a_wrapper(self, slurm, submit, tmp_path, nodes):
        script = "{} start bash -c '$0 2; exit $?' {}; echo status $?"
        slurm.control("scancel", "--signal=USR1", submit(nodes, script))
        assert self.signals_seen(slurm) == ["1", "1"]
        assert "status 85" in (tmp_path / "log").read_text()

    @pytest.mark.parametrize("nodes", [1, 2])
    @pytest.mark.parametrize("script", ["exec {} start {} 2", "{} start {} 2; true"])
    def test_ranks_save_when_the_job_is_ended(self, slurm, submit, nodes, script):
        slurm.control("scancel", submit(nodes, script))
        assert self.signals_seen(slurm) == ["1", "1"]

    @pytest.mark.parametrize("slurm", ["linuxproc"], indirect=True)
    def test_a_step_may_be_stopped_and_continued(self, slurm, submit, tmp_path):
        step = submit(2, "{} start {} 0; echo status $?") + ".0"
        slurm.control("scancel", "--signal=STOP", step)
        eventually(lambda: "has not heard" in (tmp_path / "log").read_text(), "the notice")
        slurm.control("scancel", "--signal=CONT", step)
        eventually(lambda: "again" in (tmp_path / "log").read_text(), "the step to answer")
        slurm.control("scancel", "--signal=USR1", step)
        assert self.signals_seen(slurm) == ["1", "1"]
        assert "status 85" in (tmp_path / "log").read_text()


def test_on_one_slurm_node_ranks_keep_what_the_script_has_narrowed(slurm, upmi, tmp_path):
    show = "echo $CUDA_VISIBLE_DEVICES $(nproc) $SLURM_STEP_ID"
    line = f"--wrap=CUDA_VISIBLE_DEVICES=1 taskset -c 0 {upmi} start -n 1 sh -c '{show}'"
    assert slurm.run("sbatch", "--wait", "--gpus=2", "--output=log", line).status == 0
    assert (tmp_path / "log").read_text() == "1 1 0\n"


@pytest.mark.parametrize("feed", ["{} <list", "cat list | {}"])
def test_on_one_slurm_node_ranks_take_no_input_that_they_do_not_read(slurm, upmi, tmp_path, feed):
    (tmp_path / "list").write_text("a\nb\nc\n")
    reader = f"{upmi} start -n 1 sh -c 'read y; printf $y'"
    loop = f"{{ read x; {upmi} start -n 1 echo $x; {reader}; cat; }}"
    argv = "sbatch", "--wait", "--output=log", "--wrap=" + feed.format(loop)
    assert slurm.run(*argv).status == 0
    assert (tmp_path / "log").read_text() == "a\nbc\n"
