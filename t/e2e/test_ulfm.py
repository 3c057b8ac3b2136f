"""--with-ft ulfm: Open MPI 5 goes on without dead ranks, and other libraries are refused."""

import json
import re
import signal

import pytest

import harness
from messages import blamed, cause, said, sorted_lines
import peers
from places import Launcher

ULFM = "--with-ft", "ulfm"
TREE = "--launcher=local", "--hosts=a:2,b:1,c:1", "--fanout=1"


@pytest.fixture
def mpi(build_for, job_env):
    # Open MPI's search for other networks sleeps for a second in every MPI_Init.
    job_env["OMPI_MCA_btl"] = "self,sm,tcp"
    return build_for(peers.open_mpi_5(), "mpi_ulfm.c")


@pytest.fixture
def four(here, upmi, mpi):
    """Four ranks of mpi_ulfm.c on one host."""
    return Launcher(here, upmi, "start", *ULFM, "--report=report.json", "-n", 4, mpi)


@pytest.fixture(params=["one-host", "tree"])
def pmix_ranks(request, here, upmi, compile_c, need):
    """Four ranks of pmix_steps.c that have exchanged their data, as MPI_Init does."""
    need("pmix")
    steps = compile_c("pmix_steps.c", "-pthread", *harness.pkg_config("pmix"))
    hosts = TREE if request.param == "tree" else ()
    return Launcher(here, upmi, "start", *ULFM, *hosts, "-n", 4, steps, "init", "put=x", "collect")


def deaths(result):
    """The ranks that got a notice."""
    notices = [line for line in said(result) if line.endswith("(--with-ft)")]
    return sorted(re.match("upmi: (.*?) on ", line)[1] for line in notices)


def outcomes(result, step):
    return [line.partition(": ")[2] for line in result.stdout.splitlines() if f" {step}: " in line]


def report(folder):
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize(
    "steps, status",
    [
        ("0:segv shrink sum finalize", 0),
        ("2:exit=0 shrink sum finalize", 0),
        ("2:kill shrink sum finalize exit=5", 5),
    ],
)
def test_survivors_finish_with_the_status_that_mpirun_gives(four, steps, status):
    """mpirun sometimes hangs in these jobs, so it is not run as a control."""
    result = four.run("init", *steps.split())
    assert (result.status, result.stdout) == (status, "size=3 sum=3\n")
    assert deaths(result) == [f"rank {steps[0]}"]


def test_a_dead_ranks_own_status_becomes_the_jobs(four):
    result = four.run("init", "2:exit=3", "shrink", "sum", "finalize")
    assert (result.status, result.stdout, deaths(result)) == (3, "size=3 sum=3\n", ["rank 2"])


def test_the_report_has_each_dead_rank(four, tmp_path):
    result = four.run("init", "3:kill", "shrink", "sum", "0:kill", "shrink", "sum", "finalize")
    assert (result.status, sorted_lines(result)) == (0, ["size=2 sum=1", "size=3 sum=3"])
    assert len(said(result)) == 2 and deaths(result) == ["rank 0", "rank 3"]
    written = report(tmp_path)
    assert written["verdict"]["cause"] == "success"
    fates = [(each["signal"], each["killed"]) for each in written["ranks"]]
    assert fates == [(9, False), (None, False), (None, False), (9, False)]


@pytest.mark.parametrize("where", ["node1:4", "node1:2,node2:2"])
def test_the_dead_are_replaced_again_and_again_on_their_hosts(hosts, upmi, mpi, tmp_path, where):
    rounds = [f"{victim}:kill await=told{n} replace sum" for n, victim in enumerate([3, 3, 0], 1)]
    options = *ULFM, "--report=report.json", "-H", where, "--mca", "btl", "self,sm,tcp"
    if peers.open_mpi_5() == "openmpi":
        # The coll/han of 5.0.7 frees its communicators twice in MPI_Finalize, under mpirun too.
        options += "--mca", "coll", "^han"
    job = hosts.spawn(upmi, "start", *options, mpi, "init", *" ".join(rounds).split(), "finalize")
    # Over TCP the survivors could notice a death, and spawn, before upmi has freed the slot.
    for count in (1, 2, 3):
        job.await_output("(--with-ft)", count)
        (tmp_path / f"told{count}").touch()
    result = job.wait()
    assert (result.status, result.stdout) == (0, "size=4 sum=6\n" * 3)
    assert deaths(result) == ["rank 0", "rank 0 of spawned group 1", "rank 3"]
    homes = {(each["group"], each["rank"]): each["host"] for each in report(tmp_path)["ranks"]}
    assert [homes[group, 0] for group in (1, 2, 3)] == [homes[0, 3], homes[0, 3], homes[0, 0]]


