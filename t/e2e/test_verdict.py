"""When a job ends, who is blamed and what the status is: the same on one host and on many."""

import json
import os
import signal

import pytest

from harness import alive, eventually
from messages import blamed, cause, replies, said, sorted_lines
from places import ranks_up


def test_a_healthy_job_says_nothing(launcher, probe):
    result = launcher.run("-n", 5, probe, "init", "exchange", "barrier=20", "finalize")
    assert (result.status, result.stdout, result.stderr) == (0, "", "")


def test_ranks_need_not_use_pmi(launcher):
    result = launcher.run("-n", 4, "echo", "hello")
    assert (result.status, result.stdout, result.stderr) == (0, "hello\n" * 4, "")


@pytest.mark.parametrize("code, status", [(7, 7), (0, 0), (256, 1), (263, 7), (-3, 253)])
def test_an_abort_gives_its_code_modulo_256(start, probe, code, status):
    result = start.run("-n", 4, probe, "init", f"2:abort={code}", "2:hold", "barrier")
    assert (result.status, blamed(result)) == (status, 2)
    assert f"code {code}" in cause(result)


def test_an_abort_without_a_code_gives_1(start, probe):
    result = start.run("-n", 2, probe, "init", "1:send=cmd=abort\n", "hold")
    assert (result.status, blamed(result)) == (1, 1)


def test_an_abort_kills_without_waiting_for_any_timer(launcher, probe):
    steps = "ignore=15", "ignore=2", "init", "barrier", "2:abort=7", "hold"
    assert launcher.run("--kill-after=60m", "-n", 4, probe, *steps).status == 7


def test_a_rank_may_abort_from_inside_a_barrier(launcher, probe):
    result = launcher.run("-n", 4, probe, "init", "2:send=cmd=barrier_in\n", "2:abort=9", "hold")
    assert (result.status, blamed(result)) == (9, 2)


def test_the_verdict_names_the_cause_then_the_ranks_that_waited(launcher, probe, tmp_path):
    abort = '2:send=cmd=abort exitcode=1 message=no address on interface "ib0"\n'
    steps = "init", "^2:send=cmd=barrier_in\n", "up", "2:await=go", abort, "hold"
    job = launcher.spawn("-n", 4, probe, *steps)
    host = job.await_ranks(4)[2].host
    (tmp_path / "go").touch()
    first, second = said(job.wait())
    assert first == f'upmi: rank 2 on {host} aborted with code 1: no address on interface "ib0"'
    assert second == "upmi: killed ranks 0-1,3, which were waiting in barrier 1"


def test_the_last_words_of_a_rank_come_before_the_verdict(launcher, probe):
    result = launcher.run("-n", 4, probe, "init", "3:say=last-words", "3:abort=7", "hold")
    assert result.stderr.splitlines()[0] == "last-words"


def test_control_characters_in_an_abort_message_are_escaped(launcher, probe):
    abort = "1:send=cmd=abort exitcode=4 message=red\x1b[31m\rbell\a end\n"
    result = launcher.run("-n", 2, probe, "init", abort, "hold")
    assert "red" in cause(result) and "end" in cause(result)
    assert not set(result.stderr) & set("\x1b\r\a")


def test_lines_after_an_abort_are_not_parsed(start, probe):
    abort = "1:send=cmd=abort exitcode=5 message=Fatal error\nerror stack:\nMPI_Send\n"
    result = start.run("-n", 2, probe, "init", abort, "1:signal=11", "hold")
    assert (result.status, blamed(result)) == (5, 1)


@pytest.mark.parametrize("fault, status", [("exit=3", 3), ("signal=6", 134)])
def test_a_failing_rank_ends_the_job_though_nobody_waits(launcher, probe, fault, status):
    result = launcher.run("-n", 4, probe, f"3:{fault}", "hold")
    assert (result.status, blamed(result)) == (status, 3)


def test_exit_0_without_finalize_names_the_way_out(launcher, probe):
    result = launcher.run("-n", 4, probe, "init", "2:exit=0", "hold")
    assert (result.status, blamed(result)) == (1, 2)
    assert "--keep-going" in result.stderr


def test_a_lone_rank_need_not_finalize(start, probe):
    assert start.run("-n", 1, probe, "init", "barrier").status == 0


@pytest.mark.parametrize("departure", ["exit=0", "init finalize hold", "init close hold"])
@pytest.mark.parametrize("first", ["deserter", "waiter"])
def test_a_barrier_that_cannot_complete_ends_the_job(launcher, probe, departure, first):
    """The two are on different hosts where there are several. The stamp orders them."""
    *leave, last = (f"3:{step}" for step in departure.split())
    wait = "0:init", "0:send=cmd=barrier_in\n"
    if first == "waiter":
        steps = *wait, "0:stamp=go", "3:await=go", *leave, last
    else:
        steps = *leave, "3:stamp=go", last, "0:await=go", "0:sleep=100", *wait
    result = launcher.run("-n", 4, probe, *steps, "hold")
    assert (result.status, blamed(result)) == (1, 3)


