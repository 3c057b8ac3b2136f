"""Spare hosts take the place of hosts that are lost, keep failing, or fail the health check."""

import json
import os
import re
import signal
import time

import pytest

from harness import alive, eventually, is_idle, parent, proc
from messages import said, sorted_lines
from places import Launcher, descendants
from test_held_up_broker import held_up
from test_restarts import RESTARTS, first_then, restarts
from test_torch import MEET, PYTHON

# Holds its rank's lock for as long as it lives, so a second process of that rank would notice. The
# first attempt never ends by itself, and takes all of any grace.
RANK = """
exec 9>lock.$UPMI_RANK
flock -n 9 || echo "two processes of rank $UPMI_RANK"
trap '' TERM
echo "attempt $UPMI_RESTART_COUNT rank $UPMI_RANK on ${HOST_NAME:-$(hostname)} below $PPID"
[ "$UPMI_RESTART_COUNT" != 0 ] || until [ -e "fail.$UPMI_RANK" ]; do sleep 0.05; done
[ "$UPMI_RESTART_COUNT" != 0 ]
"""
LOCKING = "sh", "-c", RANK


def homes(text, attempt):
    """The hosts of that attempt, by rank."""
    assert "two processes" not in text
    found = re.findall(rf"^attempt {attempt} rank (\d+) on (\S+)", text, re.M)
    return " ".join(host for _, host in sorted(found))


def supervisors(job, count):
    job.await_output("attempt 0", count)
    return {host: int(pid) for host, pid in re.findall(r"on (\S+) below (\d+)", job.stdout)}


@pytest.fixture
def simulated(here, upmi, script):
    """Made-up hosts, which know their names, count their logins, and outlive those logins."""
    login = script(
        "login",
        'echo "$1" >>logins; [ ! -e "down.$1" ] || exit 1; echo $$ >"login.$1"\n'
        'exec 3<&0; HOST_NAME=$1 setsid sh -c "$2" <&3 & wait',
    )
    return Launcher(here, upmi, "start", f"--ssh={login}", *RESTARTS)


def logins(folder):
    return " ".join(sorted((folder / "logins").read_text().split()))


def fails_on(*hosts):
    show = 'echo "attempt $UPMI_RESTART_COUNT rank $UPMI_RANK on $HOST_NAME"'
    meet = "touch up.$UPMI_RESTART_COUNT.$UPMI_RANK; "
    meet += "until [ $(ls up.$UPMI_RESTART_COUNT.* | wc -l) = $UPMI_SIZE ]; do sleep 0.02; done"
    return "sh", "-c", f"{show}; {meet}; case $HOST_NAME in {'|'.join(hosts)}) exit 3; esac"


class TestBlame:
    @pytest.mark.sanitized
    def test_a_host_that_fails_twice_is_replaced_with_no_new_login(self, simulated, tmp_path):
        result = simulated.run("-H", "a:2,b:2,c:2,d:2", "--report=report", "-n", 6, *fails_on("b"))
        assert result.status == 0
        assert restarts(result) == [
            "upmi: restarting (1 of 3)",
            "upmi: restarting (2 of 3); d replaces b, which has failed twice",
        ]
        assert [homes(result.stdout, n) for n in (1, 2)] == ["a a b b c c", "a a d d c c"]
        assert logins(tmp_path) == "a b c d"
        ranks = json.loads((tmp_path / "report").read_text())["ranks"]
        assert "".join(rank["host"] for rank in ranks) == "aaddcc"

    def test_with_no_spare_left_it_is_tried_again(self, simulated):
        result = simulated.run("-H", "a,b,c", "--max-restarts=5", "-n", 2, *fails_on("a", "c"))
        assert result.status == 3
        assert [homes(result.stdout, n)[0] for n in range(6)] == list("aacccc")

    def test_hosts_that_take_turns_stay(self, simulated):
        rank = "echo $HOST_NAME; [ $UPMI_RANK != $((UPMI_RESTART_COUNT % 2)) ]"
        result = simulated.run("-H", "a,b,c", "-n", 2, "sh", "-c", rank)
        assert result.status == 1 and set(result.stdout.split()) == {"a", "b"}

    def test_a_spare_with_too_few_slots_is_passed_over(self, simulated):
        result = simulated.run("-H", "a:2,small:1,c:2", "-n", 2, *fails_on("a"))
        assert (result.status, homes(result.stdout, 2)) == (0, "c c")

    def test_torch_ranks_keep_their_group_and_meet_on_the_spare(self, hosts, upmi):
        rank = "echo $RANK $GROUP_RANK $(hostname) $MASTER_ADDR"
        rank = f"[ $(hostname) != node1 ] && if [ $UPMI_RESTART_COUNT = 2 ]; then {rank}; fi"
        options = "--torch", "-H", "node1,node2,node3", "-n", 2
        result = hosts.run(upmi, "start", *RESTARTS, *options, "sh", "-c", rank)
        assert sorted_lines(result) == ["0 0 node3 192.0.2.13", "1 1 node2 192.0.2.13"]