def test_a_disconnect_does_not_wait_for_a_dead_child(four):
    result = four.run("init", "spawn", "4:kill", "disconnect", "shrink", "sum", "finalize")
    assert (result.status, result.stdout) == (0, "size=4 sum=6\n")
    assert deaths(result) == ["rank 0 of spawned group 1"]


@pytest.mark.parametrize("victim", [0, 2])
def test_a_parents_death_fails_the_spawn_and_not_the_job(four, mpi, script, victim):
    gone = "while kill -0 $pid 2>/dev/null; do sleep 0.05; done"
    child = script("child", f"pid=$(cat victim); kill -KILL $pid; {gone}; exec {mpi}")
    steps = f"fail-to-spawn={child}", "replace", "sum", "finalize"
    result = four.run(f"{victim}:write-pid=victim", "init", *steps)
    assert (result.status, result.stdout) == (0, "size=4 sum=6\n")
    assert deaths(result) == [f"rank {victim}"]


def test_a_wrapper_that_outlives_its_program_holds_nobody_up(start, mpi, script):
    wrapper = script("wrapper", '"$@" && touch over; until [ -e over ]; do sleep 0.05; done')
    result = start.run(*ULFM, "-n", 3, wrapper, mpi, "init", "1:kill", "shrink", "sum", "finalize")
    assert (result.status, result.stdout, deaths(result)) == (0, "size=2 sum=1\n", ["rank 1"])
    assert "died inside its wrapper" in cause(result)


def test_a_death_before_the_end_of_init_ends_the_job(four):
    result = four.run("2:kill", "init", "sum", "finalize")
    assert (result.status, blamed(result), deaths(result)) == (137, 2, [])


@pytest.mark.parametrize("abort", ["abort", "abort-half"])
def test_an_abort_ends_the_job(four, abort):
    result = four.run("init", f"2:{abort}=7", "shrink", "finalize")
    assert (result.status, blamed(result), deaths(result)) == (7, 2, [])


def test_survivors_with_fatal_errors_end_the_job(four):
    result = four.run("init", "fatal", "2:kill", "shrink", "finalize")
    assert result.status == 75  # MPIX_ERR_PROC_FAILED
    assert sum("rank 2 on" in line for line in said(result)) == 1


def test_a_signal_still_ends_the_job(four):
    job = four.spawn("init", "0:kill", "shrink", "say=ready", "await=nothing")
    job.await_output("ready", 3)
    job.await_output("(--with-ft)")
    job.process.send_signal(signal.SIGTERM)
    result = job.wait()
    assert (result.status, deaths(result)) == (143, ["rank 0"])


def test_a_warning_that_kills_every_rank_is_no_success(four):
    job = four.spawn("init", "say=ready", "await=nothing")
    job.await_output("ready", 4)
    job.process.send_signal(signal.SIGUSR1)
    result = job.wait()
    assert result.status == 138 and "no rank has survived" in result.stderr


def test_the_job_is_restarted_only_if_no_rank_survives(start, mpi):
    steps = f'[ $UPMI_RESTART_COUNT = 0 ] && exec {mpi} init kill; exec {mpi} init "$@"'
    rank = "sh", "-c", steps, "-", "1:kill", "shrink", "sum", "finalize"
    result = start.run(*ULFM, "--max-restarts=3", "-n", 3, *rank)
    assert (result.status, result.stdout) == (0, "size=2 sum=1\n")
    assert result.stderr.count("restarting") == 1


def test_a_deadlock_of_the_survivors_is_found(start, mpi, need):
    need("libdw")
    steps = "init", "0:kill", "shrink", "receive"
    result = start.run(*ULFM, "--deadlock-timeout=1s", "-n", 2, mpi, *steps)
    assert result.status == 124 and "deadlock" in result.stderr