def test_the_exit_status_is_a_better_cause_than_the_closed_socket(launcher, probe):
    steps = "init", "2:sleep=100", "2:close", "2:exit=5", "barrier"
    result = launcher.run("-n", 4, probe, *steps)
    if result.status == 1:  # The rank has 250 ms to exit, which a busy machine may not give it.
        result = launcher.run("-n", 4, probe, *steps)
    assert (result.status, blamed(result)) == (5, 2)


def test_a_closed_socket_is_no_fault_while_nobody_waits(launcher, probe):
    assert launcher.run("-n", 4, probe, "2:close", "sleep=600").status == 0


def test_a_program_that_dies_under_a_living_wrapper_ends_the_job(launcher, probe):
    script = f"{probe} init 2:signal=9 barrier finalize; sleep 600"
    result = launcher.run("-n", 4, "sh", "-c", script)
    assert (result.status, blamed(result)) == (1, 2)


def test_a_wrapper_may_go_on_after_its_program_has_finalized(launcher, probe):
    script = f"{probe} init barrier finalize; sleep 0.4; echo cleaned"
    result = launcher.run("-n", 2, "sh", "-c", script)
    assert (result.status, result.stdout) == (0, "cleaned\n" * 2)


def test_the_rank_that_died_outranks_one_that_aborted_on_losing_it(start, probe, tmp_path):
    """With the supervisor stopped, both events are there when it next looks."""
    job = start.spawn(
        "-n", 4, probe, "init", "up", "0:await=go", "0:abort=9", "0:stamp=sent", "hold"
    )
    victim = job.await_ranks(4)[3]
    os.kill(victim.supervisor, signal.SIGSTOP)
    os.kill(victim.pid, signal.SIGSEGV)
    eventually(lambda: not alive(victim.pid), "rank 3 to die")
    (tmp_path / "go").touch()
    eventually((tmp_path / "sent").exists, "rank 0 to abort")
    os.kill(victim.supervisor, signal.SIGCONT)
    result = job.wait()
    assert (result.status, blamed(result)) == (139, 3)


def test_a_rank_is_judged_on_what_it_sent_before_it_died(start, probe, tmp_path):
    job = start.spawn("-n", 2, probe, "init", "up", "await=go", "send=cmd=finalize\n")
    ranks = job.await_ranks(2)
    os.kill(ranks[0].supervisor, signal.SIGSTOP)
    (tmp_path / "go").touch()
    eventually(lambda: not any(alive(rank.pid) for rank in ranks.values()), "the ranks to exit")
    os.kill(ranks[0].supervisor, signal.SIGCONT)
    assert job.wait().status == 0


@pytest.mark.parametrize(
    "request_, quoted",
    [
        ("hello there\n", "hello there"),
        ("cmd=levitate\n", "levitate"),
        ("cmd=put kvsname=x\n", "cmd=put"),
        ("cmd=barrier_in\ncmd=get_maxes\n", "get_maxes"),
    ],
)
def test_a_bad_request_ends_the_job_and_is_quoted(launcher, probe, request_, quoted):
    result = launcher.run("-n", 4, probe, "init", f"2:send={request_}", "hold")
    assert (result.status, blamed(result)) == (1, 2)
    assert quoted in cause(result)


def test_a_failure_after_finalize_lets_the_others_finish(launcher, probe):
    steps = "init", "barrier", "finalize", "2:exit=3", "sleep=400", "say=saved"
    result = launcher.run("-n", 4, probe, *steps)
    assert (result.status, blamed(result)) == (3, 2)
    assert result.stderr.splitlines().count("saved") == 3
    assert result.stderr.splitlines()[-1].endswith("exited with status 3 after finalizing")


@pytest.mark.parametrize(
    "program, status", [("no-such-program", 127), ("./absent", 127), ("./data", 126), ("./", 126)]
)
def test_a_program_that_cannot_run_gets_one_message(launcher, tmp_path, program, status):
    (tmp_path / "data").write_text("not a program\n")
    result = launcher.run("-n", 8, program)
    assert result.status == status
    assert len([line for line in result.stderr.splitlines() if program in line]) == 1


def test_timeout_ends_a_job_that_runs_too_long(launcher):
    result = launcher.run("--timeout=500ms", "-n", 2, "sleep", 600)
    assert result.status == 124
    assert "--timeout" in result.stderr


@pytest.mark.parametrize("option", ["--timeout", "--barrier-timeout"])
def test_a_timeout_names_the_ranks_that_had_not_arrived(launcher, probe, option):
    steps = "init", "barrier", "2:hold", "3:hold", "5:hold", "barrier"
    result = launcher.run(f"{option}=3s", "-n", 6, probe, *steps)
    assert result.status == 124
    assert "2-3,5" in result.stderr


def test_barrier_timeout_counts_only_while_a_barrier_is_open(launcher, probe):
    steps = "init", "barrier", "sleep=2500", "barrier", "finalize"
    assert launcher.run("--barrier-timeout=2s", "-n", 2, probe, *steps).status == 0