class TestLoss:
    @pytest.mark.sanitized
    @pytest.mark.parametrize("part", ["front", "supervisor"])
    @pytest.mark.parametrize("victim", ["a", "b", "c"], ids=["first", "inner", "last"])
    def test_a_killed_broker_cuts_off_no_host_below_it(self, simulated, tmp_path, victim, part):
        options = "--fanout=1", "--host-timeout=1h", "-H", "a,b,c,d"
        job = simulated.spawn(*options, "-n", 3, *LOCKING)
        supervisor = supervisors(job, 3)[victim]
        os.kill(supervisor if part == "supervisor" else parent(supervisor), signal.SIGKILL)
        result = job.wait()
        assert (result.status, homes(result.stdout, 1)) == (0, "a b c".replace(victim, "d"))
        (line,) = restarts(result)
        assert line == f"upmi: restarting (1 of 3); d replaces {victim}, which was lost"
        assert logins(tmp_path) == "a b c d"

    def test_linking_the_hosts_anew_loses_no_message(self, simulated, need, tmp_path):
        """A thread writes the notice of the restart, just while the new tree is being made."""
        need("strace")
        delays = "-einject=write:delay_enter=100ms", "-einject=dup2:delay_exit=400ms"
        slowed = "strace", "-fqq", "-o/dev/null", f"-P{tmp_path}/err", "-etrace=write,dup2", *delays
        job = *simulated.words, "-H", "a,b", "-n", 1, "sh", "-c", "[ $HOST_NAME = b ]"
        with open(tmp_path / "err", "w") as stderr:
            assert simulated.place.run(*slowed, *job, stderr=stderr).status == 0
        assert "restarting (2 of 3); b replaces a" in (tmp_path / "err").read_text()

    def test_with_no_spare_left_it_ends_the_job(self, simulated, tmp_path):
        job = simulated.spawn("--report=report", "-H", "a,b", "-n", 2, *LOCKING)
        os.kill(supervisors(job, 2)["b"], signal.SIGKILL)
        result = job.wait()
        assert (result.status, restarts(result)) == (1, [])
        assert "not restarting: b was lost, and no spare host is left" in result.stderr
        verdict = json.loads((tmp_path / "report").read_text())["verdict"]
        assert (verdict["cause"], verdict["host"]) == ("host_lost", "b")

    def test_a_host_that_was_replaced_for_failing_is_the_last_resort(self, simulated):
        rank = "echo $HOST_NAME; case $UPMI_RESTART_COUNT in "
        rank += "[01]) exit 3;; 2) kill -9 $PPID; sleep 600; esac"
        result = simulated.run("-H", "a,b", "-n", 1, "sh", "-c", rank)
        assert result.status == 0 and result.stdout.endswith("a\n")
        assert restarts(result)[2].endswith("a replaces b, which was lost")

    @pytest.mark.parametrize("part", ["front", "supervisor"])
    def test_a_lost_spare_ends_nothing_and_is_not_used(self, simulated, tmp_path, part):
        job = simulated.spawn("-H", "a,b,c", "-n", 1, *LOCKING)
        victim = supervisors(job, 1)["a"]
        family = descendants(int((tmp_path / "login.b").read_text()))
        front, supervisor = (pid for pid in family if b"upmi" in proc(pid, "comm"))
        os.kill(front if part == "front" else supervisor, signal.SIGKILL)
        job.await_output("it had no rank, so the job goes on")
        os.kill(victim, signal.SIGKILL)
        result = job.wait()
        assert (result.status, homes(result.stdout, 1)) == (0, "c")

    @pytest.mark.parametrize("is_down", [False, True], ids=["reopened", "replaced"])
    def test_a_login_that_has_ended_meanwhile(self, simulated, tmp_path, is_down):
        job = simulated.spawn("-H", "a,b,c,d", "-n", 2, *LOCKING)
        victim = supervisors(job, 2)["a"]
        if is_down:
            (tmp_path / "down.b").touch()
        login = int((tmp_path / "login.b").read_text())
        os.kill(login, signal.SIGKILL)
        eventually(lambda: not os.path.exists(f"/proc/{login}"), "the launcher to reap the login")
        os.kill(victim, signal.SIGKILL)
        result = job.wait()
        assert (result.status, homes(result.stdout, 1)) == (0, "c d" if is_down else "c b")
        assert logins(tmp_path) == "a b b c d"

    def test_a_host_that_cannot_be_reached_at_launch_is_replaced(self, simulated, tmp_path):
        for host in "ac":
            (tmp_path / f"down.{host}").touch()
        result = simulated.run("-H", "a,b,c,d", "-n", 2, *fails_on("none"))
        assert (result.status, homes(result.stdout, 0)) == (0, "d b")
        assert "cannot start a broker on a" in result.stderr and not restarts(result)

    def test_so_are_two_whose_logins_end_at_the_same_moment(self, start, script, tmp_path):
        login = script(
            "login",
            'case $1 in a | c) echo $$ >"pid.$1"; while :; do sleep 0.05; done;; esac\n'
            'HOST_NAME=$1 exec sh -c "$2"',
        )
        options = f"--ssh={login}", *RESTARTS, "--connect-timeout=1h", "-H", "a,b,c,d"
        job = start.spawn(*options, "-n", 2, *fails_on("none"))
        files = [tmp_path / f"pid.{host}" for host in "ac"]
        eventually(lambda: all(each.exists() and each.read_text() for each in files), "the logins")
        doomed = [int(each.read_text()) for each in files]
        launcher = parent(doomed[0])
        os.kill(launcher, signal.SIGSTOP)
        for pid in doomed:
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: not any(map(alive, doomed)), "the logins to end")
        os.kill(launcher, signal.SIGCONT)
        result = job.wait()
        assert (result.status, homes(result.stdout, 0)) == (0, "d b")

    def test_with_too_few_hosts_at_launch_nothing_starts(self, simulated, tmp_path):
        for host in "ac":
            (tmp_path / f"down.{host}").touch()
        result = simulated.run("-H", "a,b,c", "-n", 2, "echo", "ran")
        assert (result.status, result.stdout) == (1, "")

    @pytest.mark.slow
    def test_a_silent_spare_does_not_hold_up_a_success(self, simulated, tmp_path):
        rank = "sh", "-c", "echo up; until [ -e go ]; do sleep 0.05; done"
        job = simulated.spawn("--host-timeout=1h", "-H", "a,b", "-n", 1, *rank)
        job.await_output("up")
        family = descendants(int((tmp_path / "login.b").read_text()))
        _, supervisor = (pid for pid in family if b"upmi" in proc(pid, "comm"))
        eventually(lambda: is_idle(supervisor), "the spare to have begun the run")
        os.kill(supervisor, signal.SIGSTOP)
        (tmp_path / "go").touch()
        assert job.process.wait(60) == 0
        os.kill(supervisor, signal.SIGCONT)
        assert "it had no rank" in job.wait().stderr

    def test_after_the_ranks_have_succeeded_nothing_runs_again(self, simulated):
        rank = 'echo "on $HOST_NAME below $PPID"; sleep 600 &'
        job = simulated.spawn("-H", "a,b,c", "-n", 2, "sh", "-c", rank)
        job.await_output("holds the output")
        os.kill(int(re.search(r"on b below (\d+)", job.stdout)[1]), signal.SIGKILL)
        result = job.wait()
        assert (result.status, len(result.stdout.splitlines())) == (1, 2)
        assert "not restarting: all ranks had already succeeded" in result.stderr

    @pytest.fixture
    def haltable(self, here, upmi, script, need):
        """Each host has a process 1, which sends SIGTERM to all others when it is told to."""
        need("root", "namespaces")
        wait = 'while [ ! -e "halt.$HOST_NAME" ] && kill -0 $! 2>/dev/null; do sleep 0.05; done'
        # As in systemd's last sweep, no process acts before all have the signal.
        halt = "all=$(cd /proc; echo [1-9]*); for s in STOP TERM CONT; do kill -$s $all; done; wait"
        init = script("init", f'exec 3<&0; sh -c "exec $1" <&3 & {wait}; {halt}')
        login = script("login", f'HOST_NAME=$1 exec unshare --pid --fork --mount-proc {init} "$2"')
        return Launcher(here, upmi, "start", f"--ssh={login}", *RESTARTS)

    def test_a_shutdown_during_the_health_check_fails_no_other_host(self, haltable, tmp_path):
        check = "--health-check=[ -e halt.a ] || { echo busy; sleep 600; }"
        job = haltable.spawn("-H", "a,b,c", check, "-n", 2, "sh", "-c", "echo $HOST_NAME")
        job.await_output("busy", 3)
        (tmp_path / "halt.a").touch()
        result = job.wait()
        assert (result.status, sorted_lines(result)) == (0, ["b", "c"])

    def test_a_host_that_shuts_down_is_lost(self, haltable, tmp_path):
        rank = "trap ': >saved.$HOST_NAME; exit' TERM; echo $HOST_NAME; "
        rank += "while [ $UPMI_RESTART_COUNT = 0 ]; do sleep 0.05; done"
        job = haltable.spawn("-H", "a,b,c,d", "-n", 2, "bash", "-c", rank)
        job.await_output("\n", 2)
        (tmp_path / "halt.c").touch()
        job.await_output("it had no rank, so the job goes on")
        (tmp_path / "halt.a").touch()
        result = job.wait()
        assert (result.status, sorted_lines(result)) == (0, ["a", "b", "b", "d"])
        assert sorted(path.name for path in tmp_path.glob("saved.*")) == ["saved.a", "saved.b"]
        assert "upmi: lost broker 1 on a: its host is shutting down" in said(result)

    def test_brokers_of_another_launcher_cannot_be_replaced(self, start, upmi, probe):
        brokers = "-n", 3, "--keep-going", upmi, "broker"
        job = start.spawn(*brokers, *RESTARTS, "-n", 3, probe, "up", "hold")
        os.kill(job.await_ranks(3)[2].supervisor, signal.SIGKILL)
        result = job.wait()
        assert result.status != 0 and not restarts(result)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_to_the_brokers_alone_ends_the_job_between_attempts(simulated, number):
    """That is how a scheduler signals a step."""
    options = "--max-restarts=9", "--restart-interval=1h", "-H", "a,b"
    job = simulated.spawn(*options, "-n", 1, "sh", "-c", "echo $PPID; exit 3")
    job.await_output("restarting (2 of 9)")
    os.kill(int(job.stdout.split()[0]), number)
    result = job.wait()
    assert (result.status, len(result.stdout.split())) == (128 + number, 2)