@pytest.mark.parametrize("dead", [1, 3])
def test_no_call_waits_for_the_dead(pmix_ranks, dead):
    waits = "fence", "disconnect=all", "connect=all", "construct=all", "fence=0,1,2,3"
    living = ",".join(str(rank) for rank in range(4) if rank != dead)
    after = f"get={dead}", f"connect={living}", f"collect={living}", "finalize"
    result = pmix_ranks.run(f"{dead}:exit=0", *waits, *after)
    assert (result.status, deaths(result)) == (0, [f"rank {dead}"])
    assert outcomes(result, "fence") + outcomes(result, "disconnect") == ["SUCCESS"] * 9
    assert outcomes(result, "get") == ["SUCCESS x"] * 3
    died = "PROC TERMINATED WITHOUT SYNC"
    assert sorted(outcomes(result, "connect")) == [died] * 3 + ["SUCCESS"] * 3
    assert outcomes(result, "construct") == [died] * 3


def test_a_fence_that_needs_the_dead_ranks_data_ends_the_job(pmix_ranks):
    result = pmix_ranks.run("3:exit=0", "collect")
    assert result.status == 1
    assert re.search("rank 3 on .* without entering PMIx fence 2", result.stderr)


@pytest.mark.parametrize(
    "mpi_name, named",
    [
        ("mpich", "MPICH"),
        ("mpich5", "MPICH"),
        ("mvapich", "MVAPICH"),
        ("intel", "Intel MPI"),
        ("openmpi", "Open MPI 4"),
    ],
)
def test_another_mpi_is_refused_by_name(start, build_for, script, mpi_name, named):
    if mpi_name == "openmpi":
        peers.need("openmpi4")
    program = build_for(mpi_name, "mpi_across_hosts.c")
    for command in [(program,), ("env", program)]:
        result = start.run(*ULFM, "-n", 2, *command)
        assert (result.status, result.stdout) == (2, "")
        assert f"uses {named}" in cause(result)
    # A script shows its library only in MPI_Init.
    result = start.run(*ULFM, "-n", 2, script("hidden", f"exec {program}"))
    assert (result.status, result.stdout) == (1, "")
    assert re.search(rf"but rank \d on \S+ uses {named}", cause(result))


def test_mpi4py_is_refused_once_it_has_loaded_an_unfit_library(start, need):
    need("mpi4py", "openmpi4")
    result = start.run(*ULFM, "-n", 2, "/usr/bin/python3", "-c", "from mpi4py import MPI; print(1)")
    assert (result.status, result.stdout) == (1, "")
    assert "uses Open MPI 4" in cause(result)


def test_a_job_without_pmix_is_refused(start, probe):
    for words in [("--pmi=none", "true"), (probe,)]:
        result = start.run(*ULFM, *words)
        assert result.status == 2 and "PMIx" in cause(result)


def test_the_values_are_those_of_mpirun(start, need):
    need("pmix")
    show = "sh", "-c", "echo $OMPI_MCA_mpi_ft_enable"
    for value in ["ulfm", "mpi", "yes", "true", "1"]:
        result = start.run("--with-ft", value, *show)
        assert (result.stdout, result.stderr) == ("1\n", "")
    for value in ["no", "false", "0"]:
        assert start.run(*ULFM, "--with-ft", value, *show).stdout == "\n"
    assert start.run("--with-ft", "cr", *show).status == 2


def test_other_ways_to_ask_point_to_the_option(start):
    for option in ["--enable-recovery", "-disable-auto-cleanup"]:
        result = start.run(option, "true")
        assert result.status == 2 and "--with-ft ulfm" in cause(result)
    result = start.run("--mca", "mpi_ft_enable", "true", "true")
    assert result.status == 0 and "add --with-ft ulfm" in cause(result)


def test_the_first_error_handler_can_be_chosen(start):
    show = "sh", "-c", "echo $OMPI_MCA_mpi_initial_errhandler"
    result = start.run("--initial-errhandler", "mpi_errors_return", *show)
    assert result.stdout == "mpi_errors_return\n"