def test_a_bad_option_starts_nothing(launcher, tmp_path):
    assert launcher.run("--timeout=soon", "-n", 2, "touch", "started").status == 2
    assert not (tmp_path / "started").exists()


def test_a_failed_job_takes_its_grandchildren_along(launcher, probe):
    script = f"setsid sleep 600 & (sleep 600 &) ; {probe} init barrier 1:abort=7 hold; sleep 600"
    assert launcher.run("-n", 4, "sh", "-c", script).status == 7


def test_a_successful_job_leaves_its_daemons_alone(launcher, probe):
    job = launcher.spawn("-n", 2, probe, "init", "barrier", "finalize", "detach")
    assert job.process.wait(30) == 0
    eventually(lambda: len(job.members()) == 2, "all but the daemons to go")
    assert len(job.running(probe)) == 2


class TestKeepGoing:
    def test_the_others_outlive_a_failure(self, launcher, probe):
        steps = "init", "barrier", "2:exit=3", "sleep=400", "up", "finalize"
        result = launcher.run("--keep-going", "-n", 4, probe, *steps)
        assert (result.status, blamed(result)) == (3, 2)
        assert set(ranks_up(result.stdout)) == {0, 1, 3}

    def test_exit_0_without_finalize_is_no_fault(self, launcher, probe):
        steps = "init", "barrier", "2:exit=0", "sleep=300", "finalize"
        assert launcher.run("--keep-going", "-n", 4, probe, *steps).status == 0

    def test_waiting_for_the_failed_rank_still_ends_the_job(self, launcher, probe):
        steps = "init", "2:exit=3", "sleep=200", "0:barrier", "hold"
        result = launcher.run("--keep-going", "-n", 4, probe, *steps)
        assert (result.status, blamed(result)) == (3, 2)

    def test_an_abort_still_ends_the_job(self, launcher, probe):
        assert launcher.run("--keep-going", "-n", 4, probe, "init", "2:abort=7", "hold").status == 7


class TestGenerations:
    def test_a_script_may_run_programs_in_a_row(self, launcher, probe):
        program = f"{probe} init exchange finalize"
        result = launcher.run("-n", 4, "sh", "-ec", f"{program}; {program}; {program}; echo done")
        assert (result.status, sorted_lines(result)) == (0, ["done"] * 4)

    def test_each_has_its_own_name_and_store(self, launcher, probe):
        name, get = "ask=cmd=get_my_kvsname", "ask=cmd=get kvsname=@ key=card-1"
        steps = "init", "exchange", name, get, "finalize", "init", "barrier", name, get, "finalize"
        result = launcher.run("-n", 2, probe, *steps)
        old_name, old_card, new_name, new_card = replies(result, 0)
        assert old_name["kvsname"] != new_name["kvsname"] == replies(result, 1)[2]["kvsname"]
        assert old_card["rc"] == "0" != new_card["rc"]

    def test_a_finalize_does_not_doom_a_wait_in_the_next_one(self, launcher, probe):
        steps = "init", "barrier", "finalize", "1:sleep=600", "init", "barrier", "finalize"
        assert launcher.run("-n", 2, probe, *steps).status == 0

    def test_moving_on_dooms_a_wait_in_the_last_one(self, launcher, probe):
        result = launcher.run("-n", 2, probe, "init", "1:finalize", "1:init", "barrier")
        assert (result.status, blamed(result)) == (1, 1)

    def test_an_exit_dooms_a_wait_in_the_next_one(self, launcher, probe):
        steps = "init", "barrier", "finalize", "1:exit=0", "init", "barrier"
        result = launcher.run("-n", 2, probe, *steps)
        assert (result.status, blamed(result)) == (1, 1)

    def test_a_repeated_init_or_finalize_changes_nothing(self, launcher, probe):
        steps = "init", "0:init", "exchange", "1:init", "barrier", "finalize", "0:finalize"
        assert launcher.run("-n", 2, probe, *steps).status == 0


@pytest.mark.parametrize("ending", ["exits", "is killed behind a wrapper"])
def test_the_report_has_each_ranks_peak_memory_and_cpu_time(launcher, tmp_path, ending):
    work = "import time; hoard = b'x' * (200 << 20)\nwhile time.process_time() < 0.3: pass\n"
    work += "open('done', 'w')" + ("" if ending == "exits" else "; time.sleep(600)")
    rank = '[ $UPMI_RANK = 0 ] || { /usr/bin/python3 -c "$1"; exit; }; '
    rank += f"until [ -e done ]; do sleep 0.2; done; exit {int(ending != 'exits')}"
    launcher.run("--report=report", "-n", 2, "sh", "-c", rank, "-", work)
    small, large = json.loads((tmp_path / "report").read_text())["ranks"]
    assert 0 < small["peak_memory"] < 200 << 20 <= large["peak_memory"] < 400 << 20
    assert large["cpu_time"] > 0.25 and 0 <= small["cpu_time"] < large["cpu_time"]