@pytest.mark.slow
class TestOldRanksAreDeadFirst:
    @pytest.mark.parametrize("fanout", [1, 4])
    def test_on_a_host_that_is_cut_off(self, cluster, upmi, fanout):
        hosts = cluster("with-hosts", 4)
        options = "--host-timeout=3s", "--grace=2s", f"--fanout={fanout}", "-H", "node1,node2,node3"
        job = hosts.spawn(upmi, "start", *RESTARTS, *options, "-n", 2, *LOCKING)
        supervisors(job, 2)
        hosts.control("hostctl", "cut", "node1")
        assert job.process.wait(90) == 0
        assert homes(job.stdout, 1) == "node3 node2"
        eventually(lambda: not job.running(f"{upmi}-broker"), "the far side to exit")

    @pytest.mark.parametrize("how", ["stopped", "held up"])
    def test_on_a_host_whose_broker_cannot_kill_them(self, simulated, tmp_path, how):
        job = simulated.spawn("--host-timeout=3s", "--fanout=1", "-H", "a,b,c", "-n", 2, *LOCKING)
        victim = supervisors(job, 2)["a"]
        if how == "stopped":
            os.kill(victim, signal.SIGSTOP)
        else:
            with held_up(victim):
                job.await_output("attempt 1", 2)
        result = job.wait()
        assert (result.status, homes(result.stdout, 1)) == (0, "c b")

    @pytest.fixture
    def waiting(self, simulated, tmp_path):
        """A job whose restart waits for a stopped supervisor, and that supervisor."""
        job = simulated.spawn("--host-timeout=1h", "-H", "a,b,c", "-n", 2, *LOCKING)
        victim = supervisors(job, 2)["a"]
        os.kill(victim, signal.SIGSTOP)
        (tmp_path / "fail.1").touch()
        job.await_output("for an answer from a, or until the old ranks there are certain")
        return job, victim

    def test_the_wait_is_explained_and_can_be_interrupted(self, waiting):
        job, victim = waiting
        os.kill(job.pid, signal.SIGTERM)
        assert job.process.wait(60) == 1
        os.kill(victim, signal.SIGCONT)
        assert "attempt 1" not in job.wait().stdout

    def test_a_host_that_answers_within_the_host_timeout_stays(self, waiting):
        job, victim = waiting
        os.kill(victim, signal.SIGCONT)
        result = job.wait()
        assert (result.status, homes(result.stdout, 1)) == (0, "a b")

    def test_a_suspended_job_loses_no_host(self, simulated, tmp_path):
        """The job has to stay stopped for longer than any lease, so only time can end that wait."""
        job = simulated.spawn("--host-timeout=3s", "-H", "a,b,c", "-n", 2, *LOCKING)
        supervisors(job, 2)
        stopped = [pid for pid in job.members() if b"upmi" in proc(pid, "comm")]
        for pid in stopped:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(8)
        for pid in stopped:
            os.kill(pid, signal.SIGCONT)
        (tmp_path / "fail.1").touch()
        result = job.wait()
        assert (result.status, homes(result.stdout, 1)) == (0, "a b")


class TestUnderSlurm:
    @pytest.fixture
    def job(self, slurm, upmi):
        allocation = "salloc", "--quiet", "--no-kill", "-N4", "--ntasks-per-node=1"
        options = "--fanout=1", "--host-timeout=1h", "-n", 3
        return slurm.spawn(*allocation, upmi, "start", *RESTARTS, *options, *LOCKING)

    def test_a_failed_job_runs_again_in_the_same_step(self, job, tmp_path):
        before = supervisors(job, 3)
        (tmp_path / "fail.1").touch()
        result = job.wait()
        assert (result.status, homes(result.stdout, 1)) == (0, "node0 node1 node2")
        assert set(re.findall(r"below (\d+)", result.stdout)) == set(map(str, before.values()))

    def test_a_killed_broker_does_not_cancel_the_step(self, job, slurm):
        slurm.control("kill", "-KILL", supervisors(job, 3)["node1"])
        result = job.wait()
        assert (result.status, homes(result.stdout, 1)) == (0, "node0 node3 node2")

    def test_nor_does_a_node_that_slurm_takes_down(self, job, slurm):
        # Slurm kills the rank first, which a running supervisor could report as a mere crash.
        slurm.control("kill", "-STOP", supervisors(job, 3)["node1"])
        slurm.control("scontrol", "update", "nodename=node1", "state=down", "reason=test")
        result = job.wait()
        assert (result.status, homes(result.stdout, 1)) == (0, "node0 node3 node2")

    @pytest.mark.parametrize("kind", ["mpi", "torch"])
    def test_the_ranks_meet_again_when_rank_0_has_moved(self, slurm, upmi, compile_mpi, kind):
        if kind == "mpi":
            options, program = [], f"{compile_mpi('mpich', 'mpi_steps.c')} hello"
        else:
            options, program = ["--torch"], f"{PYTHON} -c '{MEET}'"
        first = "[ $UPMI_RANK != 0 ] || kill -KILL $PPID; sleep 600"
        rank = first_then(first, f"{program} && echo $UPMI_RANK $SLURMD_NODENAME >&2")
        allocation = "salloc", "--quiet", "--no-kill", "-N3", "--ntasks-per-node=1"
        result = slurm.run(*allocation, upmi, "start", *RESTARTS, *options, "-n", 2, *rank)
        assert result.status == 0 and {"0 node2", "1 node1"} <= set(result.stderr.splitlines())

    @pytest.mark.parametrize("name", ["TERM", "USR1"])
    def test_the_schedulers_signal_ends_the_job_for_good(self, slurm, upmi, name):
        # Slurm signals the ranks before their supervisors, so the ranks take a moment to save.
        rank = f"trap 'sleep 1; exit 3' {name}; echo ready $SLURM_JOB_ID; "
        rank += "while :; do sleep 0.05; done"
        launch = upmi, "start", *RESTARTS, "-n", 2, "bash", "-c", rank
        job = slurm.spawn("salloc", "--quiet", "-N2", "--ntasks-per-node=1", *launch)
        job.await_output("ready", 2)
        slurm.control("scancel", f"--signal={name}", job.stdout.split()[1])
        result = job.wait()
        assert result.status != 0 and not restarts(result)


class TestHealthCheck:
    @pytest.mark.sanitized
    def test_a_host_gets_ranks_only_once_it_has_passed(self, simulated):
        check = "--health-check=echo $HOST_NAME $LEVEL; [ $HOST_NAME != b ] && [ $HOST_NAME != c ]"
        options = "--max-restarts=0", "-x", "LEVEL=deep", "-H", "a,b,c,d"
        result = simulated.run(*options, check, "-n", 2, "sh", "-c", "echo $UPMI_RANK $HOST_NAME")
        assert (result.status, sorted_lines(result)) == (0, ["0 a", "1 d"])
        assert result.stderr.count("health check on d: d deep\n") == 1
        why = "failed the health check (it exited with status 1)"
        assert f"upmi: d replaces b, which {why}" in said(result)

    def test_it_runs_again_before_each_attempt(self, simulated):
        rank = "echo $HOST_NAME; [ $HOST_NAME != a ] || { touch broken.a; exit 3; }"
        check = "--health-check=[ ! -e broken.$HOST_NAME ]"
        result = simulated.run("-H", "a,b", check, "-n", 1, "sh", "-c", rank)
        assert (result.status, result.stdout, len(restarts(result))) == (0, "a\nb\n", 1)

    def test_a_check_that_hangs_has_failed(self, simulated):
        check = "--health-check=[ $HOST_NAME != a ] || sleep 600", "--health-timeout=3s"
        result = simulated.run("-H", "a,b", *check, "-n", 1, "sh", "-c", "echo $HOST_NAME")
        assert (result.status, result.stdout) == (0, "b\n")
        assert "which did not finish the health check within 3 s" in result.stderr

    def test_with_no_healthy_host_nothing_starts(self, launcher, tmp_path):
        options = *RESTARTS, "--report=report", "--health-check=exit 9"
        result = launcher.run(*options, "-n", 2, "echo", "ran")
        assert (result.status, result.stdout) == (1, "")
        assert "failed the health check (it exited with status 9)" in said(result)[-1]
        assert json.loads((tmp_path / "report").read_text())["verdict"]["cause"] == "not_started"

    def test_it_takes_none_of_the_jobs_input_or_output(self, launcher, tmp_path):
        options = "--health-check=cat; echo fine", "--output-dir=logs"
        result = launcher.run(*options, "-n", 1, "cat", input="data\n")
        assert (result.status, result.stdout) == (0, "")
        assert (tmp_path / "logs/0.out").read_text() == "data\n"

    def test_a_signal_ends_it(self, simulated):
        check = "--health-check=echo busy; sleep 600"
        job = simulated.spawn("-H", "a,b", check, "-n", 1, "echo", "ran")
        job.await_output("busy", 2)
        os.kill(job.pid, signal.SIGTERM)
        result = job.wait()
        assert (result.status, result.stdout) == (143, "") and "replaces" not in result.stderr
